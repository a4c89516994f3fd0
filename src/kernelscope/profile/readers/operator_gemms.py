"""The GEMMs that PyTorch's operators ask for, from their recorded shapes."""

import math
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from kernelscope.core.gemm import Gemm, Size, dense_gemm
from kernelscope.profile.arrays import Array, first_rows, integers, matching, pick, row_codes, text_codes
from kernelscope.profile.attribution import operator_rows
from kernelscope.profile.capture import GEMM_CALLS, Capture, make_table

# The operators that are one GEMM, and where the first factor stands among their inputs.
_PRODUCTS = {
    "aten::mm": 0,
    "aten::bmm": 0,
    "aten::addmm": 1,
    "aten::baddbmm": 1,
    "aten::_addmm_activation": 1,
    "aten::_scaled_mm": 0,
}
_TYPES = {
    "double": "f64",
    "float": "f32",
    "c10::Half": "f16",
    "c10::BFloat16": "bf16",
    "c10::Float8_e4m3fn": "f8e4m3",
    "c10::Float8_e5m2": "f8e5m2",
    "c10::Float8_e4m3fnuz": "f8e4m3fnuz",
    "c10::Float8_e5m2fnuz": "f8e5m2fnuz",
}
# By c10::ScalarType.
_OUTPUT_TYPES = {"5": "f16", "6": "f32", "15": "bf16"}
_INPUTS = ("shapes", "strides", "types", "scalars")


def with_gemms(capture: Capture, named: Array) -> Capture:
    """Add a GEMM call for each product that launched a kernel. `named` has the operator that each kernel names."""
    operators, table = capture.operators, capture.dispatches
    if operators is None:
        return capture
    rows = operator_rows(capture)
    # In old traces the name is a correlation id, so it serves only if it agrees with the launch calls.
    both = (rows >= 0) & (named >= 0)
    if 2 * np.sum(rows[both] == named[both]) >= both.sum():
        rows = np.where(rows < 0, named, rows)
    calls = np.unique(rows[pick(matching(operators["name"], f"^({'|'.join(_PRODUCTS)})$"), rows, False)])
    if not len(calls):
        return capture
    products = operators.take(calls)
    kinds = row_codes(*(text_codes(products[name])[0] for name in ("name", *_INPUTS)))
    found = [_gemm(row) for row in products.take(first_rows(kinds)).to_pylist()]
    gemms = {gemm: index for index, gemm in enumerate(dict.fromkeys(filter(None, found)))}
    indices = np.array([gemms[gemm] if gemm else -1 for gemm in found])[kinds]
    calls, indices = calls[indices >= 0], indices[indices >= 0]
    # A kernel with no times would make its call look free.
    tied = np.isin(rows, calls) & (integers(table["start_ns"].is_valid()) > 0)
    return replace(
        capture,
        info=msgspec.structs.replace(capture.info, gemms=tuple(gemms)),
        dispatches=table.set_column(
            table.schema.get_field_index("gemm_call"), "gemm_call", pa.array(rows, mask=~tied)
        ),
        gemm_calls=make_table(GEMM_CALLS, {"id": calls, "gemm": indices}),
    )


def _gemm(operator: dict[str, Any]) -> Gemm | None:
    """PyTorch is row-major, so the library computes the transposed product, with the factors swapped."""
    first = _PRODUCTS[operator["name"]]
    try:
        shapes, strides, types, scalars = (msgspec.json.decode(operator[name] or "[]") for name in _INPUTS)
        (*batch, rows, inner), (*_, columns) = msgspec.convert(shapes[first : first + 2], list[list[Size]])
        transposes = "".join("N" if not strides or strides[at][-1] == 1 else "T" for at in (first + 1, first))
        count = msgspec.convert(math.prod(batch), Size)
        gemm = dense_gemm(columns, rows, inner, _TYPES[types[first]], transposes, count)
        if operator["name"] == "aten::_scaled_mm":
            return _scaled(gemm, shapes, types, scalars)
        # PyTorch adds a vector in the epilogue, and copies anything else into the output first.
        if first and shapes[0] == [columns] and not batch:
            return msgspec.structs.replace(gemm, bias_type=gemm.d_type)
        return msgspec.structs.replace(gemm, beta_zero=not first or scalars[3:4] in (["0"], ["0."]))
    except (KeyError, IndexError, TypeError, ValueError, msgspec.DecodeError):
        return None


def _scaled(gemm: Gemm, shapes: list[list[int]], types: list[str], scalars: list[str]) -> Gemm:
    """Since PyTorch 2.5 the inputs are self, mat2, scale_a, scale_b, bias, scale_result and out_dtype."""
    output = next((_OUTPUT_TYPES[text] for text in scalars if text in _OUTPUT_TYPES), gemm.d_type)
    gemm = msgspec.structs.replace(gemm, a_type=_TYPES[types[1]], c_type=output, d_type=output)
    if types[2:4] != ["float", "float"]:
        return gemm
    kinds = {gemm.m: "vector", gemm.n: "vector", 1: "scalar"}
    scale_b, scale_a = (kinds.get(math.prod(shape), "block") for shape in shapes[2:4])
    return msgspec.structs.replace(gemm, scale_a=scale_a, scale_b=scale_b, bias_type=_TYPES.get(types[4]))
