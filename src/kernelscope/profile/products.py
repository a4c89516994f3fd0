"""The GEMM that PyTorch hands to cuBLAS or hipBLASLt for an operator, from its recorded inputs."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from kernelscope.core.gemm import Gemm, Size, dense_gemm

# The operators that are one GEMM, and where the first factor stands among their inputs.
PRODUCTS = {
    "aten::mm": 0,
    "aten::bmm": 0,
    "aten::addmm": 1,
    "aten::baddbmm": 1,
    "aten::_addmm_activation": 1,
    "aten::_scaled_mm": 0,
}
TYPES = {
    "double": "f64",
    "float": "f32",
    "c10::Half": "f16",
    "c10::BFloat16": "bf16",
    "c10::Float8_e4m3fn": "f8e4m3",
    "c10::Float8_e5m2": "f8e5m2",
    "c10::Float8_e4m3fnuz": "f8e4m3fnuz",
    "c10::Float8_e5m2fnuz": "f8e5m2fnuz",
}
# The columns of an operator that describe its inputs, and what reading odd ones may raise.
INPUTS = ("shapes", "strides", "types", "scalars")
ODD_INPUTS = (LookupError, TypeError, ValueError, ArithmeticError, RecursionError, msgspec.DecodeError)
# By c10::ScalarType.
_OUTPUT_TYPES = {"5": "f16", "6": "f32", "15": "bf16"}


class _Operand(NamedTuple):
    """A factor as the library gets it."""

    row_major: bool
    ld: int
    batch_stride: int


def gemm_of_operator(operator: Mapping[str, Any]) -> Gemm | None:
    """Give the GEMM of a row of the operators, or None where its inputs were not recorded."""
    first = PRODUCTS[operator["name"]]
    try:
        shapes, strides, types, scalars = (msgspec.json.decode(operator[name] or "[]") for name in INPUTS)
        sizes, steps = (
            msgspec.convert(each[first : first + 2], list[list[Size]]) for each in (shapes, strides)
        )
        gemm = _product(sizes, steps, TYPES[types[first]])
        if operator["name"] == "aten::_scaled_mm":
            return _scaled(gemm, shapes, types, scalars)
        # PyTorch adds a vector in the epilogue, and copies anything else into the output first.
        if first and shapes[0] == [gemm.m] and len(shapes[1]) == 2:
            return replace(gemm, bias_type=gemm.d_type)
        return replace(gemm, beta_zero=not first or scalars[3:4] in (["0"], ["0."]))
    except ODD_INPUTS:
        return None


def _product(shapes: list[list[int]], strides: list[list[int]], dtype: str) -> Gemm:
    """The library is column-major, so for a row-major result it computes the transpose, with the factors swapped."""
    (*batch, rows, inner), (*_, columns) = shapes
    count = msgspec.convert(math.prod(batch), Size)
    # A batch of single columns is column-major too, and that is what bmm looks for first.
    swapped = not batch or columns != 1
    left, right = (
        _in_batch(shape, own, swapped) if batch else _matrix(shape, own)
        for shape, own in zip(shapes, strides or map(_contiguous, shapes), strict=True)
    )
    (a, b), (m, n) = ((right, left), (columns, rows)) if swapped else ((left, right), (rows, columns))
    transposes = "".join("N" if one.row_major == swapped else "T" for one in (a, b))
    gemm = dense_gemm(m, n, inner, dtype, transposes, count)
    if count != 1:
        gemm = replace(gemm, stride_a=a.batch_stride, stride_b=b.batch_stride)
    # The stride along a size of 1 means nothing, and PyTorch passes the dense one.
    a_columns, b_columns = m if gemm.trans_a == "T" else inner, inner if gemm.trans_b == "T" else n
    return replace(
        gemm,
        lda=max(gemm.lda, a.ld if a_columns > 1 else 0),
        ldb=max(gemm.ldb, b.ld if b_columns > 1 else 0),
    )


def _contiguous(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _matrix(shape: Sequence[int], strides: Sequence[int]) -> _Operand:
    """Decide as mm does. A contiguous matrix is row-major, even a single column."""
    (rows, columns), (down, across) = shape, strides
    if (rows == 1 or down == columns) and (columns == 1 or across == 1):
        return _Operand(True, columns, 0)
    if down == 1 and across >= max(rows, 1):
        return _Operand(False, across, 0)
    # What fits neither order is copied.
    return _Operand(True, down if across == 1 else columns, 0)


def _in_batch(shape: Sequence[int], strides: Sequence[int], swapped: bool) -> _Operand:
    """Decide as bmm does: where both orders fit, for that of the result."""
    (_, rows, columns), (apart, down, across) = shape, strides
    for row_major in (swapped, not swapped):
        unit, ld, size = (across, down, columns) if row_major else (down, across, rows)
        if unit == 1 and ld >= max(size, 1):
            return _Operand(row_major, ld, apart)
    return _Operand(True, columns, rows * columns)


def _scaled(gemm: Gemm, shapes: list[list[int]], types: list[str], scalars: list[str]) -> Gemm:
    """Since PyTorch 2.5 the inputs are self, mat2, scale_a, scale_b, bias, scale_result and out_dtype."""
    output = next((_OUTPUT_TYPES[text] for text in scalars if text in _OUTPUT_TYPES), gemm.d_type)
    gemm = replace(gemm, a_type=TYPES[types[1]], c_type=output, d_type=output)
    if types[2:4] != ["float", "float"]:
        return gemm
    kinds = {gemm.m: "vector", gemm.n: "vector", 1: "scalar"}
    scale_b, scale_a = (kinds.get(math.prod(shape), "block") for shape in shapes[2:4])
    return replace(gemm, scale_a=scale_a, scale_b=scale_b, bias_type=TYPES.get(types[4]))
