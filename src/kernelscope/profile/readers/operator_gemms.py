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
}
_TYPES = {"double": "f64", "float": "f32", "c10::Half": "f16", "c10::BFloat16": "bf16"}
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
        shapes, strides, types, _ = (msgspec.json.decode(operator[name] or "[]") for name in _INPUTS)
        (*batch, rows, inner), (*_, columns) = msgspec.convert(shapes[first : first + 2], list[list[Size]])
        transposes = "".join("N" if not strides or strides[at][-1] == 1 else "T" for at in (first + 1, first))
        count = msgspec.convert(math.prod(batch), Size)
        return dense_gemm(columns, rows, inner, _TYPES[types[first]], transposes, count)
    except (KeyError, IndexError, TypeError, ValueError, msgspec.DecodeError):
        return None
