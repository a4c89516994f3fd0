"""The kernels behind an experiment's comparisons, and its captures and tunings, laid out."""

import re
from collections.abc import Iterator, Sequence

from kernelscope.binary.demangle import demangle
from kernelscope.core.words import shorten
from kernelscope.experiment.axes import describe
from kernelscope.experiment.findings.model import Breakdown, CellReport, Findings, Launches, Pair, Part
from kernelscope.report import units
from kernelscope.report.blocks import Block, Entry, table

MAX_BREAKDOWNS = 12
_ROWS, _TERMINAL_ROWS = 10, 5
_VISIBLE = 0.001
_NAME_WIDTH, _TERMINAL_NAME_WIDTH = 110, 70
# A kernel returns nothing, and its arguments seldom tell it from another.
_SIGNATURE = re.compile(r"^void |\(anonymous namespace\)::|\([^()]*\)$")
_HEADINGS = [
    *("GEMM or kernel", "change", ">calls in a", ">in b", ">a call in a", ">in b"),
    *(">b less a", ">of a's total", "assembly"),
]


def breakdowns(findings: Findings, most: int) -> Iterator[Block]:
    """Lay out the first comparisons that have a breakdown."""
    groups, shown = findings.broken_down(), min(MAX_BREAKDOWNS, most // 3)
    for pairs in groups[:shown]:
        yield from _heading(pairs, pairs[0].environment if findings.environments[1:] else "")
        if found := pairs[0].breakdown:
            moved = sum(abs(part.difference_ns) >= _VISIBLE * found.a_ns for part in found.parts[:_ROWS])
            rows = [_row(part, found) for part in found.parts[: max(moved, _TERMINAL_ROWS)]]
            for name, ns in _rest(found, len(rows)):
                rows.append([Entry(name, "faint"), *[Entry("")] * 5, *_difference(ns, found), Entry("")])
            yield Block("table", headings=_HEADINGS, rows=rows)
    if groups[shown:]:
        yield Block(
            "faint", f"These are {shown} of {len(groups):,}. `experiment report --json` has them all."
        )
    if any(pairs[0].breakdown for pairs in groups):
        yield Block(
            "faint",
            "Kernel times come from one extra run of each cell, which counts in no figure above, and have no "
            "interval. A GEMM's row holds all kernels of its calls. Kernels that run side by side share that time.",
        )


def short_breakdown(pairs: Sequence[Pair]) -> Iterator[Block]:
    """Lay one breakdown out for a terminal."""
    yield from _heading(pairs, "")
    if found := pairs[0].breakdown:
        rows = []
        for part in found.parts[:_TERMINAL_ROWS]:
            calls = dict.fromkeys(f"{side.calls if side else 0:,}" for side in (part.a, part.b))
            texts = (
                _short(part.name, _TERMINAL_NAME_WIDTH),
                _change(part, _TERMINAL_NAME_WIDTH),
                " to ".join(calls),
            )
            rows.append([*map(Entry, texts), *_difference(part.difference_ns, found)])
        for name, ns in _rest(found, _TERMINAL_ROWS):
            rows.append([Entry(name), Entry(""), Entry(""), *_difference(ns, found)])
        yield Block("table", headings=[*_HEADINGS[:2], ">calls", *_HEADINGS[6:8]], rows=rows)


def captures(cells: Sequence[CellReport], most: int) -> Iterator[Block]:
    """List each cell's capture, and what its tuning served."""
    rows = []
    for cell in (cell for cell in cells if cell.recording or cell.tuning):
        made, served = cell.recording, cell.rerouted
        capture = Entry(units.UNKNOWN)
        if made:
            capture = (
                Entry(made.capture, "code") if made.capture else Entry(f"none: {made.reason}", "", made.log)
            )
        use = (
            "; ".join([f"{served.served:,} of {served.calls:,}", *served.other])
            if served
            else "unknown"
            if cell.tuning
            else units.UNKNOWN
        )
        rows.append([Entry(str(cell)), capture, Entry(use)])
    yield from table(
        ["cell", "capture, for kernelscope analyze", ">GEMM calls that its tuning served"], rows, most
    )


def _heading(pairs: Sequence[Pair], environment: str) -> Iterator[Block]:
    first, found = pairs[0], pairs[0].breakdown
    where = f" in environment {environment}" if environment else ""
    yield Block("h3", f"{first.workload}{where}: a is {describe(first.a)}; b is {describe(first.b)}")
    if found:
        scaled = f", once scaled by {found.scale:.3f} to the work that a did" if found.scale != 1 else ""
        yield Block(
            "text",
            f"Kernels take {units.duration(found.a_ns)} in a and {units.duration(found.b_ns)} in b{scaled}: "
            f"{found.b_ns / found.a_ns:.3f} times as long.",
        )
    yield from (Block("text", text) for text in dict.fromkeys(pair.explanation or "" for pair in pairs))
    yield from (Block("faint", note) for note in (found.notes if found else ()))


def _row(part: Part, found: Breakdown) -> list[Entry]:
    sides = part.a, part.b
    return [
        Entry(_short(part.name, _NAME_WIDTH), "code name"),
        Entry(_change(part, _NAME_WIDTH), "code name"),
        *(Entry(f"{side.calls:,}" if side else units.UNKNOWN) for side in sides),
        *(Entry(units.duration(side.ns / side.calls if side else None)) for side in sides),
        *_difference(part.difference_ns, found),
        _assembly(part),
    ]


def _short(name: str, width: int) -> str:
    return shorten(_SIGNATURE.sub("", name), width)


def _change(part: Part, width: int) -> str:
    def named(side: Launches) -> str:
        more = f" and {len(side.kernels) - 1} more" if side.kernels[1:] else ""
        return _short(demangle(side.kernels[0]), width) + more

    sides = [side for side in (part.a, part.b) if side]
    if part.change == "replaced":
        return " -> ".join(map(named, sides))
    if part.change == "same_kernel":
        is_by_calls = abs(part.from_calls_ns) > abs(part.difference_ns) / 2 > 0
        # Two releases of a library may give other code one name, and AMD's captures hold no code.
        same = "same kernel" if sides[0].code and sides[0].code == sides[1].code else "same name"
        words = f"{'more' if part.from_calls_ns > 0 else 'fewer'} calls" if is_by_calls else same
    else:
        words = f"only in {part.change[-1]}"
    return f"{words}: {named(sides[0])}" if sides[0].gemms else words


def _assembly(part: Part) -> Entry:
    sides = [side for side in (part.a, part.b) if side]
    if part.assembly:
        return Entry("diff" if sides[1:] else "listing", link=part.assembly)
    if not all(side.code for side in sides):
        return Entry("no code", "faint")
    is_same = sides[1:] and len({(side.code, side.kernels[0]) for side in sides}) == 1
    return Entry("same code" if is_same else units.UNKNOWN, "faint")


def _difference(ns: float, found: Breakdown) -> list[Entry]:
    share = ns / found.a_ns
    style = "" if abs(share) < 0.01 else "worse" if ns > 0 else "better"
    return [Entry(f"{'+' if ns > 0 else ''}{units.duration(ns)}", style), Entry(f"{share:+.1%}", style)]


def _rest(found: Breakdown, shown: int) -> Iterator[tuple[str, float]]:
    if count := len(found.parts[shown:]) + found.other_parts:
        yield f"{count:,} more", sum(part.difference_ns for part in found.parts[shown:]) + found.other_ns
