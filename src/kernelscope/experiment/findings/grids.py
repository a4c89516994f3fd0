"""Rankings as the tables that people publish: a row for each model, a column for each rival, and who wins most."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile

from kernelscope.experiment.axes import Label, text_of
from kernelscope.experiment.findings.model import CellReport, Grid, GridEntry, GridRow, Ranking, Wins

# The axis of imported logs that no pattern has parsed.
LOG = "log"
# The value of a column that a log does not show. llama-bench shows only those that differ from their defaults.
UNSET = "default"
# llama-bench's default tests, which most tables quote.
_FIRST_METRICS = ("pp512", "tg128")
_TOLD_APART = 2 / 3
_WORD = re.compile(r"[^\W_]+|.", re.DOTALL)
_NUMBER = re.compile(r"[0-9]+")

_Axes = tuple[tuple[str, Label], ...]


def grids(rankings: Sequence[Ranking], cells: Sequence[CellReport], work: Sequence[str]) -> list[Grid]:
    """Make a grid for each metric that has rivals, the fullest first."""
    by_metric, by_workload = defaultdict(list), defaultdict(list)
    for ranking in rankings:
        by_metric[ranking.workload, ranking.metric].append(ranking)
        by_workload[ranking.workload].append(ranking)
    rival_axes = {workload: _rival_axes(group) for workload, group in by_workload.items()}
    failed = defaultdict(list)
    for cell in (cell for cell in cells if cell.failure_class):
        failed[(cell.workload, cell.environment, *map(cell.axes.get, work))].append(cell)
    is_spread = len({ranking.environment for ranking in rankings}) > 1
    found = []
    for (workload, metric), group in by_metric.items():
        table = _Table(workload, *rival_axes[workload])
        for ranking in group:
            broken = failed.get((workload, ranking.environment, *map(ranking.work.get, work)), [])
            table.add(ranking, {"environment": ranking.environment} if is_spread else {}, broken)
        if len(table.columns) > 1:
            found.append(table.grid(metric, group[0]))
    return sorted(found, key=lambda grid: (grid.metric not in _FIRST_METRICS, -len(grid.rows)))


def total_wins(found: Iterable[Grid]) -> list[Wins]:
    """Add up the tallies of all grids, the most wins first."""
    totals: dict[tuple[str, _Axes], Wins] = {}
    for column in (column for grid in found for column in grid.columns):
        key = column.workload, tuple(column.axes.items())
        total = totals.setdefault(key, Wins(workload=column.workload, axes=column.axes))
        total.wins += column.wins
        total.ties += column.ties
        total.entered += column.entered
    return sorted(
        (each for each in totals.values() if each.entered), key=lambda each: (-each.wins, -each.ties)
    )


def set_axes(axes: Mapping[str, Label]) -> dict[str, Label]:
    """Keep the axes of a column that say something."""
    return {axis: label for axis, label in axes.items() if label not in ("", UNSET)}


def _rival_axes(rankings: Sequence[Ranking]) -> tuple[set[str], set[str]]:
    """Give the axes in which rivals differ, and those of them that name the columns."""
    varied = {
        axis
        for ranking in rankings
        for axis in ranking.places[0].axes
        if len({place.axes[axis] for place in ranking.places}) > 1
    }
    if LOG not in varied:
        # A setting that was swept in a few rankings must not split the columns of all. Those show their best figure.
        ordered = [axis for axis in rankings[0].places[0].axes if axis in varied]
        rivalries = [ranking.places for ranking in rankings if ranking.places[1:]]
        for axes in (ordered[:count] for count in range(1, len(ordered))):
            apart = sum(
                len({tuple(map(p.axes.get, axes)) for p in places}) == len(places) for places in rivalries
            )
            if apart >= _TOLD_APART * len(rivalries):
                return varied, set(axes)
        return varied, varied
    # Either the logs' names or their columns may be enough, and both together would scatter the figures.
    rivals = [_with_short_names(ranking) for ranking in rankings]
    choices = {}
    for axes in ([LOG], sorted(varied - {LOG}), sorted(varied)):
        keys = [{tuple(each[axis] for axis in axes) for each in group} for group in rivals]
        if all(len(found) == len(group) for found, group in zip(keys, rivals, strict=True)):
            choices[frozenset(axes)] = len(set[tuple[Label, ...]]().union(*keys))
    return varied, set(min(choices, key=choices.__getitem__, default=varied))


def _with_short_names(ranking: Ranking) -> list[dict[str, Label]]:
    if LOG not in ranking.places[0].axes:
        return [place.axes for place in ranking.places]
    names = _distinguishing([str(place.axes[LOG]) for place in ranking.places])
    return [place.axes | {LOG: name} for place, name in zip(ranking.places, names, strict=True)]


class _Table:
    def __init__(self, workload: str, rival_axes: set[str], column_axes: set[str]) -> None:
        self._workload, self._rival_axes, self._column_axes = workload, rival_axes, column_axes
        self.columns: dict[_Axes, tuple[int, Wins]] = {}
        self._rows: list[GridRow] = []

    def add(self, ranking: Ranking, more: Mapping[str, Label], failed: Sequence[CellReport]) -> None:
        entries: dict[int, GridEntry] = {}
        for place, axes in zip(ranking.places, _with_short_names(ranking), strict=True):
            at, wins = self._column(axes)
            verdict = place.against_best.verdict if place.against_best else None
            if ranking.places[1:] and at not in entries:
                wins.entered += 1
                wins.wins += not entries
                wins.ties += verdict in ("same", "unclear")
            entries.setdefault(at, GridEntry(column=at, mean=place.figure.mean, verdict=verdict))
        shared = {
            axis: label for axis, label in ranking.places[0].axes.items() if axis not in self._rival_axes
        }
        for cell in failed:
            is_rival = all(cell.axes.get(axis, label) == label for axis, label in shared.items())
            if is_rival and self._column_axes <= cell.axes.keys() - {LOG}:
                at, _ = self._column(cell.axes)
                entries.setdefault(at, GridEntry(column=at, failure_class=cell.failure_class))
        row = {**ranking.work, **shared, **more}
        winner = next(iter(entries)) if ranking.places[1:] else None
        self._rows.append(GridRow(axes=row, winner=winner, entries=[*entries.values()]))

    def grid(self, metric: str, first: Ranking) -> Grid:
        """Give the table, with its columns in the natural order of their names."""
        order = sorted(self.columns.values(), key=lambda each: _natural(each[1].axes))
        place = {old: new for new, (old, _) in enumerate(order)}
        for row in self._rows:
            row.winner = None if row.winner is None else place[row.winner]
            for entry in row.entries:
                entry.column = place[entry.column]
            row.entries.sort(key=lambda entry: entry.column)
        figure, columns = first.places[0].figure, [wins for _, wins in order]
        return Grid(
            workload=self._workload,
            metric=metric,
            unit=figure.unit,
            better=figure.better,
            columns=columns,
            rows=self._rows,
        )

    def _column(self, axes: Mapping[str, Label]) -> tuple[int, Wins]:
        key = tuple((axis, label) for axis, label in axes.items() if axis in self._column_axes)
        if key not in self.columns:
            self.columns[key] = len(self.columns), Wins(workload=self._workload, axes=dict(key))
        return self.columns[key]


def _distinguishing(names: Sequence[str]) -> list[str]:
    """Cut the words that the names of all rivals' logs begin and end with, such as the model and the suffix."""
    if len(set(names)) < 2:
        return [""] * len(names)
    start = _shared_words(names)
    end = _shared_words([name[start:][::-1] for name in names])
    return [name[start : len(name) - end].strip("_-./ ") for name in names]


def _shared_words(names: Sequence[str]) -> int:
    """Count the characters of the whole words with which all names begin."""
    first, last = _WORD.findall(min(names)), _WORD.findall(max(names))
    return sum(len(a) for a, _ in takewhile(lambda pair: pair[0] == pair[1], zip(first, last, strict=False)))


def _natural(axes: Mapping[str, Label]) -> list[str]:
    return [_NUMBER.sub(lambda digits: digits[0].zfill(20), text_of(label)) for label in axes.values()]
