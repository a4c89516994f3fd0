"""Cells against their own results from before their image, program, model or tuning changed."""

from collections.abc import Iterator, Mapping, Sequence

from kernelscope.experiment.design import Point
from kernelscope.experiment.findings.across import Match, compare_matches
from kernelscope.experiment.findings.cells import report_cell
from kernelscope.experiment.findings.model import CellReport
from kernelscope.experiment.history import History
from kernelscope.experiment.provenance import differences

BEFORE = "the runs before a change"


def earlier_builds(point: Point, now: CellReport, history: History) -> list[CellReport]:
    """List a cell's results that worked with other software than today's, from the oldest."""
    attempts = history.replaced.get((now.environment, point.id), {})
    reports = (report_cell(point, now.environment, runs, None) for _, runs in sorted(attempts.items()))
    return [each for each in reports if each.status == "ok" and differences(each.made_of, now.made_of)]


def rebuild_matches(
    points: Sequence[Point], reports: Mapping[str, CellReport], history: History, drift: float
) -> Iterator[Match]:
    """Pair each cell with its last build, and with the one before a loss that no later build has made up."""
    for point in (point for point in points if point.id in reports):
        if earlier := earlier_builds(point, now := reports[point.id], history):
            standard = earlier[0]
            for each in earlier[1:]:
                standard = (
                    standard if compare_matches([(standard, each)], BEFORE, drift).regressions else each
                )
            yield earlier[-1], now
            yield from () if standard is earlier[-1] else [(standard, now)]
