"""Each kind of advice, on a capture in which its saving is known."""

import numpy as np
import pytest

from kernelscope.advice.evidence import gather_evidence
from kernelscope.core.environment import Environment, Gpu
from kernelscope.core.gemm import dense_gemm
from kernelscope.gemm.cuda.tuning import read_tuning
from kernelscope.optimization.example import RECORDED
from kernelscope.profile.capture import GEMM_CALLS, CaptureInfo, make_table
from kernelscope.profile.findings import summarise
from kernelscope.profile.selection import Filters
from kernelscope.profile.study import study_profile

from support.profiles import trace


def steps(path, tuning=None, filters=None, **options):
    study = study_profile(path, filters or Filters())
    found = gather_evidence(study, summarise(study), tuning, **options).steps
    return {step.title: step.saving_ns for step in found}


def of_gemm(folder, gemm, ns, gpu="NVIDIA H200"):
    environment = Environment(gpus=(Gpu(name=gpu, arch="sm_90"),))
    return trace(
        folder,
        [ns] * 10,
        info=CaptureInfo(source="test", gemms=(gemm,), environment=environment),
        gemm_calls=make_table(GEMM_CALLS, {"id": range(10), "gemm": [0] * 10}),
        gemm_call=range(10),
    )


def test_a_gemm_can_save_only_what_lies_above_its_floor(tmp_path):
    gemm = dense_gemm(4097, 4096, 4096, "bf16", "TN")
    saving = pytest.approx(10 * (1e6 - gemm.flops / 989e3))
    assert steps(of_gemm(tmp_path / "a", gemm, 1e6)) == {
        "Tune 1 GEMM": saving,
        "Pad the size 4,097 to a multiple of 8": saving,
    }
    assert not steps(of_gemm(tmp_path / "b", gemm, 1e6, gpu="Unknown"))


def test_narrower_weights_save_at_most_half(tmp_path):
    found = steps(of_gemm(tmp_path, dense_gemm(4096, 1, 4096, "bf16", "TN"), 7000))
    assert found == {"Store the weights in 8 bits, or batch more rows": 35000}


def test_only_short_waits_outside_graphs_count_as_launch_cost(tmp_path):
    starts = np.cumsum([0] + [5_000] * 49 + [10**9] + [5_000] * 49)
    folder = trace(
        tmp_path, [1000] * 100, start_ns=starts, end_ns=starts + 1000, graph_node=[None] * 90 + [7] * 10
    )
    assert steps(folder) == {
        "Launch through CUDA or HIP graphs": 88 * 4000,
        "Fuse short kernels into their neighbours": 100 * 1000,
    }
    assert "Launch through CUDA or HIP graphs" not in steps(folder, filters=Filters(dispatches=["0-50"]))


@pytest.mark.parametrize(("grids", "saving"), [([1] * 6, 30 * 80_000), ([1] * 5 + [9], None)])
def test_slow_launches_count_unless_they_do_more_work(tmp_path, grids, saving):
    folder = trace(tmp_path, ([20_000] * 5 + [100_000]) * 30, grid_x=grids * 30)
    found = steps(folder)
    assert found.get("Find out why some launches of kernel 0 are slow") == saving
    assert found["Make kernel 0 faster"] == 30 * 100_000


def test_a_tuning_is_advised_only_where_it_may_help():
    capture, tuning = RECORDED / "capture", read_tuning(RECORDED / "tuning")
    assert next(iter(steps(capture))) == "Tune 8 GEMMs"
    assert next(iter(steps(capture, tuning))) == "Run with the tuning"
    assert not {"Run with the tuning", "Tune 8 GEMMs"} & set(steps(capture, tuning, tuning_helps=False))
