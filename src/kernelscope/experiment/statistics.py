"""Comparing rivals: pairs of runs from the same round, with the risk of a false verdict shared among all."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import special

from kernelscope.core.comparison import Better, Comparison, compare
from kernelscope.experiment.axes import Label, text_of
from kernelscope.experiment.history import Runs, bench_figures, is_sound
from kernelscope.experiment.matrix import Design, Point

FEWEST_REPEATS = 3
# The chance that any verdict of an experiment is false: at the last repeat, and at all earlier looks together.
# What is left of 5% is for noise that is not normal, or not as alike as it seems.
_RISK, _EARLY_RISK = 0.025, 0.01
_ALL_PAIRS_UP_TO = 12
# Rivals share one estimate of their noise unless Bartlett's test gives less than this.
_ALIKE = 0.1


@dataclass(frozen=True)
class Contrast:
    """Two values of an axis, and the pairs of cells that differ in nothing else."""

    axis: str
    a: Label
    b: Label
    pairs: list[tuple[Point, Point]]


@dataclass
class Contest:
    """One metric of the rivals that work. `values` holds each one's figure in each round."""

    metric: str
    unit: str
    better: Better
    design: Design
    points: list[Point]
    values: dict[str, dict[int, float]]
    baselines: Mapping[str, Point]
    share: float = 1
    _compared: dict[tuple[str, ...], Comparison | None] = field(default_factory=dict)

    @cached_property
    def ranking(self) -> list[Point]:
        """The rivals, the best first."""
        sign = -1 if self.better == "higher" else 1
        return sorted(self.points, key=lambda point: sign * self.means[point.id])

    @cached_property
    def means(self) -> dict[str, float]:
        """Each rival's mean."""
        return {id: mean(list(rounds.values())) for id, rounds in self.values.items()}

    def pairs(self) -> list[tuple[Point, Point]]:
        """List the pairs worth showing: all of a few rivals, else each with its baseline and with the best."""
        based = [(self.baselines[b.id], b) for b in self.points if b.id in self.baselines]
        more = (
            itertools.combinations(self.points, 2)
            if len(self.points) <= _ALL_PAIRS_UP_TO
            else ((self.ranking[0], b) for b in self.ranking[1:])
        )
        pairs: dict[frozenset[str], tuple[Point, Point]] = {}
        for a, b in (*based, *more):
            if a.id in self.values:
                pairs.setdefault(frozenset((a.id, b.id)), (a, b))
        return list(pairs.values())

    def compare(self, pairs: Sequence[tuple[Point, Point]]) -> Comparison | None:
        """Compare the second cells with the first, on average. None means that they share no usable round."""
        ids = tuple([point.id for pair in pairs for point in pair])
        if ids not in self._compared:
            self._compared[ids] = self._compare(ids)
        return self._compared[ids]

    @cached_property
    def contrasts(self) -> list[Contrast]:
        """Set each value of each axis against the baseline's, or else the first that works."""
        return [contrast for axis in self.points[0].axes for contrast in self._contrasts(axis)]

    def is_settled(self, precision: float) -> bool:
        """Tell whether every interval is tight, and none leaves open both no gain and a gain of `precision`."""
        limit = math.log1p(precision)
        alone = [estimate(list(self.values[self.points[0].id].values()))] if len(self.points) == 1 else []
        for each in itertools.chain(alone, (self.compare([pair]) for pair in self.pairs())):
            if not each or not each.low or not each.high:
                return False
            low, high = math.log(each.low), math.log(each.high)
            if high - low > 2 * limit or (not alone and low <= 0 <= high and max(-low, high) > limit):
                return False
        return True

    def _compare(self, ids: tuple[str, ...]) -> Comparison | None:
        series, count = [self.values[id] for id in ids], len(ids) // 2
        rounds = sorted(set(series[0]).intersection(*series))
        table = [[each[at] for at in rounds] for each in series]
        if not rounds or min(map(min, table)) <= 0:
            return None
        first, second = table if count == 1 else (_column_means(table[::2]), _column_means(table[1::2]))
        pooled = (self._pooled[0] / count, self._pooled[1]) if self._pooled else None
        return compare(first, second, better=self.better, confidence=1 - self._risk_of(ids), pooled=pooled)

    def _contrasts(self, axis: str) -> Iterator[Contrast]:
        by_value: dict[Label, dict[tuple[Label, ...], Point]] = defaultdict(dict)
        for point in self.points:
            by_value[point.axes[axis]][point.but((axis,))] = point
        wanted = self.design.baseline.get(axis, set())
        a = next((label for label in by_value if text_of(label) in wanted), next(iter(by_value)))
        for b, points in by_value.items():
            pairs = [(by_value[a][rest], point) for rest, point in points.items() if rest in by_value[a]]
            if b != a and pairs:
                yield Contrast(axis, a, b, pairs)

    def _risk_of(self, ids: tuple[str, ...]) -> float:
        planned, count = self._planned, self._count
        if not planned:
            return self._risk / count
        # Half goes to the pairs with a baseline, which were chosen before any figure was seen.
        is_planned = frozenset(ids) in planned
        return self._risk / 2 * (1 / count + is_planned / len(planned))

    @cached_property
    def _planned(self) -> set[frozenset[str]]:
        pairs = (frozenset((id, baseline.id)) for id, baseline in self.baselines.items())
        return {pair for pair in pairs if all(id in self.values for id in pair)}

    @cached_property
    def _count(self) -> int:
        # Every pair counts, shown or not: which cell is the best was itself read from the figures.
        return max(1, math.comb(len(self.points), 2) + sum(len(each.pairs) > 1 for each in self.contrasts))

    @cached_property
    def _risk(self) -> float:
        repeats = self.design.repeats
        is_early = self.design.precision and max(map(len, self.values.values())) < repeats
        return self.share * (_EARLY_RISK / max(1, repeats - FEWEST_REPEATS) if is_early else _RISK)

    @cached_property
    def _pooled(self) -> tuple[float, int] | None:
        series = list(self.values.values())
        rounds = sorted(set(series[0]).intersection(*series))
        table = np.array([[each[at] for at in rounds] for each in series])
        if len(series) < 3 or len(rounds) < 2 or table.min() <= 0:
            return None
        logs, rivals, degrees = np.log(table), len(series), len(rounds) - 1
        variances = (logs - logs.mean(axis=0)).var(axis=1, ddof=1)
        # The median round leaves one noisy cell's noise its own, where the mean would hand it to all.
        apart = (logs - np.median(logs - logs.mean(axis=1, keepdims=True), axis=0)).var(axis=1, ddof=1)
        if apart.min() <= 0:
            return None
        unlike = degrees * (rivals * math.log(apart.mean()) - float(np.log(apart).sum()))
        if special.chdtrc(rivals - 1, max(0, unlike) / (1 + (rivals + 1) / (3 * rivals * degrees))) < _ALIKE:
            return None
        return 2 * float(variances.sum()) / (rivals - 1), (rivals - 1) * degrees


def contests(block: Sequence[Point], runs: Mapping[str, Runs], design: Design, share: float) -> list[Contest]:
    """Set up a block's contests, which together may take `share` of the experiment's risk."""
    found: dict[str, Contest] = {}
    baselines = design.baselines(block)
    for point in block:
        for name, rounds in bench_figures(runs[point.id]).items() if is_sound(runs[point.id]) else ():
            if name not in found:
                first = next(iter(rounds.values()))
                found[name] = Contest(name, first.unit, first.better, design, [], {}, baselines)
            found[name].points.append(point)
            found[name].values[point.id] = {at: metric.value for at, metric in rounds.items()}
    for contest in found.values():
        contest.share = share / len(found)
    return list(found.values())


def mean(values: Sequence[float]) -> float:
    """Give the geometric mean, which agrees with the ratios. Figures that are not positive get the plain one."""
    if len(values) == 1 or min(values) <= 0:
        return sum(value / len(values) for value in values)
    return math.exp(math.fsum(map(math.log, values)) / len(values))


def _column_means(rows: Sequence[Sequence[float]]) -> list[float]:
    return [mean(column) for column in zip(*rows, strict=True)]


def estimate(values: Sequence[float]) -> Comparison | None:
    """Give the 95% interval of one cell's mean."""
    if len(values) < 2 or min(values) <= 0 or max(values) > 1e200:
        return None
    return compare([1.0] * len(values), values)
