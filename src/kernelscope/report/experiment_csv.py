"""An experiment's figures for a spreadsheet."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from kernelscope.core.csv_text import as_csv
from kernelscope.experiment.axes import Label, text_of
from kernelscope.experiment.findings.model import Findings, Pair

_CELL_COLUMNS = (
    "status",
    "failure_class",
    "reason",
    "metric",
    "unit",
    "better",
    "mean",
    "low",
    "high",
    "runs",
    "samples",
)
_PAIR_COLUMNS = ("metric", "ratio", "low", "high", "verdict")


def cells_csv(findings: Findings) -> str:
    """Write a row for each metric of each cell, and one for each cell that has none."""
    axes = _axes([*(cell.axes for cell in findings.cells), *(each.axes for each in findings.excluded)])

    def rows() -> Iterator[list[object]]:
        for cell in findings.cells:
            start = [cell.environment, cell.workload, *_labels(axes, cell.axes)]
            start += [cell.status, cell.failure_class, cell.reason]
            for name, each in cell.metrics.items():
                samples = " ".join(map(repr, each.samples))
                yield [
                    *start,
                    name,
                    each.unit,
                    each.better,
                    each.mean,
                    each.low,
                    each.high,
                    len(each.samples),
                    samples,
                ]
            if not cell.metrics:
                yield start
        for left in findings.excluded:
            yield [None, left.workload, *_labels(axes, left.axes), "excluded", None, left.reason]

    headings = _headings(("environment", "workload"), axes, _CELL_COLUMNS)
    return as_csv(headings, (row + [None] * (len(headings) - len(row)) for row in rows()))


def comparisons_csv(pairs: Sequence[Pair]) -> str:
    """Write a row for each ratio of new over old."""
    axes = _axes(pair.b for pair in pairs)
    rows = ([p.workload, *_labels(axes, p.b), p.metric, p.ratio, p.low, p.high, p.verdict] for p in pairs)
    return as_csv(_headings(("workload",), axes, _PAIR_COLUMNS), rows)


def _axes(combinations: Iterable[Mapping[str, Label]]) -> list[str]:
    return [*dict.fromkeys(axis for axes in combinations for axis in axes)]


def _labels(axes: Sequence[str], labels: Mapping[str, Label]) -> list[object]:
    return [text_of(label) if isinstance(label := labels.get(axis), bool) else label for axis in axes]


def _headings(before: Sequence[str], axes: Sequence[str], after: Sequence[str]) -> list[str]:
    return [*before, *(f"axes.{axis}" if axis in (*before, *after) else axis for axis in axes), *after]
