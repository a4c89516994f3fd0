"""Cells against the figures that experiment.toml expects of them."""

from collections.abc import Iterator

from kernelscope.core.comparison import Verdict
from kernelscope.experiment.axes import name_cell
from kernelscope.experiment.design import Point
from kernelscope.experiment.findings.gate import Regression, Shortfall
from kernelscope.experiment.findings.model import CellReport, ReferenceCheck
from kernelscope.experiment.findings.phrases import change, rounded
from kernelscope.experiment.matrix import Cell


def check_references(point: Point, cell: CellReport) -> Iterator[ReferenceCheck]:
    """Judge the mean of each metric that has a reference. One without a figure is `unclear`."""
    for each in point.job.reference if isinstance(point, Cell) and cell.status != "skipped" else ():
        figure = cell.metrics.get(each.metric) if cell.status == "ok" else None
        verdict: Verdict = "unclear"
        if figure and abs(figure.mean - each.value) <= each.tolerance * each.value:
            verdict = "same"
        elif figure:
            verdict = "better" if (figure.mean > each.value) == (figure.better == "higher") else "worse"
        yield ReferenceCheck(
            workload=cell.workload,
            axes=cell.axes,
            environment=cell.environment,
            metric=each.metric,
            value=each.value,
            tolerance=each.tolerance,
            mean=figure.mean if figure else None,
            verdict=verdict,
        )


def missed_reference(check: ReferenceCheck, cell: CellReport) -> Regression | None:
    """A reference that is missed, or cannot be checked, is a regression."""
    name, against = name_cell(check.workload, check.axes), f"the reference {check.value:g}"
    if check.mean is None:
        why = cell.failure_class or f"its metrics are {', '.join(cell.metrics) or 'none'}"
        text = f"{name} has no {check.metric} to hold against its reference: {why}"
        return Regression(text, Shortfall(name, against, why))
    if check.verdict != "worse":
        return None
    text = (
        f"{name} misses its reference: {check.metric} is {rounded(check.mean)}, which is "
        f"{change(check.mean / check.value)} than {check.value:g}, and the tolerance is {100 * check.tolerance:g}%"
    )
    return Regression.of_means(text, name, against, check.metric, check.mean, check.value)
