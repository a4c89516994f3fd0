"""Tables of what changed: between environments or folders, along an ordered axis, and against references."""

from collections.abc import Iterator, Sequence

from kernelscope.core.comparison import Comparison
from kernelscope.experiment.axes import name_cell, text_of
from kernelscope.experiment.findings.model import Findings, Pair, StatusChange
from kernelscope.experiment.findings.phrases import rounded, some
from kernelscope.report import units
from kernelscope.report.blocks import Block, Entry, table


def comparison_entries(found: Comparison | None) -> list[Entry]:
    """Give a ratio, its interval and its verdict."""
    if not found:
        return [Entry(units.UNKNOWN)] * 3
    interval = "very wide" if found.high and found.high > 1e3 * found.ratio else units.interval(found)
    return [Entry(f"{found.ratio:.3f}"), Entry(interval), Entry(found.verdict, found.verdict)]


def changes(pairs: Sequence[Pair], statuses: Sequence[StatusChange], most: int) -> Iterator[Block]:
    """Lay out the cells that broke or were mended, and the ratios of new over old, the clearest losses first."""
    rows = [
        [
            Entry(name_cell(each.workload, each.axes)),
            Entry(each.what, "worse" if each.what == "broke" else "better"),
            Entry(each.failure_class or ""),
            Entry(each.reason or "", "code"),
        ]
        for each in sorted(statuses, key=lambda each: each.what)[:most]
    ]
    yield from table(["cell", "change", "failure", "log line"], rows, most, len(statuses))
    order = sorted(pairs, key=lambda p: (p.verdict != "worse", not p.differs, -max(p.ratio, 1 / p.ratio)))
    rows = [
        [
            Entry(name_cell(pair.workload, pair.b)),
            Entry(pair.metric),
            *comparison_entries(Comparison(pair.ratio, pair.low, pair.high, pair.verdict)),
        ]
        for pair in order[:most]
    ]
    yield from table(["cell", "metric", ">new over old", ">interval", "verdict"], rows, most, len(pairs))


def upgrades(findings: Findings, most: int) -> Iterator[Block]:
    """Lay out each environment against those that it replaced."""
    for each in findings.upgrades:
        title = f"Environment {each.new} against {each.old}"
        yield Block("h3", "Against the runs before the software changed" if each.old == each.new else title)
        yield from changes(each.comparisons, each.status_changes, most)


def first_bad(findings: Findings, most: int) -> Iterator[Block]:
    """Lay out where each line of an ordered axis goes bad."""
    rows = [
        [
            Entry(name_cell(each.workload, each.given)),
            Entry(each.what, "worse"),
            Entry(f"{each.axis}={text_of(each.value)}"),
            Entry(text_of(each.last_good)),
            Entry(some([*map(text_of, each.between)]) if each.between else units.UNKNOWN),
            Entry(each.metric or each.failure_class or ""),
            *comparison_entries(each.comparison)[:2],
        ]
        for each in findings.first_bad
    ]
    headings = [
        "workload",
        "is",
        "from",
        "last good",
        "no result between",
        "metric or failure",
        ">ratio",
        ">interval",
    ]
    yield from table(headings, rows, most)


def references(findings: Findings, most: int) -> Iterator[Block]:
    """Lay out the cells against their reference values, the misses first."""
    words = {"same": "within", "unclear": "no figure"}
    rows = [
        [
            Entry(name_cell(each.workload, each.axes)),
            Entry(each.metric),
            Entry(units.UNKNOWN if each.mean is None else rounded(each.mean)),
            Entry(f"{each.value:g}"),
            Entry(f"{100 * each.tolerance:g}%"),
            Entry(words.get(each.verdict, each.verdict), each.verdict),
        ]
        for each in sorted(findings.references, key=lambda each: each.verdict in ("same", "better"))
    ]
    yield from table(["cell", "metric", ">figure", ">reference", ">tolerance", "verdict"], rows, most)
