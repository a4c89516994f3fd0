"""How a Gemm's operands lie in memory."""

from dataclasses import dataclass
from typing import Literal

from kernelscope.core.gemm import TYPE_BITS, CublasCall, Gemm

Operand = Literal["a", "b", "c", "d", "bias"]


@dataclass(frozen=True)
class Matrix:
    """A batch of column-major matrices as stored. `axes` names the Gemm's sizes of its rows and columns."""

    axes: str
    rows: int
    columns: int
    ld: int
    stride: int
    batch: int
    dtype: str
    alignment: int

    @property
    def itemsize(self) -> int:
        return TYPE_BITS[self.dtype] // 8

    @property
    def extent(self) -> int:
        """Bytes from the first element to the end of the last."""
        return ((self.batch - 1) * self.stride + (self.columns - 1) * self.ld + self.rows) * self.itemsize

    @property
    def aligned(self) -> bool:
        """Whether every column starts on a 16-byte boundary, as TMA and vector loads need."""
        return self.alignment == 16 and not (self.ld * self.itemsize % 16 or self.stride * self.itemsize % 16)

    def stride_along(self, axis: str) -> int:
        """Elements between neighbours along `m`, `n` or `k`."""
        return {self.axes[0]: 1, self.axes[1]: self.ld}.get(axis, 0)


def matrices(gemm: Gemm) -> dict[Operand, Matrix]:
    """Describe A, B, C, D and, if there is one, the bias."""
    sizes = {"m": gemm.m, "n": gemm.n, "k": gemm.k, "1": 1}
    stored: dict[Operand, tuple[str, int, int, str]] = {
        "a": ("km" if gemm.trans_a == "T" else "mk", gemm.lda, gemm.stride_a, gemm.a_type),
        "b": ("nk" if gemm.trans_b == "T" else "kn", gemm.ldb, gemm.stride_b, gemm.b_type),
        "c": ("mn", gemm.ldc, gemm.stride_c, gemm.c_type),
        "d": ("mn", gemm.ldd, gemm.stride_d, gemm.d_type),
    }
    if gemm.bias_type:
        stored["bias"] = ("m1", round_up(gemm.m, 16), 0, gemm.bias_type)
    alignments = (gemm.cublas or CublasCall()).alignment
    return {
        name: Matrix(
            axes, sizes[axes[0]], sizes[axes[1]], ld, stride, gemm.batch if stride else 1, dtype, alignment
        )
        for (name, (axes, ld, stride, dtype)), alignment in zip(stored.items(), alignments, strict=False)
    }


def ceil_div(count: int, size: int) -> int:
    """Divide, rounding up."""
    return -(-count // size)


def round_up(count: int, size: int) -> int:
    """Round up to a multiple of `size`."""
    return ceil_div(count, size) * size
