"""The kernels behind GEMM calls, on a terminal and as JSON."""

from collections.abc import Iterator
from typing import Any

import msgspec

from kernelscope.binary.demangle import demangle
from kernelscope.core.words import plural
from kernelscope.gemm.call import Call, Calls
from kernelscope.gemm.tensile.selection.launches import Tiling
from kernelscope.gemm.tensile.selection.walk import TunedSize
from kernelscope.report.lines import Line, print_lines

_SOURCES = {"index": "the index that was asked for", "log": "the log names this kernel, or its logic index"}
_ALTERNATIVES_SHOWN = 12


def calls_json(calls: Calls) -> dict[str, Any]:
    """Give the result's fields as a dictionary."""
    return msgspec.structs.asdict(calls)


def print_calls(found: Calls) -> None:
    """Print each distinct call once, in the order of its first appearance."""
    groups: dict[object, list[Call]] = {}
    for call in found.calls:
        key = (call.gemm, call.kernel, call.file, call.solution_index, call.doubts, len(call.helpers))
        groups.setdefault(key, []).append(call)
    units = f" with {found.compute_units} compute units" if found.compute_units else ""
    lines: list[Line] = [(f"For {found.arch}{units}", "dim")] if found.arch else []
    for calls in groups.values():
        call, count = calls[0], sum(call.count for call in calls)
        title = (
            call.gemm.label
            if call.gemm
            else "A call of unknown size"
            if call.source != "index"
            else "Solution"
        )
        lines += [("", ""), (title + (f", {count:,} calls" if count > 1 else ""), "bold")]
        lines += [(f"  {name:<10}{text}", "") for name, text in _facts(call)]
        heading = "no answer" if not call.kernel else "uncertain" if call.uncertain else "note"
        lines += [(f"  {heading:<10}{doubt}", "yellow") for doubt in call.doubts]
    print_lines(lines)


def _facts(call: Call) -> Iterator[tuple[str, str]]:
    if call.kernel:
        yield "kernel", call.code.label if call.code else call.kernel
    if call.file:
        yield "file", call.file
    if call.dispatch is not None:
        yield "dispatch", str(call.dispatch)
    if call.solution:
        logic = "" if call.logic_index is None else f", logic index {call.logic_index}"
        yield "solution", f"index {call.solution_index}{logic}"
    if call.alternatives:
        shown, more = call.alternatives[:_ALTERNATIVES_SHOWN], len(call.alternatives) - _ALTERNATIVES_SHOWN
        rest = f" and {more:,} more, which --json lists" if more > 0 else ""
        yield "or", "index " + ", ".join(str(other.solution_index) for other in shown) + rest
    if call.path:
        yield "logic", " > ".join(call.path)
    if call.row:
        yield "why", _why(call.row)
        if call.row.refused:
            reasons = ", ".join(f"{count} by {reason}" for reason, count in call.row.refused.items())
            yield "refused", f"solutions of rows as near or nearer: {reasons}"
    elif call.kernel and call.source in _SOURCES:
        yield "why", _SOURCES[call.source]
    if call.tiling and call.gemm:
        yield "launch", _launch(call.tiling)
        yield "padding", _padding(call.tiling, call.gemm.flops)
    for helper in call.helpers:
        place = f"dispatch {helper.dispatch}" if helper.dispatch is not None else helper.file
        yield helper.when, demangle(helper.kernel) + (f" ({place})" if place else "")


def _why(row: TunedSize) -> str:
    size = " ".join(f"{axis}={value}" for axis, value in row.key.items())
    if row.table == "Equality":
        return f"this very size was tuned: {size}"
    if row.table == "Range":
        bounds = " ".join(f"{axis}={value}" for axis, value in row.key.items() if value != -1)
        return f"it lies in a tuned range: {bounds or 'any size'}"
    if row.table != "GridBased":
        squared = row.table == "Euclidean"
        distance = (
            f"squared distance {row.distance:,.0f}" if squared else f"{row.table} distance {row.distance:g}"
        )
        return f"the nearest usable of {row.rows:,} tuned sizes is {size}, at {distance}"
    return f"on a grid of {row.rows:,} tuned sizes it falls to {size}, {row.distance:,.0f} away in k"


def _launch(tiling: Tiling) -> str:
    groups = (
        "as many workgroups as the run decides, each"
        if tiling.workgroups is None
        else plural(tiling.workgroups, "workgroup")
    )
    split = f", k split in {tiling.splits_of_k}" if (tiling.splits_of_k or 1) > 1 else ""
    launch = f"{groups} of {tiling.workgroup_size} threads, tile {tiling.tile[0]}x{tiling.tile[1]}{split}"
    predicted = tiling.predicted_workgroups
    return f"{launch}; ROCm 7.2 launches {plural(predicted, 'workgroup')}" if predicted else launch


def _padding(tiling: Tiling, flops: int) -> str:
    if not tiling.padded[2]:
        return "no products: with alpha or k of 0, the size is looked up with k=0 and only C is scaled"
    if not tiling.wasted:
        return "none"
    padded = "x".join(map(str, tiling.padded))
    return f"{tiling.wasted:.1%} wasted: as {padded} it takes {tiling.padded_flops:,} flops, not {flops:,}"
