"""Runs plans through the interposer's own code, so that what is tuned is exactly what `apply` runs."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

from kernelscope.core.environment import Gpu
from kernelscope.core.gemm import Gemm
from kernelscope.gemm.cuda.candidates import Refused
from kernelscope.gemm.cuda.compiler import cached_code
from kernelscope.gemm.cuda.plan import Plan
from kernelscope.gemm.cuda.wire import KEY_WORDS, encode_key, encode_table


class Operands(ctypes.Structure):
    """`struct operands` of interposer.h, followed by the plan's scratch."""

    _names = (
        "handle",
        "stream",
        "a",
        "b",
        "c",
        "d",
        "bias",
        "scale_a",
        "scale_b",
        "alpha",
        "beta",
        "scratch",
    )
    _fields_ = tuple((name, ctypes.c_void_p) for name in _names)


class Executor:
    """The interposer's plan runner, bound to the cuBLASLt of one major version that this process has loaded."""

    def __init__(self, interposer: str, major: int, gpu: Gpu) -> None:
        self._native, self._major, self._gpu = ctypes.CDLL(interposer), major, gpu
        self._read_code = cache(cached_code)

    def load(self, gemm: Gemm, plan: Plan) -> Callable[[Operands], None]:
        """Give a function that launches the plan."""
        table = encode_table([(gemm, plan)], self._read_code, self._gpu, 0)

        def launch(operands: Operands) -> None:
            scratch = ctypes.c_void_p(operands.scratch)
            if status := self._native.ks_run_plan(self._major, table, ctypes.byref(operands), scratch):
                raise Refused(f"cuBLAS status {status}")

        return launch

    @contextmanager
    def descriptors(self, gemm: Gemm, operands: Operands) -> Iterator[list[ctypes.c_void_p]]:
        """Make cuBLASLt's descriptors of the operation and of A, B, C and D."""
        made = (ctypes.c_void_p * 5)()
        key = (ctypes.c_int64 * KEY_WORDS)(*encode_key(gemm))
        status = self._native.ks_make_descriptors(self._major, key, ctypes.byref(operands), made)
        try:
            if status:
                raise Refused(f"cuBLASLt does not accept the call (status {status})")
            yield [ctypes.c_void_p(address) for address in made]
        finally:
            self._native.ks_free_descriptors(self._major, made)
