"""`record = true` and a tuning as an axis, on a real GPU."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from kernelscope.experiment.workloads.pytorch import PROGRAMS
from kernelscope.gemm.cuda.libraries import find_cuda_library

pytestmark = pytest.mark.gpu

TUNED = """
repeats = 6
record = true
[axes]
tuning = ["none", "tuning"]
[[workload]]
name = "projection"
bench = ["./projection"]
metrics = [{ name = "time", pattern = '([0-9.]+) ms', better = "lower" }]
"""
# The built-in workload's bench, without the check, whose start would take as long again.
BENCH = [
    sys.executable,
    f"{PROGRAMS}/torch_gemm.py",
    "gemm",
    "--size=3072",
    "--seconds=0.2",
    "--dtype={dtype}",
]
TORCH = f"""
repeats = 1
record = true
[axes]
dtype = ["bfloat16", "tf32"]
[[workload]]
name = "torch"
bench = {json.dumps(BENCH)}
metrics = [{{ name = "TFLOPS", pattern = '"value": ([0-9.]+)' }}]
fixed_time = true
"""


def explained(cli, folder, toml):
    (folder / "experiment.toml").write_text(toml)
    findings = cli("experiment", "run", folder, "--json").json
    print((folder / "FINDINGS.md").read_text())
    assert [(cell["status"], cell["recording"]["reason"]) for cell in findings["cells"]] == [("ok", None)] * 2
    (pair,) = findings["comparisons"]
    found = pair["breakdown"]
    part = found["parts"][0]
    assert part["change"] == "replaced"
    assert part["difference_ns"] == pytest.approx(found["b_ns"] - found["a_ns"], rel=0.1)
    assert part["assembly"], found["notes"]
    assert 'class="added"' in (folder / part["assembly"]).read_text()
    return findings["cells"], pair, part, found["b_ns"] / found["a_ns"]


def test_a_tunings_gain_is_traced_to_its_gemm(cli, tmp_path, program):
    cublas, source = find_cuda_library("cublas"), Path(__file__).parents[2] / "examples" / "projection.cpp"
    linking = [f"-I{cublas.parents[1]}/include", f"-Xlinker={cublas},-rpath,{cublas.parent}"]
    subprocess.run([program("nvcc"), "-O2", source, *linking, "-o", tmp_path / "projection"], check=True)
    assert cli("record", "-o", tmp_path / "capture", "--", tmp_path / "projection").code == 0
    tuning = cli(
        "gemm", "tune", tmp_path / "capture", "-o", tmp_path / "tuning", "--budget", 4, "--json"
    ).json
    assert any(tuned["winner"] for tuned in tuning["gemms"]), tuning

    cells, pair, part, kernel_ratio = explained(cli, tmp_path, TUNED)
    assert cells[1]["rerouted"] == {"calls": 102, "served": 102}
    # 101 direct calls, and 100 replays of one more.
    assert (part["name"], part["a"]["calls"], part["b"]["calls"]) == ("TN 20001x512x1023 f16", 201, 201)
    assert (pair["verdict"], kernel_ratio) == ("better", pytest.approx(pair["ratio"], rel=0.25))
    assert pair["explained"]["of_kernels_alone"] > 0.7


def test_runs_of_a_fixed_time_are_compared_for_equal_work(cli, tmp_path):
    _, pair, part, kernel_ratio = explained(cli, tmp_path, TORCH)
    assert part["name"] == "NN 3072x3072x3072 bf16 / NN 3072x3072x3072 tf32"
    assert kernel_ratio == pytest.approx(1 / pair["ratio"], rel=0.3)
    assert kernel_ratio > 1.3
