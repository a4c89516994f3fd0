"""Arranging the rows of imported logs as the cells of a matrix."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from kernelscope.experiment.axes import Label
from kernelscope.experiment.design import Point
from kernelscope.experiment.findings.grids import LOG, UNSET
from kernelscope.experiment.findings.phrases import some
from kernelscope.experiment.hashes import digest
from kernelscope.experiment.imports.rows import MODEL, WORK, Row

# Tells apart rows of one log that agree in every column, as in tables from before and after a change.
_OCCURRENCE = "occurrence"


@dataclass
class Arrangement:
    """Each cell with its rows, the axes across which cells are no rivals, and what the reader should know."""

    cells: list[tuple[Point, list[Row]]] = field(default_factory=list)
    work: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def arrange(rows: Sequence[Row]) -> Arrangement:
    """Give each row its cell: the axes of its path, its work, and the columns that it takes to tell rivals apart."""
    by_workload, found = defaultdict(list), Arrangement()
    for row in rows:
        by_workload[row.workload].append(row)
    for workload, group in by_workload.items():
        if replaced := _replaced(group):
            group = [row for row in group if id(row) not in replaced]
            found.notes.append(
                f"{len(replaced):,} records of {workload} are left out, as their log has them again "
                "from a later sweep."
            )
        measured = [row for row in group if row.metric]
        _number_occurrences(measured)
        work = [key for key in WORK if any(key in row.work or key in row.path for row in group)]
        # The model is always named. The rest of the work matters only where it varies.
        work = [key for key in work if key == MODEL or len({_work(row, key) for row in measured}) > 1]
        path = [*dict.fromkeys(axis for row in group for axis in row.path if axis not in work)]
        columns = _telling_columns(measured, work, path)
        columns += [name for name in _labels_of_failures(group) if name not in (*columns, *path, *work)]
        cells: dict[tuple[tuple[str, Label], ...], list[Row]] = defaultdict(list)
        for row in group:
            axes = {axis: row.path.get(axis, "") for axis in path} | {key: _work(row, key) for key in work}
            axes |= {name: _column(row, name) for name in columns}
            if not row.metric:
                # Of a run without figures, only its path and its labels are known.
                axes = {k: v for k, v in axes.items() if k in row.path or k in row.work or k in row.columns}
            cells[tuple(axes.items())].append(row)
        for key, own in cells.items():
            found.cells.append((Point(digest([workload, dict(key)]), workload, dict(key)), own))
        found.work += [key for key in work if key not in found.work]
        found.notes += _caveats(workload, cells, measured, work, {*path, *columns})
    return found


def _work(row: Row, key: str) -> str:
    return (
        row.work.get(key, row.path.get(key, "")) if key == MODEL else row.path.get(key, row.work.get(key, ""))
    )


def _contest(row: Row, work: Sequence[str]) -> tuple[str, ...]:
    """Give what rivals share."""
    assert row.metric
    return row.metric.test, *(_work(row, key) for key in work)


def _replaced(rows: Sequence[Row]) -> set[int]:
    """Find the records that a script's later sweep has replaced, as after a rebuild."""
    contests: dict[Hashable, dict[tuple[str, ...], list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in (row for row in rows if row.labels and row.metric):
        contests[id(row.log), _contest(row, WORK)][tuple(row.columns[name] for name in row.labels)].append(
            row
        )
    # Where the labels never tell rivals apart, the commits or days are what the author compares.
    sweeps = {id(runs[0].log) for rivals in contests.values() if len(rivals) > 1 for runs in rivals.values()}
    return {
        id(row)
        for rivals in contests.values()
        for *earlier, last in rivals.values()
        for row in earlier
        if id(row.log) in sweeps and _is_rerun(row, last)
    }


def _is_rerun(row: Row, last: Row) -> bool:
    is_days_later = bool(row.time and last.time and (last.time - row.time).days > 0)
    return row.columns.get("commit") != last.columns.get("commit") or (
        is_days_later and row.columns != last.columns
    )


def _number_occurrences(rows: Sequence[Row]) -> None:
    seen: Counter[Hashable] = Counter()
    for row in (row for row in rows if not row.labels):
        seen[key := (id(row.log), _contest(row, WORK), *row.columns.items())] += 1
        row.columns[_OCCURRENCE] = str(seen[key])


def _telling_columns(rows: Sequence[Row], work: Sequence[str], path: Sequence[str]) -> list[str]:
    """Pick, one by one, the column that tells most rivals apart. One that adds nothing to the others is no axis."""
    # A log's name says nothing by itself, so the columns that differ between logs count too.
    named = [axis for axis in path if axis != LOG]
    groups = _split([rows], lambda row: (row.side, _contest(row, work), *map(row.path.get, named)))
    names = [
        *dict.fromkeys(name for group in groups for row in group for name in row.columns if name not in path)
    ]
    chosen, labels = [], {name for row in rows for name in row.labels}
    while groups:
        gains = {
            name: gain
            for name in names
            if (gain := sum(len({_column(row, name) for row in group}) - 1 for group in groups))
        }
        if not gains:
            break
        # The author's own labels go first.
        best = max([name for name in gains if name in labels] or gains, key=gains.__getitem__)
        chosen.append(best)
        names = [name for name in gains if name != best]
        groups = _split(groups, partial(_column, name=best))
    return [*dict.fromkeys(name for row in rows for name in row.columns if name in chosen)]


def _labels_of_failures(rows: Sequence[Row]) -> list[str]:
    """Find the labels with a value that never worked. As an axis, they keep its failures from the other cells."""
    worked = {(name, row.columns[name]) for row in rows if row.metric for name in row.labels}
    return [
        *dict.fromkeys(name for row in rows for name in row.labels if (name, row.columns[name]) not in worked)
    ]


def _column(row: Row, name: str) -> str:
    return row.columns.get(name) or ("1" if name == _OCCURRENCE else UNSET)


def _split(groups: Sequence[Sequence[Row]], key: Callable[[Row], Hashable]) -> list[list[Row]]:
    """Split groups further, and keep the parts that still hold several rows."""
    parts = defaultdict(list)
    for at, group in enumerate(groups):
        for row in group:
            parts[at, key(row)].append(row)
    return [part for part in parts.values() if part[1:]]


def _caveats(
    workload: str,
    cells: Mapping[tuple[tuple[str, Label], ...], Sequence[Row]],
    rows: Sequence[Row],
    work: Sequence[str],
    axes: set[str],
) -> Iterator[str]:
    if LOG in axes:
        return
    repeated = []
    for own in cells.values():
        logs = defaultdict(set)
        for row in (row for row in own if row.metric):
            logs[_contest(row, ())].add(row.log.file.name)
        repeated += [sorted(names) for names in logs.values() if len(names) > 1][:1]
    if repeated and "image" not in axes:
        yield (
            f"In {len(repeated):,} cells of {workload}, several logs count as repeats, such as {some(repeated[0])}. "
            "If they differ in something, give --axes a group for it."
        )
    hidden = {
        name: None
        for group in _split([rows], lambda row: _contest(row, work))
        for name in group[0].columns
        if name not in axes and len({_column(row, name) for row in group}) > 1
    }
    if hidden:
        yield f"Besides their axes, some rivals of {workload} differ in {', '.join(hidden)}."
