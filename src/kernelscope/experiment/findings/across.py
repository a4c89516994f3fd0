"""The cells of one environment or folder against those of another. Their samples are never pooled."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from kernelscope.experiment.axes import text_of
from kernelscope.experiment.findings.gate import Regression, Shortfall
from kernelscope.experiment.findings.model import CellReport, Pair, StatusChange
from kernelscope.experiment.findings.phrases import change, rounded, some
from kernelscope.experiment.hashes import digest
from kernelscope.experiment.machine.environment import MachineFacts
from kernelscope.experiment.unpaired import ALPHA, on_another_day, welch

Match = tuple[CellReport, CellReport]

# The workload of an imported log that does not show its tool.
UNKNOWN_TOOL = "other"

_HEALTH = {"failed": 0, "partial": 1, "ok": 2}
# Facts that are a run's output, not what it was made of.
_OUTPUT_FACTS = ("text", "shapes", "build_number")


@dataclass
class Across:
    """What became of the cells that both sides have."""

    comparisons: list[Pair] = field(default_factory=list)
    status_changes: list[StatusChange] = field(default_factory=list)
    regressions: list[Regression] = field(default_factory=list)


def match_cells(old: Sequence[CellReport], new: Sequence[CellReport], work: Collection[str]) -> list[Match]:
    """Pair each new cell with the old one that has its axes.

    An axis that tells no cells apart may have changed its value, as when each folder has one version. That
    does not hold for the axes of the `work`.
    """
    found: list[Match] = []
    for workload in dict.fromkeys(cell.workload for cell in new):
        ours, theirs = ([cell for cell in cells if cell.workload == workload] for cells in (old, new))
        known = {axis for cell in ours for axis in cell.axes}
        axes = [axis for axis in dict.fromkeys(a for cell in theirs for a in cell.axes) if axis in known]
        choices = [
            axes,
            *_shortened(axes, axes[::-1], work, ours, theirs),
            *_shortened(axes, axes, work, ours, theirs),
        ]
        candidates = [_match_on(ours, theirs, each) for each in choices]
        found.extend(max(candidates, key=lambda matches: len(matches)))
    lone_old, lone_new = (
        [cell for cell in cells if id(cell) not in matched]
        for cells, matched in ((old, {id(a) for a, _ in found}), (new, {id(b) for _, b in found}))
    )
    return found + _match_failed(lone_old, lone_new) + [(a, b) for b, a in _match_failed(lone_new, lone_old)]


def compare_matches(matches: Sequence[Match], against: str, drift: float, share: float = 1) -> Across:
    """Compare by Welch's t-test, with a Bonferroni correction. `against` names the old side."""
    across, figures = Across(), []
    for a, b in matches:
        if a.status in _HEALTH and b.status in _HEALTH:
            figures += [(a, b, metric) for metric in b.metrics if metric in a.metrics]
            if a.status != b.status:
                across.status_changes.append(status := _status_change(a, b))
                if status.what == "broke":
                    across.regressions.append(
                        Regression.of_failure(f"{b} broke since {against}", b, identity(a))
                    )
            if b.status == "ok" and (lost := [metric for metric in a.metrics if metric not in b.metrics]):
                text = f"{b} no longer gives {some(lost)}, as it did in {against}"
                across.regressions.append(Regression(text, Shortfall(str(b), identity(a), " ".join(lost))))
    for a, b, metric in figures:
        was, now = a.metrics[metric], b.metrics[metric]
        first, second = on_another_day(was.samples, drift), on_another_day(now.samples, drift)
        lead = f"{b} is worse than in {against}: {metric} is"
        if not first or not second:
            if (now.mean < was.mean) == (now.better == "higher") and (now.mean > 0) != (was.mean > 0):
                text = f"{lead} {rounded(now.mean)} against {rounded(was.mean)}"
                across.regressions.append(
                    Regression.of_means(text, b, identity(a), metric, was.mean, now.mean)
                )
            continue
        found = welch([first], [second], now.better, 1 - share * ALPHA / len(figures))
        across.comparisons.append(
            Pair(
                workload=b.workload,
                environment=b.environment,
                a_environment=a.environment,
                metric=metric,
                a=a.axes,
                b=b.axes,
                ratio=found.ratio,
                low=found.low,
                high=found.high,
                verdict=found.verdict,
            )
        )
        if found.verdict == "worse":
            text = f"{lead} {change(found.ratio)}, a ratio of {found.ratio:.3f}"
            across.regressions.append(Regression.of_ratio(text, b, identity(a), metric, found))
    return across


def identity(cell: CellReport) -> str:
    """Name old results by their content. A folder's name may pass to newer ones, and an acceptance must not."""
    return f"the results {digest([cell.environment, *(figure.samples for figure in cell.metrics.values())])}"


def differences(old: MachineFacts | None, new: MachineFacts | None, matches: Sequence[Match]) -> list[str]:
    """Name what differs between the machines, and between the axes, images, programs and versions of the cells."""
    found = old.changes(new) if old and new else []
    changed: dict[str, dict[str, None]] = defaultdict(dict)
    for a, b in matches:
        before, after = _ingredients(a), _ingredients(b)
        for name in (name for name, value in before.items() if after.get(name, value) != value):
            changed[name][f"was {before[name]} and is {after[name]}"] = None
    return list(dict.fromkeys([*found, *(f"{name} {some([*ways])}" for name, ways in changed.items())]))


def _ingredients(cell: CellReport) -> dict[str, str]:
    facts = {name: value for name, value in cell.facts.items() if name not in _OUTPUT_FACTS}
    hashes = {name: value[:12] for name, value in cell.made_of.items()}
    return facts | hashes | {axis: text_of(label) for axis, label in cell.axes.items()}


def _by_key(cells: Sequence[CellReport], axes: Sequence[str]) -> dict[tuple[str, ...], list[CellReport]]:
    found = defaultdict(list)
    for cell in cells:
        found[tuple(text_of(cell.axes.get(axis, "")) for axis in axes)].append(cell)
    return found


def _shortened(
    axes: Sequence[str], order: Sequence[str], work: Collection[str], *sides: Sequence[CellReport]
) -> Iterator[list[str]]:
    """Drop, one after another, the axes that tell no cells apart. Several may have changed together."""
    for axis in (axis for axis in order if axis not in work):
        fewer = [each for each in axes if each != axis]
        if all(len(_by_key(cells, fewer)) == len(_by_key(cells, axes)) for cells in sides):
            yield (axes := fewer)


def _match_on(old: Sequence[CellReport], new: Sequence[CellReport], axes: Sequence[str]) -> list[Match]:
    earlier = _by_key(old, axes)
    return [
        (earlier[key][0], cell)
        for key, cells in _by_key(new, axes).items()
        for cell in cells
        if len(earlier.get(key, ())) == 1
    ]


def _match_failed(cells: Sequence[CellReport], others: Sequence[CellReport]) -> list[Match]:
    """An imported log that failed before its first row shows neither its tool nor its columns, only its path."""
    failed = defaultdict(list)
    for cell in (cell for cell in others if cell.status == "failed" and cell.axes):
        failed[tuple(cell.axes)].append(cell)
    found = []
    for axes, group in failed.items():
        known = _by_key([cell for cell in cells if cell.metrics], axes)
        for key, (cell, *_) in _by_key(group, axes).items():
            found += [
                (each, cell) for each in known.get(key, ()) if cell.workload in (each.workload, UNKNOWN_TOOL)
            ][:1]
    return found


def _status_change(a: CellReport, b: CellReport) -> StatusChange:
    is_worse = _HEALTH[b.status] < _HEALTH[a.status]
    failed = b if is_worse else a
    return StatusChange(
        workload=b.workload,
        axes=b.axes,
        what="broke" if is_worse else "mended",
        old=a.status,
        new=b.status,
        failure_class=failed.failure_class,
        reason=failed.reason,
    )
