"""The GEMMs that PyTorch's operators ask for, from their recorded shapes."""

import re
from dataclasses import replace

import msgspec
import numpy as np
import pyarrow as pa

from kernelscope.core.gemm import Gemm, dense_gemm
from kernelscope.profile.arrays import (
    Array,
    first_rows,
    integers,
    matching,
    passing,
    pick,
    row_codes,
    text_codes,
)
from kernelscope.profile.attribution import operator_rows
from kernelscope.profile.capture import GEMM_CALLS, Capture, make_table
from kernelscope.profile.products import INPUTS, PRODUCTS, gemm_of_operator

_TENSILE = re.compile("(?:Custom_)?Cijk_A(ilk|lik)_B(ljk|jlk)_(?=.*_MT)")
# CUTLASS's s1688gemm names its input type, unless that is TF32. Tensile marks XF32 as MX.
_TF32 = re.compile(r"tf32|tensorop_s1688gemm_\d|Cijk_\w{9}_S_MX_")
_LAYOUT = ("trans_a", "trans_b", "lda", "ldb", "stride_a", "stride_b")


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
    calls = np.unique(rows[pick(matching(operators["name"], f"^({'|'.join(PRODUCTS)})$"), rows, False)])
    if not len(calls):
        return capture
    products = operators.take(calls)
    codes, names = text_codes(table["kernel"])
    telling = np.isin(rows, calls) & passing(
        table["kernel"], lambda name: _TENSILE.match(name) or _TF32.search(name)
    )
    kernels = np.full(len(calls), -1)
    kernels[np.searchsorted(calls, rows[telling])] = codes[telling]
    kinds = row_codes(kernels, *(text_codes(products[name])[0] for name in ("name", *INPUTS)))
    firsts = first_rows(kinds)
    found = [
        _as_it_ran(gemm_of_operator(row), names[kernel] if kernel >= 0 else "")
        for row, kernel in zip(products.take(firsts).to_pylist(), kernels[firsts], strict=True)
    ]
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


def _as_it_ran(gemm: Gemm | None, kernel: str) -> Gemm | None:
    """Take from the kernel's name what the inputs do not say, or may get wrong where the result has other strides."""
    if gemm is None:
        return None
    if gemm.a_type == "f32" and _TF32.search(kernel):
        gemm = msgspec.structs.replace(gemm, compute_type="tf32")
    if layout := _TENSILE.match(kernel):
        transposes = "NT"[layout[1] == "lik"] + "NT"[layout[2] == "jlk"]
        if transposes != gemm.trans_a + gemm.trans_b:
            dense = dense_gemm(gemm.m, gemm.n, gemm.k, gemm.a_type, transposes, gemm.batch)
            gemm = msgspec.structs.replace(gemm, **{name: getattr(dense, name) for name in _LAYOUT})
    return gemm
