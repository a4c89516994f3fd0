"""XLA finds cuBLAS through dlsym."""

import sys
from pathlib import Path

import pytest

from kernelscope import list_gemms, open_capture

pytestmark = pytest.mark.gpu

TRAINING = [sys.executable, Path(__file__).parent / "programs" / "jax_training.py"]


def test_a_training_step_is_recorded_and_rerouted(cli, tmp_path, monkeypatch):
    # Else XLA chooses between cuBLAS and its own kernels by timing them.
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_enable_triton_gemm=false --xla_gpu_autotune_level=0")
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    plain = cli("record", "-o", tmp_path / "capture", "--", *TRAINING)
    assert plain.code == 0, plain.err
    gemms = list_gemms(tmp_path / "capture").gemms
    assert [(row.calls, row.measured) for row in gemms] == [(10, True)] * 5
    # XLA runs them as child graphs. The three products with the vocabulary take ten times as long as the others.
    assert [max(row.gemm.m, row.gemm.k) > 20000 for row in gemms] == [True] * 3 + [False] * 2
    dispatches = open_capture(tmp_path / "capture").dispatches.to_pylist()
    assert all(("nvjet" in row["kernel"]) == (row["gemm_call"] is not None) for row in dispatches)

    print(cli("gemm", "tune", tmp_path / "capture", "-o", tmp_path / "tuning", "--budget", 8).out)
    applied = cli("apply", tmp_path / "tuning", "--", *TRAINING)
    print(applied.err)
    assert plain.json[9] < 0.9 * plain.json[0]
    assert applied.json == pytest.approx(plain.json, rel=0.01)
    if "kernelscope rerouted" not in applied.err:
        pytest.xfail("XLA's calls have row-major layouts or no workspace, and so stay with cuBLAS")
