"""Measures what the interposer adds to a call that it passes on to the real cuBLAS.

One process calls each function in turns directly and through the interposer. Needs an NVIDIA GPU, and a tuning
with a winner for a plain product.

    kernelscope apply TUNING -- python benchmarks/pass_through.py TUNING
"""

import ctypes
import os
import sys
from contextlib import ExitStack
from ctypes import c_size_t, c_void_p
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter_ns

from msgspec.structs import replace
from scipy.stats import binom
from turns import in_turns

from kernelscope.gemm.cuda.cublas import Cublas
from kernelscope.gemm.cuda.device import Device
from kernelscope.gemm.cuda.executor import Executor, Operands
from kernelscope.gemm.cuda.libraries import find_cuda_library
from kernelscope.gemm.cuda.tuning import read_tuning
from kernelscope.gemm.cuda.variants import Variants
from kernelscope.gemm.cuda.wire import COMPUTE_CODES, TYPE_CODES, decode_counts
from kernelscope.launch.build import native_library

CALLS, ROUNDS = 20, 400

tuning = read_tuning(Path(sys.argv[1]))
tuned = min((gemm for gemm, _ in tuning.plans), key=lambda gemm: gemm.bytes_moved)
device, lifetime = Device(0), ExitStack()
cublas = Cublas(find_cuda_library("cublasLt"), device.stream)
interposer = str(native_library("interposer"))
executor = Executor(interposer, cublas.major, tuning.gpu)
a, b, d = (c_void_p(lifetime.enter_context(device.memory(2 * tuned.bytes_moved))) for _ in "abd")
alpha, beta = (ctypes.byref(ctypes.c_float(value)) for value in (1, tuned.beta_zero))
dlvsym = ctypes.CDLL(None).dlvsym
dlvsym.restype = c_void_p


def cublas_arguments(x):
    kind = TYPE_CODES[x.a_type]
    sizes = (int(x.trans_a == "T"), int(x.trans_b == "T"), x.m, x.n, x.k)
    matrices = (a, kind, x.lda, b, kind, x.ldb, beta, d, kind, x.ldd)
    return cublas.handle, *sizes, alpha, *matrices, COMPUTE_CODES[x.compute_type], -1


def lt_arguments(x):
    operation, la, lb, lc, ld = lifetime.enter_context(executor.descriptors(x, Operands()))
    algo = Variants(x, cublas, executor, lifetime).suggestions(0)[0].algo
    return cublas.handle, operation, alpha, a, la, b, lb, beta, d, lc, d, ld, algo, None, c_size_t(0), None


def nanoseconds(function, arguments):
    began = perf_counter_ns()
    failed = [function(*arguments) for _ in range(CALLS)]
    took = perf_counter_ns() - began
    assert not any(failed)
    ctypes.CDLL("libcuda.so.1").cuCtxSynchronize()
    return took / CALLS


def counts():
    return decode_counts(Path(os.environ["KERNELSCOPE_TABLE"]).read_bytes())


def calls_seen(timer):
    before = counts().calls
    timer()
    return counts().calls - before


CASES = {
    "m or n is not tuned": replace(tuned, m=tuned.m - 8),
    "k is not": replace(tuned, k=tuned.k - 8),
    "only a leading dimension is not": replace(tuned, lda=tuned.lda + 8),
    "only the kind of call or beta is not": tuned,
}
for stem, name, make in (
    ("cublas", "cublasGemmEx", cublas_arguments),
    ("cublasLt", "cublasLtMatmul", lt_arguments),
):
    version = f"lib{stem}.so.{cublas.major}"
    functions = [
        ctypes.CFUNCTYPE(ctypes.c_int)(
            dlvsym(c_void_p(ctypes.CDLL(file)._handle), name.encode(), version.encode())
        )
        for file in (version, interposer)
    ]
    assert len({ctypes.cast(function, c_void_p).value for function in functions}) == 2
    for case, gemm in CASES.items():
        timers = [partial(nanoseconds, function, make(gemm)) for function in functions]
        assert [calls_seen(timer) for timer in timers] == [0, CALLS]
        direct, through = in_turns(timers, ROUNDS)
        added = sorted(late - early for early, late in zip(direct, through, strict=True))
        low, high = (added[int(rank)] for rank in binom.interval(0.95, ROUNDS, 0.5))
        print(f"{name}, {case}: {median(added):.0f} ns ({low:.0f} to {high:.0f}) on {median(direct):.0f}")
assert not counts().mismatched
assert not any(winner.rerouted for winner in counts().winners)
