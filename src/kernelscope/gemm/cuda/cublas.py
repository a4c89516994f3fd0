"""The same cuBLAS files that the program loads, and the call that it would make untuned."""

import ctypes
from collections.abc import Callable
from ctypes import byref, c_int64, c_size_t, c_void_p
from pathlib import Path

from kernelscope.core.errors import KernelscopeError
from kernelscope.core.gemm import CublasCall, Gemm
from kernelscope.gemm.cuda.candidates import Refused
from kernelscope.gemm.cuda.executor import Operands
from kernelscope.gemm.cuda.libraries import MAJOR_VERSIONS, version_text
from kernelscope.gemm.cuda.wire import COMPUTE_CODES, TYPE_CODES

_DEFAULT_ALGO = -1


def workspace_size(gemm: Gemm) -> int:
    """Give the program's workspace, or the size of cuBLAS's own, for which a graph would allocate at each call."""
    return (gemm.cublas or CublasCall()).workspace_bytes or 32 << 20


class Cublas:
    """A libcublasLt, the libcublas beside it, and a handle that serves both."""

    def __init__(self, path: Path, stream: int) -> None:
        try:
            self.lt = ctypes.CDLL(str(path))
            self.lt.cublasLtGetVersion.restype = c_size_t
            self.version = int(self.lt.cublasLtGetVersion())
            self.major = self.version // 10000
            beside = path.with_name(f"libcublas.so.{self.major}")
            self._blas = ctypes.CDLL(str(beside) if beside.exists() else beside.name)
        except (OSError, AttributeError) as error:
            raise KernelscopeError(f"cannot load cuBLAS from {path}: {error}") from None
        if self.major not in MAJOR_VERSIONS:
            raise KernelscopeError(
                f"{path} is cuBLASLt {version_text(self.version)}. Only 12 and 13 can be tuned"
            )
        self.handle, self._stream = c_void_p(), c_void_p(stream)
        if status := self._blas.cublasCreate_v2(byref(self.handle)):
            raise KernelscopeError(
                f"cuBLAS {version_text(self.version)} cannot start on this GPU (status {status})"
            )

    def default_call(
        self, gemm: Gemm, workspace: int, algo: int = _DEFAULT_ALGO
    ) -> Callable[[Operands], None]:
        """Set the handle up as the program's was, and give the function that calls cuBLAS for this Gemm."""
        blas, call = self._blas, gemm.cublas or CublasCall()
        blas.cublasSetStream_v2(self.handle, self._stream)
        blas.cublasSetMathMode(self.handle, call.math_mode)
        blas.cublasSetSmCountTarget(self.handle, call.sm_count_target)
        blas.cublasSetWorkspace_v2(self.handle, c_void_p(workspace), c_size_t(workspace_size(gemm)))
        batched = gemm.batch != 1
        function = blas.cublasGemmStridedBatchedEx if batched else blas.cublasGemmEx

        def matrix(address: int, dtype: str, ld: int, stride: int) -> list[object]:
            return [c_void_p(address), TYPE_CODES[dtype], ld, *[c_int64(stride)] * batched]

        def launch(on: Operands) -> None:
            status = function(
                *(self.handle, int(gemm.trans_a == "T"), int(gemm.trans_b == "T"), gemm.m, gemm.n, gemm.k),
                c_void_p(on.alpha),
                *matrix(on.a, gemm.a_type, gemm.lda, gemm.stride_a),
                *matrix(on.b, gemm.b_type, gemm.ldb, gemm.stride_b),
                c_void_p(on.beta),
                *matrix(on.d, gemm.d_type, gemm.ldd, gemm.stride_d),
                *[gemm.batch] * batched,
                *(COMPUTE_CODES[gemm.compute_type], algo),
            )
            if status:
                raise Refused(f"cuBLAS does not accept the call (status {status})")

        return launch
