"""`apply` with a tuning whose cubins are of a newer CUDA than the driver."""

import subprocess

import msgspec
import pytest

from kernelscope.core.gemm import dense_gemm
from kernelscope.gemm.cuda.plan import KernelStep, Plan
from kernelscope.gemm.cuda.tuning import Tuning, write_tuning
from kernelscope.launch.build import SOURCES
from kernelscope.optimization.example import RECORDED

from support.standins import HERE
from support.tunings import GPU, library_winner, tuned_with


@pytest.fixture
def apply_on(on_standin, standin, program, tmp_path):
    """Apply a kernel of CUDA 13 and a cuBLASLt winner, on a driver of some version that loads no cubin."""
    cubin = min(RECORDED.glob("tuning/kernels/*.cubin"))
    ours, theirs = (library_winner(dense_gemm(n, n, n, "f32")) for n in (4, 8))
    step = KernelStep(code=cubin.stem, name="ours", grid=(1, 1, 1), threads=32, arguments=(("d", 0),))
    tuning = Tuning(gpu=GPU, library_version=130100, gemms=(tuned_with(ours.gemm, Plan((step,))), theirs))
    write_tuning(tuning, tmp_path / "tuning", lambda _: cubin.read_bytes())
    write_tuning(msgspec.structs.replace(tuning, gemms=(theirs,)), tmp_path / "library")

    def run(version, folder):
        (tmp_path / "version.c").write_text(f"int cuDriverGetVersion(int *v) {{ *v = {version}; return 0; }}")
        options = ["-w", "-D_GNU_SOURCE", f"-I{SOURCES}", "-shared", "-fPIC", "-Wl,--default-symver"]
        sources = [HERE / "driver.c", "version.c"]
        subprocess.run([program("cc"), *options, *sources, "-o", "libcuda.so.1"], cwd=tmp_path, check=True)
        return on_standin(f"apply {folder} -- program gemm 4 gemm 8", LD_LIBRARY_PATH=f"{tmp_path}:{standin}")

    return run


def test_an_old_driver_is_named_and_the_program_runs(apply_on):
    outcome = apply_on(12080, "tuning")
    assert (outcome.code, outcome.out) == (0, "right\n" * 2)
    for said in ("too old", "supports CUDA 12.8", "CUDA 13 is needed", "580 or later", "rerouted 1 of 2"):
        assert said in outcome.err


@pytest.mark.parametrize(("version", "folder"), [(13000, "tuning"), (12080, "library")])
def test_a_driver_that_will_do_is_not_blamed(apply_on, version, folder):
    outcome = apply_on(version, folder)
    assert ("rerouted 1 of 2" in outcome.err, "too old" in outcome.err) == (True, False)
