import shutil

from msgspec.structs import replace

from kernelscope.core.comparison import Comparison
from kernelscope.gemm.cuda.tuning import read_tuning, stored_code, write_tuning
from kernelscope.optimization.example import RECORDED

from support.tunings import store

REAL = RECORDED / "tuning"


def write(folder, gemms):
    write_tuning(replace(read_tuning(REAL), gemms=tuple(gemms)), folder, lambda code: stored_code(REAL, code))
    return folder


def test_each_gemm_keeps_its_best_result_and_its_code(cli, tmp_path):
    real = read_tuning(REAL).gemms
    slower = replace(real[1], winner=replace(real[1].winner, speedup=Comparison(1.02, 1.01, 1.03, "better")))
    first = write(tmp_path / "a", [real[0], slower, replace(real[2], winner=None), real[3]])
    second = write(tmp_path / "b", [*real[1:3], replace(real[3], winner=None, settled=False), *real[4:]])
    assert cli("gemm", "merge", first, second, tmp_path / "out", "--dry-run").code == 0
    assert not (tmp_path / "out").exists()
    for output in (tmp_path / "out", first):
        assert "8 of 8 GEMMs have a winner" in cli("gemm", "merge", first, second, output).out
    shutil.rmtree(second)
    assert read_tuning(first).gemms == read_tuning(tmp_path / "out").gemms == real


def test_tunings_for_other_gpus_do_not_merge(cli, tmp_path):
    store(tmp_path / "other", [])
    outcome = cli("gemm", "merge", REAL, tmp_path / "other", tmp_path / "out")
    assert (outcome.code, (tmp_path / "out").exists()) == (2, False)
    assert "for the NVIDIA H200 with cuBLASLt 13.1.0" in outcome.err
