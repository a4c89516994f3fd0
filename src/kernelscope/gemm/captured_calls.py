"""The kernels behind a capture's GEMM calls."""

import re
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc

from kernelscope.binary.catalog import Catalog
from kernelscope.core.errors import InputError
from kernelscope.core.kernel import Kernel
from kernelscope.gemm.call import Call, Helper
from kernelscope.gemm.tensile.selection.trace import is_gemm_kernel
from kernelscope.profile.arrays import first_rows, integers, row_codes, text_codes
from kernelscope.profile.capture import Capture

_ASSISTING = re.compile(r"splitKreduce|reduce_1Block|epilogue4impl|scal_kernel|_PostGSU|[Mm]emset")
_UNTIED = "This call could not be tied to a dispatch."


def captured_calls(capture: Capture) -> list[Call]:
    """Answer from the dispatches that each call caused. The longest is the main kernel."""
    caused = capture.dispatches.filter(pc.is_valid(capture.dispatches["gemm_call"]))
    caused = caused.filter(pc.is_in(caused["gemm_call"], capture.gemm_calls["id"].combine_chunks()))
    by_call: dict[int, list[dict[str, Any]]] = {}
    for row in caused.select(["id", "kernel", "start_ns", "end_ns", "gemm_call", "code"]).to_pylist():
        by_call.setdefault(row["gemm_call"], []).append(row)

    @cache
    def kernels_of(path: Path) -> dict[str, Kernel]:
        return {kernel.name: kernel for kernel in Catalog([path]).kernels()}

    def file_of(row: dict[str, Any]) -> str | None:
        return str(capture.code[row["code"]]) if row["code"] in capture.code else None

    calls = []
    for call in capture.gemm_calls.to_pylist():
        if call["gemm"] is None or not 0 <= call["gemm"] < len(capture.info.gemms):
            raise InputError("the capture is damaged: gemm_calls.parquet names GEMMs that capture.json lacks")
        gemm, rows = capture.info.gemms[call["gemm"]], by_call.get(call["id"])
        if not rows:
            why = _UNTIED if call["bench_line"] else "No dispatch of this call was recorded."
            calls.append(Call(gemm=gemm, source="capture", doubts=(why,)))
            continue
        main = max(rows, key=_weight)
        helpers = (
            Helper(
                kernel=row["kernel"],
                when="before" if row["id"] < main["id"] else "after",
                file=file_of(row),
                dispatch=row["id"],
            )
            for row in rows
            if row is not main
        )
        file = file_of(main)
        code = kernels_of(Path(file)).get(main["kernel"]) if file else None
        calls.append(
            Call(
                kernel=main["kernel"],
                file=file,
                gemm=gemm,
                source="capture",
                dispatch=main["id"],
                helpers=tuple(helpers),
                code=code,
            )
        )
    return calls


def one_of_each(capture: Capture) -> tuple[Capture, list[int]]:
    """Keep one call of each Gemm and bench line, tied or not, and count the calls that it stands for."""
    calls = capture.gemm_calls
    tied = pc.is_in(calls["id"], capture.dispatches["gemm_call"].combine_chunks())
    kinds = row_codes(
        integers(calls["gemm"]), text_codes(calls["bench_line"])[0], integers(tied.cast("int64"))
    )
    firsts = np.sort(first_rows(kinds))
    return replace(capture, gemm_calls=calls.take(firsts)), np.bincount(kinds)[kinds[firsts]].tolist()


def _weight(row: dict[str, Any]) -> tuple[bool, int]:
    # In a small problem, adding up the parts of a split k can outlast the product.
    name = row["kernel"] or ""
    assists = _ASSISTING.search(name) or (name.startswith("Cijk_") and not is_gemm_kernel(name))
    return not assists, (row["end_ns"] or 0) - (row["start_ns"] or 0)
