"""Comparing imported runs. Nobody interleaved them, so they are not paired, and most cells ran only once."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

from kernelscope.core.comparison import Comparison
from kernelscope.experiment.design import Design, Point
from kernelscope.experiment.history import Runs
from kernelscope.experiment.imports.rows import Row
from kernelscope.experiment.statistics import MIN_REPEATS, UNTESTED_INTERACTION, Family, families_by_metric
from kernelscope.experiment.unpaired import ALPHA, Estimate, estimate, welch

# A Markdown table gives a spread but no count. llama-bench's default is 5, and fewer than 3 is rare.
_TABLE_REPEATS = 3
# What a spread that is printed as 0.00 may hide.
_ROUNDING = 0.005


@dataclass
class UnpairedFamily(Family):
    """One ranking's comparisons, by Welch's t-test. Each ranking has the whole alpha to itself."""

    estimates: dict[str, Estimate] = field(default_factory=dict)

    is_paired: ClassVar[bool] = False

    def is_within_run(self, points: Iterable[Point]) -> bool:
        return any(self.estimates[point.id].within_run for point in points if point.id in self.estimates)

    def _compare(self, ids: tuple[str, ...], confidence: float) -> Comparison | None:
        if not all(id in self.estimates for id in ids):
            return None
        found = [self.estimates[id] for id in ids]
        return welch(found[::2], found[1::2], self.better, confidence)

    def _bonferroni_alpha(self, ids: tuple[str, ...]) -> float:
        return ALPHA / self._test_count

    def _log_mean(self, point: Point) -> float:
        return self.estimates[point.id].log

    def _interacts(self, pairs: Sequence[tuple[Point, Point]], spread: float) -> bool:
        return spread > UNTESTED_INTERACTION


class Rivals:
    """Sets up the families of imported cells, from the rows behind each cell's results."""

    def __init__(self) -> None:
        self._rows: dict[tuple[str, str, str], list[Row]] = {}

    def add(self, environment: str, cell: str, row: Row) -> None:
        """Note a row that has become a cell's sample."""
        assert row.metric
        self._rows.setdefault((environment, cell, row.metric.test), []).append(row)

    def __call__(
        self, group: Sequence[Point], runs: Mapping[str, Runs], design: Design, share: float
    ) -> list[UnpairedFamily]:
        """Rank every row that was printed whole, also of a log that failed later."""
        found = families_by_metric(UnpairedFamily, group, runs, design)
        for family in found:
            for point in family.points:
                environment = next(iter(runs[point.id].values())).environment
                if each := _estimate(self._rows[environment, point.id, family.metric]):
                    family.estimates[point.id] = each
        return found


def _estimate(rows: Sequence[Row]) -> Estimate | None:
    """Take the spread between runs where there are enough of them, and else the spread within them."""
    between = estimate([row.metric.value for row in rows if row.metric])
    within = [each for row in rows if (each := _within(row))]
    if not between or len(rows) >= MIN_REPEATS or len(within) < len(rows):
        return between
    variance = sum(each.variance for each in within) / len(rows) ** 2
    df = sum(each.df for each in within)
    return replace(between, variance=max(variance, between.variance), df=df, within_run=True)


def _within(row: Row) -> Estimate | None:
    assert row.metric
    if row.samples:
        return estimate(row.samples) if row.samples[1:] else None
    value, spread = row.metric.value, row.metric.stddev
    # A spread of 0 in every row means that each test ran once.
    if spread is None or value <= 0 or not any(metric.stddev for metric in row.log.outcome.metrics):
        return None
    relative = min(max(spread, _ROUNDING) / value, 1e6)
    return Estimate(math.log(value), relative**2 / _TABLE_REPEATS, _TABLE_REPEATS - 1)
