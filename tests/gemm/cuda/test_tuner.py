import sys
from pathlib import Path

import pytest
from msgspec.structs import replace
from tunings import GPU, library_tuning

from kernelscope.core.errors import InputError
from kernelscope.core.gemm import CublasCall, dense_gemm
from kernelscope.core.progress import silent
from kernelscope.gemm.cuda.messages import Setup
from kernelscope.gemm.cuda.supervisor import Supervisor
from kernelscope.gemm.cuda.tuner import tune
from kernelscope.gemm.cuda.tuning import Tuning, read_tuning, write_tuning
from kernelscope.gemm.ranking import rank
from kernelscope.gemm.workload import Workload

GEMM = dense_gemm(64, 64, 64, "bf16")


@pytest.fixture
def search(tmp_path):
    def run(candidates, gemms=(GEMM,), budget=None, gpu=GPU):
        workload = Workload()
        for gemm in gemms:
            workload.add(gemm)
        setup = Setup(device=0, gpu=gpu, library="", interposer="", scratch_limit=0)
        worker = [sys.executable, str(Path(__file__).parent / "scripted_worker.py"), *candidates.split()]
        with Supervisor(setup, worker, hang_seconds=1) as supervisor:
            tuning = tune(rank(workload).gemms, supervisor, tmp_path, budget, silent)
        assert read_tuning(tmp_path) == tuning
        return [tuned.note for tuned in tuning.gemms]

    return run


def test_a_crash_and_a_hang_cost_only_their_candidates(search, caplog):
    assert search("a crash b hang c") == ["c"]
    assert "the candidate crash crashed" in caplog.text
    assert "the candidate hang hung" in caplog.text


def test_an_interrupted_search_goes_on_and_a_finished_one_stays(search):
    assert search("a b quit") == ["the search crashed"]
    assert search("a b c") == ["c"]
    assert search("d") == ["c"]


def test_what_the_budget_missed_is_taken_up_later(search):
    assert search("a", budget=0) == ["the budget ran out first"]
    assert search("a") == ["a"]


def test_each_problem_is_searched_once_or_gets_a_reason(search):
    gemms = [GEMM, replace(GEMM, cublas=CublasCall(workspace_bytes=8)), dense_gemm(8, 8, 8, "f64")]
    assert search("a", gemms) == ["a", "f64 is not tuned"]


def test_another_gpus_tuning_is_not_overwritten(search):
    search("a")
    with pytest.raises(InputError, match="is a tuning for the Stand-in"):
        search("a", gpu=replace(GPU, name="Other"))


def test_an_empty_tuning_binds_no_library(search, tmp_path):
    write_tuning(Tuning(gpu=GPU, library_version=0), tmp_path)
    assert search("a") == ["a"]


def test_winners_over_a_new_scratch_limit_are_searched_again(search, tmp_path):
    first = library_tuning(tmp_path, scratch=4096).gemms[0].gemm
    assert search("a", [first])[:2] == ["a", "its winner needed more than --scratch"]
