"""Triton is optional. `make test-beside-pytorch` compiles with the real ones of PyTorch's releases."""

import sys
from contextlib import closing
from importlib.util import find_spec

import pytest

from kernelscope.core.errors import KernelscopeError
from kernelscope.core.gemm import dense_gemm
from kernelscope.gemm.cuda.compiler import Compiler
from kernelscope.gemm.cuda.sources.context import Context
from kernelscope.gemm.cuda.sources.tiled import Tiled

from support.gpu_code import compile_cuda


class OneTile(Tiled):
    def _configs(self):
        return super()._configs()[:1]


@pytest.fixture
def search(monkeypatch, tmp_path):
    """Ask for the tiled kernels of two GEMMs, and give them with the warnings. NVRTC must work afterwards."""
    monkeypatch.setenv("KERNELSCOPE_CACHE", str(tmp_path / "cache"))

    def run(source=Tiled):
        warnings = []
        with closing(Compiler("sm_90")) as compiler:
            context = Context(compiler, None, warnings.append, 132, 227 << 10, 0)
            found = [c for m in (33, 35) for c in source(dense_gemm(m, 9, 65, "f16"), context).essential()]
            assert compiler.submit("repack.cu", {}).result().code
        return found, warnings

    return run


@pytest.fixture
def triton_folder(monkeypatch, tmp_path):
    (tmp_path / "triton").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "triton", raising=False)
    return tmp_path / "triton"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("raise ImportError('libtriton.so: undefined symbol')", "undefined symbol"),
        ("import os; os._exit(9)", "crashed"),
        ("", "triton.backends"),
    ],
)
def test_a_broken_triton_costs_one_warning(search, triton_folder, text, said):
    (triton_folder / "__init__.py").write_text(text)
    found, (warning,) = search()
    assert not found
    assert "Triton" in warning
    assert said in warning


def test_no_triton_costs_none(search, monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    assert search() == ([], [])


def test_cubins_too_new_for_the_driver_are_left_out(search, monkeypatch):
    found, warnings = search(OneTile)
    assert (len(found), warnings) == (2, [])
    # The cubins now come from the cache, which machines with different drivers may share.
    monkeypatch.setattr("kernelscope.gemm.cuda.compatibility.driver_cuda_version", lambda: (11, 8))
    found, (warning,) = search(OneTile)
    assert not found
    assert "too old" in warning


def cubin(name="tiled", threads=128, scalar="float", hidden=1):
    parameters = ", ".join(["char *"] * 5 + [scalar] * 2 + ["char *"] * hidden)
    return compile_cuda(
        source=f'extern "C" __global__ __launch_bounds__({threads}) void {name}({parameters}) {{}}'
    )


METADATA = {"num_warps": 4, "num_ctas": 1, "global_scratch_size": 0, "launch_pdl": False}


@pytest.mark.parametrize(
    ("code", "metadata", "said"),
    [
        ({"name": "tiled_0d1d"}, {}, "tiled_0d1d"),
        ({"scalar": "double"}, {}, "parameters"),
        ({"hidden": 2}, {}, "parameters"),
        ({}, {"global_scratch_size": 128}, "scratch"),
        ({"hidden": 2}, {"profile_scratch_size": 128}, "scratch"),
        ({"threads": 256}, {}, "256 threads"),
        ({}, {"num_warps": 12}, "threads"),
        ({}, {"num_ctas": 2}, "cluster"),
        ({}, {"launch_cooperative_grid": True}, "special launch"),
    ],
)
def test_a_kernel_that_expects_another_launch_is_refused(code, metadata, said, missing):
    if not find_spec("triton"):
        missing("needs Triton")
    from kernelscope.gemm.cuda.kernels.tiled import check_launch

    check_launch(cubin(), METADATA, 4)
    with pytest.raises(KernelscopeError, match=said):
        check_launch(cubin(**code), METADATA | metadata, 4)
