"""The grids of an experiment, and the tally of wins."""

from collections.abc import Iterator, Mapping, Sequence

from kernelscope.experiment.axes import Label, describe, text_of
from kernelscope.experiment.findings.grids import UNSET, set_axes
from kernelscope.experiment.findings.model import Findings, Grid, GridEntry, GridRow, Wins
from kernelscope.experiment.findings.phrases import rounded
from kernelscope.report.blocks import Block, Entry, table

# A wider grid shows the columns that win most.
_MAX_COLUMNS = 24
# With more, the winner may be scrolled out of view, so each row names it first.
_COLUMNS_IN_VIEW = 6


def grid_section(findings: Findings, most: int) -> Iterator[Block]:
    """Lay out the tally and then each grid. One whose rankings each stand alone says nothing new."""
    if not findings.has_grid_of_several_rows:
        return
    yield from wins_table(findings.wins, most)
    yield Block(
        "faint",
        "In a grid, * marks the winner of a row, and ~ a figure that cannot be told from it. Where several cells "
        "share a place, it shows the best.",
    )
    for grid in findings.grids[:most]:
        yield from grid_table(grid, most, _MAX_COLUMNS)
    if more := findings.grids[most:]:
        yield Block("faint", f"There are {len(more):,} more grids. `--json` has them all.")


def wins_table(wins: Sequence[Wins], most: int) -> Iterator[Block]:
    """Lay out the tally over all grids."""
    axes = [*dict.fromkeys(axis for each in wins for axis, label in each.axes.items() if label != "")]
    lead = ["workload"] if len({each.workload for each in wins}) > 1 else []
    rows = [
        [
            *(Entry(each.workload) for _ in lead),
            *(Entry(text_of(each.axes.get(axis, ""))) for axis in axes),
            *(Entry(f"{count:,}") for count in (each.wins, each.ties, each.entered)),
        ]
        for each in wins[:most]
    ]
    yield Block("h3", "Wins")
    yield from table([*lead, *axes, ">wins", ">too close to call", ">rankings"], rows, most, len(wins))


def grid_table(grid: Grid, most: int, most_columns: int, *, or_winners: bool = False) -> Iterator[Block]:
    """Lay one grid out, with a last row that counts the wins.

    With `or_winners`, one that is too wide shows only its winners.
    """
    by_merit = sorted(
        range(len(grid.columns)), key=lambda at: (-grid.columns[at].wins, -grid.columns[at].entered)
    )
    shown = [] if or_winners and by_merit[most_columns:] else sorted(by_merit[:most_columns])
    down = [*dict.fromkeys(axis for row in grid.rows for axis in row.axes)]
    down = [a for a in down if len({row.axes.get(a) for row in grid.rows}) > 1] or down[:1]
    across = [
        axis for axis in grid.columns[0].axes if len({each.axes.get(axis) for each in grid.columns}) > 1
    ]
    names = [_name(column.axes, across) for column in grid.columns]
    is_cut = len(shown) < len(names)
    has_winner = is_cut or len(shown) > _COLUMNS_IN_VIEW

    def line(row: GridRow) -> list[Entry]:
        entries = {entry.column: entry for entry in row.entries}
        best = None if row.winner is None else entries[row.winner].mean
        winner = (
            f"{names[row.winner]}: {rounded(best)}" if row.winner is not None and best is not None else "-"
        )
        return [
            *(Entry(text_of(row.axes.get(axis, "")), "name") for axis in down),
            *([Entry(winner, "name")] if has_winner else []),
            *(_entry(entries.get(at), is_winner=at == row.winner) for at in shown),
        ]

    tally = [Entry("wins" if not at else "", "faint") for at in range(len(down) + has_winner)]
    tally += [Entry(f"{grid.columns[at].wins:,}  ", "faint") for at in shown]
    yield Block(
        "h3",
        f"{grid.workload}: {grid.metric} ({f'{grid.unit}, ' if grid.unit else ''}{grid.better} is better)",
    )
    headings = [*down, *(["winner"] if has_winner else []), *(f">{names[at]}" for at in shown)]
    yield Block(
        "table",
        headings=headings,
        rows=[*map(line, grid.rows[:most]), *([tally] if shown and (down or has_winner) else [])],
    )
    if is_cut or grid.rows[most:]:
        size = f"{len(grid.rows):,} rows and {len(names):,} columns"
        yield Block("faint", f"The whole grid has {size}. `--json` has them all.")


def _name(axes: Mapping[str, Label], across: Sequence[str]) -> str:
    if len(across) == 1 and isinstance(label := axes.get(across[0]), str) and not label.isdigit():
        return label or UNSET
    return describe(set_axes({axis: axes.get(axis, "") for axis in across})) or UNSET


def _entry(entry: GridEntry | None, *, is_winner: bool) -> Entry:
    if not entry:
        return Entry("-  ", "faint")
    if entry.mean is None:
        return Entry(f"{entry.failure_class}  ", "worse")
    if is_winner:
        return Entry(f"{rounded(entry.mean)} *", "status ok")
    return Entry(f"{rounded(entry.mean)} {'~' if entry.verdict in ('same', 'unclear') else ' '}")
