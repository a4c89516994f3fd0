"""The kernels behind a capture's GEMM calls."""

import re
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from kernelscope.binary.catalog import Catalog
from kernelscope.core.errors import InputError
from kernelscope.core.kernel import Kernel
from kernelscope.gemm.call import Call, Helper
from kernelscope.profile.capture import Capture

_ASSISTING = re.compile(r"splitKreduce|reduce_1Block|epilogue4impl|scal_kernel|_PostGSU|[Mm]emset")


def captured_calls(capture: Capture) -> list[Call]:
    """Answer from the dispatches that each call caused. The longest is the main kernel."""
    caused = capture.dispatches.filter(pc.is_valid(capture.dispatches["gemm_call"]))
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
            calls.append(
                Call(gemm=gemm, source="capture", doubts=("No dispatch of this call was recorded.",))
            )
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


def _weight(row: dict[str, Any]) -> tuple[bool, int]:
    # In a small problem, adding up the parts of a split k can outlast the product.
    assists = _ASSISTING.search(row["kernel"] or "")
    return not assists, (row["end_ns"] or 0) - (row["start_ns"] or 0)
