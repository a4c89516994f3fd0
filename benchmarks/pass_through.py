"""Measures what the interposer adds to a call that it passes on to the real cuBLAS.

One process calls each function in turns directly and through the interposer, whose table holds winners that
come ever nearer to the call. Needs an NVIDIA GPU.

    python benchmarks/pass_through.py
"""

import ctypes
import os
import tempfile
from contextlib import ExitStack
from ctypes import c_size_t, c_void_p
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter_ns

from msgspec.structs import replace
from scipy.stats import binom
from turns import in_turns

from kernelscope.core.environment import nvidia_gpus
from kernelscope.core.gemm import CublasCall, dense_gemm
from kernelscope.gemm.cuda.cublas import Cublas
from kernelscope.gemm.cuda.device import Device
from kernelscope.gemm.cuda.executor import Executor, Operands
from kernelscope.gemm.cuda.libraries import find_cuda_library
from kernelscope.gemm.cuda.sources.library import library_plan
from kernelscope.gemm.cuda.variants import Variants
from kernelscope.gemm.cuda.wire import COMPUTE_CODES, TYPE_CODES, decode_counts, encode_table
from kernelscope.launch.build import native_library

CALLS, ROUNDS = 20, 400
TUNED = dense_gemm(256, 64, 256, "bf16", "TN")
one, zero = (ctypes.byref(ctypes.c_float(value)) for value in (1, 0))
# A call's GEMM, alpha and beta. Alpha is the last thing that the interposer looks at.
CASES = {
    "m or n": (replace(TUNED, m=248), one, zero),
    "k": (replace(TUNED, k=248), one, zero),
    "a leading dimension": (replace(TUNED, lda=264), one, zero),
    "beta": (TUNED, one, one),
    "alpha = 0": (TUNED, zero, zero),
}

device, lifetime, gpu = Device(0), ExitStack(), nvidia_gpus()[0]
cublas = Cublas(find_cuda_library("cublasLt"), device.stream)
interposer = str(native_library("interposer"))
executor = Executor(interposer, cublas.major, gpu)
a, b, d = (c_void_p(lifetime.enter_context(device.memory(1 << 20))) for _ in "abd")
dlvsym, synchronize = ctypes.CDLL(None).dlvsym, ctypes.CDLL("libcuda.so.1").cuCtxSynchronize
dlvsym.restype = c_void_p


def suggestion(gemm):
    return Variants(gemm, cublas, executor, lifetime).suggestions(0)[0]


def cublas_arguments(x, alpha, beta):
    kind = TYPE_CODES[x.a_type]
    matrices = (a, kind, x.lda, b, kind, x.ldb, beta, d, kind, x.ldd)
    return cublas.handle, 1, 0, x.m, x.n, x.k, alpha, *matrices, COMPUTE_CODES[x.compute_type], -1


def lt_arguments(x, alpha, beta):
    operation, la, lb, lc, ld = lifetime.enter_context(executor.descriptors(x, Operands()))
    matrices = (a, la, b, lb, beta, d, lc, d, ld)
    return cublas.handle, operation, alpha, *matrices, suggestion(x).algo, None, c_size_t(0), None


def nanoseconds(function, arguments):
    began = perf_counter_ns()
    failed = [function(*arguments) for _ in range(CALLS)]
    took = perf_counter_ns() - began
    assert not any(failed)
    synchronize()
    return took / CALLS


def calls_seen(timer):
    before = decode_counts(table.read_bytes()).calls
    timer()
    return decode_counts(table.read_bytes()).calls - before


table = Path(lifetime.enter_context(tempfile.TemporaryDirectory()), "table")
plan = library_plan(TUNED, suggestion(TUNED))
winners = [(replace(TUNED, cublas=CublasCall(api=api)), plan) for api in ("cublas", "cublaslt")]
table.write_bytes(encode_table(winners, bytes, gpu, cublas.version))
os.environ["KERNELSCOPE_TABLE"] = str(table)

for stem, name, make in (
    ("cublas", "cublasGemmEx", cublas_arguments),
    ("cublasLt", "cublasLtMatmul", lt_arguments),
):
    version = f"lib{stem}.so.{cublas.major}"
    found = (
        dlvsym(c_void_p(ctypes.CDLL(file)._handle), name.encode(), version.encode())
        for file in (version, interposer)
    )
    functions = list(map(ctypes.CFUNCTYPE(ctypes.c_int), found))
    for case, call in CASES.items():
        timers = [partial(nanoseconds, function, make(*call)) for function in functions]
        assert [calls_seen(timer) for timer in timers] == [0, CALLS]
        direct, through = in_turns(timers, ROUNDS)
        added = sorted(late - early for early, late in zip(direct, through, strict=True))
        low, high = (added[int(rank)] for rank in binom.interval(0.95, ROUNDS, 0.5))
        print(
            f"{name}, differing in {case}: {median(added):.0f} ns ({low:.0f} to {high:.0f}) on {median(direct):.0f}"
        )
counts = decode_counts(table.read_bytes())
assert not counts.mismatched
assert not counts.restricted
assert not any(winner.rerouted for winner in counts.winners)
