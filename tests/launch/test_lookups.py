"""Programs that find cuBLAS through dlsym, and all their other uses of dlsym."""

import subprocess

import pytest

from kernelscope import open_capture
from kernelscope.core.gemm import dense_gemm
from kernelscope.launch.build import preload_variables

from support.standins import HERE
from support.tunings import library_winner, store

# For each suffix of the files' names, one product through cuBLAS and one through cuBLASLt.
HOST = """
import os, sys
from ctypes import *
CDLL("libcupti.so.13").cuInit(0)
for word in sys.argv[1:]:
    scope, _, suffix = word.partition(":")
    files = [CDLL(f"lib{stem}{suffix}.so.13", getattr(os, f"RTLD_{scope}")) for stem in ("cublas", "cublasLt")]
    blas, lt = [CDLL(None)] * 2 if scope == "GLOBAL" else files
    a, b, c, d = ((c_float * 64)(first) for first in (3, 5, 0, 0))
    handle, operation, layout, one, zero = c_void_p(), c_void_p(), c_void_p(), c_float(1), c_float(0)
    blas.cublasCreate_v2(byref(handle))
    blas.cublasSgemm_v2(handle, 0, 0, 8, 8, 8, byref(one), a, 8, b, 8, byref(zero), c, 8)
    lt.cublasLtMatmulDescCreate(byref(operation), 68, 0)
    lt.cublasLtMatrixLayoutCreate(byref(layout), 0, c_long(8), c_long(8), c_long(8))
    rest = None, create_string_buffer(1 << 20), c_size_t(1 << 20), None
    lt.cublasLtMatmul(handle, operation, byref(one), a, layout, b, layout, byref(zero), d, layout, d, layout, *rest)
    print(cast(handle, POINTER(c_int))[1], c[0], d[0])
    blas.cublasDestroy_v2(handle)
"""


@pytest.mark.parametrize(
    ("script", "copies", "rerouted"),
    [
        ("LOCAL", [1], 2),
        ("GLOBAL", [1], 2),
        ("LOCAL:-0a1b", [2], 2),
        # The other copy calls its own cublasGemmEx, as a linked caller.
        ("LOCAL:-0a1b GLOBAL LOCAL:-0a1b", [2, 1, 2], 5),
    ],
)
def test_the_first_copy_that_is_looked_up_is_rerouted(
    on_standin, vendored, tmp_path, script, copies, rerouted
):
    store(
        tmp_path / "tuning",
        [library_winner(dense_gemm(8, 8, 8, "f32"), api=api) for api in ("cublas", "cublaslt")],
    )
    (tmp_path / "host.py").write_text(HOST)
    outcome = on_standin(f"apply tuning -- python3 host.py {script}")
    assert (outcome.code, outcome.out) == (0, "".join(f"{copy} 15.0 15.0\n" for copy in copies))
    assert f"rerouted {rerouted} of {rerouted}" in outcome.err


def test_looked_up_calls_are_recorded(on_standin, tmp_path):
    (tmp_path / "host.py").write_text(HOST)
    assert on_standin("record -o capture -- python3 host.py LOCAL").code == 0
    assert len(open_capture(tmp_path / "capture").gemm_calls) == 2


def output(*command, **variables):
    return subprocess.run(command, env=variables, check=True, capture_output=True, text=True).stdout


@pytest.mark.parametrize("sanitizer", [[], ["-fsanitize=address"]])
def test_other_lookups_give_what_they_do_without_us(link, tmp_path, sanitizer):
    plugin = link(tmp_path / "libplugin.so", "-DPLUGIN", HERE / "lookups.c", "-ldl", "-lm")
    host = link(tmp_path / "host", *sanitizer, HERE / "lookups.c", "-ldl")
    wanted = f"own 1 1\nerror after success 0\nnext is another 1\n{plugin}: undefined symbol: cublasSgemm_v2\nno tool\n"
    assert output(host, plugin) == wanted
    assert output(host, plugin, **preload_variables()) == wanted


@pytest.mark.parametrize("order", ["{tool} {ours}", "{ours} {tool}"])
def test_another_tools_dlsym_is_still_reached(link, tmp_path, order):
    plugin = link(tmp_path / "libplugin.so", "-DPLUGIN", HERE / "lookups.c", "-ldl", "-lm")
    tool = link(tmp_path / "tool.so", "-DCHAINED", "-shared", "-fPIC", HERE / "lookups.c", "-ldl")
    host = link(tmp_path / "host", HERE / "lookups.c", "-ldl")
    both = order.format(tool=tool, ours=preload_variables()["LD_PRELOAD"])
    assert output(host, plugin, LD_PRELOAD=both).endswith("reached\n")
