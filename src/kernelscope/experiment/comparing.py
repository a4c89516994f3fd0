"""Two experiments side by side, and the history of many. These are the keys of `experiment compare --json`."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import msgspec

from kernelscope.core.comparison import Better, Verdict
from kernelscope.core.errors import InputError
from kernelscope.core.words import plural
from kernelscope.experiment.axes import Label, name_cell
from kernelscope.experiment.findings.across import Match, compare_matches, differences, identity, match_cells
from kernelscope.experiment.findings.cells import NOT_NEEDED
from kernelscope.experiment.findings.conclusion import outcome_counts, regression_lines
from kernelscope.experiment.findings.gate import Gate, Regression, Shortfall
from kernelscope.experiment.findings.model import CellReport, Pair, StatusChange
from kernelscope.experiment.findings.phrases import change, some
from kernelscope.experiment.machine.environment import MachineFacts
from kernelscope.experiment.outcome import Status
from kernelscope.experiment.unpaired import ALPHA, change_points, on_another_day


@dataclass(frozen=True)
class Side:
    """The cells of one folder in one environment. `work` are the axes across which cells are never compared."""

    name: str
    environment: MachineFacts | None
    cells: list[CellReport]
    work: Collection[str]
    # Whether a cell's id stands for its settings, as it does in our own experiments.
    has_settings: bool = True

    @property
    def title(self) -> str:
        """Its name within a sentence."""
        return f"environment {self.name[1:]}" if self.name.startswith("@") else self.name


class Observation(msgspec.Struct, kw_only=True):
    """A cell on one side. `low` and `high` are the extremes of its samples."""

    side: int
    status: Status
    failure_class: str | None
    mean: float | None
    low: float | None
    high: float | None


class HistoryStep(msgspec.Struct, kw_only=True):
    """A series takes a new level from `side` on. `differences` are against the side before it."""

    side: int
    ratio: float
    verdict: Verdict
    differences: list[str]


class Series(msgspec.Struct, kw_only=True):
    """One metric of one cell, over all sides. A cell that never gave a figure has no `metric`."""

    workload: str
    axes: dict[str, Label]
    metric: str | None
    unit: str
    better: Better
    observations: list[Observation]
    steps: list[HistoryStep]


class Compared(msgspec.Struct, kw_only=True):
    """The last of the `sides` against the one before it. With more than two, `history` covers them all."""

    sides: list[str]
    drift: float
    conclusion: list[str]
    differences: list[str]
    comparisons: list[Pair]
    broke: list[dict[str, Label]]
    mended: list[dict[str, Label]]
    status_changes: list[StatusChange]
    only_old: list[str]
    only_new: list[str]
    regressions: list[str]
    accepted: list[str]
    history: list[Series]


def compare_sides(sides: Sequence[Side], drift: float, gate: Gate) -> Compared:
    """Compare the last two of `sides`, which go from the oldest."""
    old, new = sides[-2:]
    if not (matches := _match(old, new)):
        raise InputError(
            f"{old.title} and {new.title} have no cell in common: one has {old.cells[0]}, and the other "
            f"{new.cells[0]}. Cells are matched by their workload's name and their axes"
            + ("" if old.has_settings else ". For logs, say with --axes which parts of their paths count")
        )
    across = compare_matches(matches, old.title, drift)
    gate.judge([*across.regressions, *_unjudged(old, new, matches)])
    compared = Compared(
        sides=[side.name for side in sides],
        drift=drift,
        conclusion=[],
        differences=_differences(old, new, matches),
        comparisons=across.comparisons,
        broke=[each.axes for each in across.status_changes if each.what == "broke"],
        mended=[each.axes for each in across.status_changes if each.what == "mended"],
        status_changes=across.status_changes,
        only_old=_unmatched(old.cells, {a.id for a, _ in matches}),
        only_new=_unmatched(new.cells, {b.id for _, b in matches}),
        regressions=gate.failing,
        accepted=gate.accepted,
        history=_history(sides, drift) if sides[2:] else [],
    )
    compared.conclusion = list(_conclude(compared, old, new))
    return compared


def _match(old: Side, new: Side) -> list[Match]:
    return match_cells(old.cells, new.cells, {*old.work, *new.work})


def _unmatched(cells: Sequence[CellReport], matched: set[str]) -> list[str]:
    return [str(cell) for cell in cells if cell.id not in matched]


def _unjudged(old: Side, new: Side, matches: Sequence[Match]) -> Iterator[Regression]:
    """What cannot be judged does not pass, as after a run that was cut short, or a log that says nothing."""
    successors = {a.id: b for a, b in matches}
    for cell in (cell for cell in old.cells if cell.status == "ok"):
        if not (now := successors.get(cell.id)):
            text = f"{cell} works in {old.title}, and {new.title} has no such result"
            yield Regression(text, Shortfall(str(cell), identity(cell), "no match"))
        elif now.status == "skipped" and now.reason != NOT_NEEDED:
            yield Regression.of_failure(
                f"{now} works in {old.title}, and has no result now", now, identity(cell)
            )


def _differences(old: Side, new: Side, matches: Sequence[Match]) -> list[str]:
    found = differences(old.environment, new.environment, matches)
    edited = [str(b) for a, b in matches if a.id != b.id and a.axes == b.axes]
    if edited and old.has_settings and new.has_settings:
        found.append(f"experiment.toml has other settings for {some(edited)}")
    return found


def _conclude(compared: Compared, old: Side, new: Side) -> Iterator[str]:
    yield f"New is {new.title}, and old is {old.title}. {outcome_counts(compared.comparisons, compared.status_changes)}"
    if compared.differences:
        yield f"What differs: {'; '.join(compared.differences)}."
    if not old.environment or not new.environment:
        yield "It is not known whether the machines differ, as a folder does not describe its own."
    elif not compared.differences:
        yield "Nothing that is recorded of the machine or the software differs."
    if compared.only_new:
        yield f"{plural(len(compared.only_new), 'cell')} of {new.title} found no match: {some(compared.only_new)}."
    yield from regression_lines(compared.regressions, compared.accepted)
    at_side = defaultdict(list)
    for series in compared.history:
        for step in series.steps:
            name = name_cell(series.workload, series.axes)
            at_side[step.side].append(f"{series.metric} of {name} is {change(step.ratio)} ({step.verdict})")
    yield from (f"From {compared.sides[side]}, {some(steps)}." for side, steps in sorted(at_side.items()))


def _history(sides: Sequence[Side], drift: float) -> list[Series]:
    # Each side is matched with the last sighting of every cell, so a cell may be absent for a while.
    tracks: list[dict[int, CellReport]] = []
    work = {axis for side in sides for axis in side.work}
    for at, side in enumerate(sides):
        latest = {id(track[max(track)]): track for track in tracks}
        known = [track[max(track)] for track in tracks]
        followed = {id(b): latest[id(a)] for a, b in match_cells(known, side.cells, work)}
        for cell in (cell for cell in side.cells if cell.status != "skipped"):
            if (track := followed.get(id(cell))) is None or at in track:
                tracks.append(track := {})
            track[at] = cell
    wanted = [(track, metric) for track in tracks for metric in _metrics(track)]
    found = [_series(track, metric, sides, drift, ALPHA / len(wanted)) for track, metric in wanted]
    return sorted(found, key=lambda series: not series.steps)


def _metrics(track: dict[int, CellReport]) -> list[str | None]:
    return [*dict.fromkeys(metric for cell in track.values() for metric in cell.metrics)] or [None]


def _series(
    track: dict[int, CellReport], metric: str | None, sides: Sequence[Side], drift: float, alpha: float
) -> Series:
    figures = {at: cell.metrics[metric] for at, cell in track.items() if metric in cell.metrics}
    last, sample = track[max(track)], next(iter(figures.values()), None)
    observations = [
        Observation(
            side=at,
            status=cell.status,
            failure_class=cell.failure_class,
            mean=figures[at].mean if at in figures else None,
            low=min(figures[at].samples) if at in figures else None,
            high=max(figures[at].samples) if at in figures else None,
        )
        for at, cell in track.items()
    ]
    days = {
        at: day for at, each in figures.items() if (day := on_another_day(each.samples, drift)) and day.df
    }
    places, estimates = list(days), list(days.values())
    cuts = change_points(estimates, alpha) if estimates else []
    levels = [
        math.fsum(each.log for each in estimates[start:end]) / (end - start)
        for start, end in pairwise([0, *cuts, len(estimates)] if cuts else [])
    ]
    steps, better = [], sample.better if sample else "higher"
    for cut, (was, now) in zip(cuts, pairwise(levels), strict=True):
        before, at = places[cut - 1], places[cut]
        steps.append(
            HistoryStep(
                side=at,
                ratio=math.exp(min(now - was, 500)),
                verdict="better" if (now > was) == (better == "higher") else "worse",
                differences=_differences(sides[before], sides[at], [(track[before], track[at])]),
            )
        )
    return Series(
        workload=last.workload,
        axes=last.axes,
        metric=metric,
        unit=sample.unit if sample else "",
        better=better,
        observations=observations,
        steps=steps,
    )
