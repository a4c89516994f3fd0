"""Compares cells by paired t-tests on log ratios, in a randomised block design whose blocks are the rounds.

A weighted Bonferroni correction bounds the family-wise error rate (alpha) of a whole experiment.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, TypeVar

import numpy as np
from scipy import special

from kernelscope.core.comparison import Better, Comparison, compare, t_interval
from kernelscope.experiment.axes import Label, text_of
from kernelscope.experiment.design import Design, Point
from kernelscope.experiment.history import Runs, all_passed, bench_figures
from kernelscope.experiment.incomplete_blocks import BlockFit, fit_blocks

MIN_REPEATS = 3
# Alpha at the last repeat, and at all interim looks together. What is left of 5% is a reserve for noise
# that is not normal, or whose variances differ unnoticed.
_FINAL_ALPHA, _INTERIM_ALPHA = 0.025, 0.01
_MAX_ALL_PAIRS = 12
# Cells pool their variance unless Bartlett's test rejects equal variances at this level.
_BARTLETT_ALPHA = 0.1
# An axis's effect depends on the others if an F-test says so at this level, and its ratios differ by this much.
_INTERACTION_ALPHA, _MIN_INTERACTION = 0.01, 0.02
# Where no test is possible, the ratios must differ by this much.
UNTESTED_INTERACTION = 0.1


@dataclass(frozen=True)
class Contrast:
    """Two values of an axis, and the pairs of cells that differ in nothing else.

    `given` holds the values of the other axes on which the effect depends.
    """

    axis: str
    a: Label
    b: Label
    pairs: list[tuple[Point, Point]]
    given: dict[str, Label] = field(default_factory=dict)


@dataclass
class Family:
    """The comparisons of one metric within a group of cells. `values` has each cell's figure in each round."""

    metric: str
    unit: str
    better: Better
    design: Design
    points: list[Point]
    values: dict[str, dict[int, float]]
    baselines: Mapping[str, Point]
    alpha_share: float = 1
    _compared: dict[tuple[str, ...], Comparison | None] = field(default_factory=dict)

    # Whether the rivals ran in turns, so that a round is a time.
    is_paired: ClassVar[bool] = True

    @cached_property
    def ranking(self) -> list[Point]:
        """The rivals, the best first."""
        sign = -1 if self.better == "higher" else 1
        # In a bisection, the plain means hold the drift between their rounds.
        level = fit.level if (fit := self._block_fit) else self.means.__getitem__
        return sorted(self.points, key=lambda point: sign * level(point.id))

    @cached_property
    def means(self) -> dict[str, float]:
        """Each rival's mean."""
        return {id: geometric_mean(list(rounds.values())) for id, rounds in self.values.items()}

    def pairs(self) -> list[tuple[Point, Point]]:
        """List the pairs worth showing: all of a few rivals, else each with its baseline and with the best."""
        planned = [(self.baselines[b.id], b) for b in self.points if b.id in self.baselines]
        with_best = ((self.ranking[0], b) for b in self.ranking[1:])
        more = itertools.combinations(self.points, 2) if len(self.points) <= _MAX_ALL_PAIRS else with_best
        pairs: dict[frozenset[str], tuple[Point, Point]] = {}
        for a, b in (*planned, *more):
            if a.id in self.values:
                pairs.setdefault(frozenset((a.id, b.id)), (a, b))
        return list(pairs.values())

    def compare(self, pairs: Sequence[tuple[Point, Point]]) -> Comparison | None:
        """Compare the second cells with the first, on average. None means that they share no usable round."""
        ids = tuple([point.id for pair in pairs for point in pair])
        if ids not in self._compared:
            self._compared[ids] = self._compare(ids, 1 - self._bonferroni_alpha(ids))
        return self._compared[ids]

    def compare_alone(self, a: Point, b: Point, confidence: float) -> Comparison | None:
        """Compare two cells with no Bonferroni correction."""
        return self._compare((a.id, b.id), confidence)

    def is_within_run(self, points: Iterable[Point]) -> bool:
        """Tell whether the spread of one of these cells is known only from within a run."""
        return False

    @cached_property
    def contrasts(self) -> list[Contrast]:
        """Contrast each value of each axis with the baseline's, or else with the first that works."""
        whole = (contrast for axis in self.points[0].axes for contrast in self._contrasts(axis))
        return [part for contrast in whole for part in self._simple_effects(contrast)]

    def meets_precision(self, precision: float) -> bool:
        """The stopping rule: no interval's half-width exceeds `precision`, and none spans both 1 and such a gain."""
        limit = math.log1p(precision)
        alone = [mean_interval(list(r.values())) for r in self.values.values() if len(self.points) == 1]
        for each in itertools.chain(alone, (self.compare([pair]) for pair in self.pairs())):
            if not each or not each.low or not each.high:
                return False
            low, high = math.log(each.low), math.log(each.high)
            if high - low > 2 * limit or (not alone and low <= 0 <= high and max(-low, high) > limit):
                return False
        return True

    def _compare(self, ids: tuple[str, ...], confidence: float) -> Comparison | None:
        if self._block_fit:
            return t_interval(*self._block_fit.contrast(ids), better=self.better, confidence=confidence)
        series, count = [self.values[id] for id in ids], len(ids) // 2
        rounds = self._shared_rounds(ids)
        table = [[each[at] for at in rounds] for each in series]
        if not rounds or min(map(min, table)) <= 0:
            return None
        first, second = table if count == 1 else (_round_means(table[::2]), _round_means(table[1::2]))
        pooled = self._pooled_variance and (self._pooled_variance[0] / count, self._pooled_variance[1])
        return compare(first, second, better=self.better, confidence=confidence, pooled=pooled)

    def _contrasts(self, axis: str) -> Iterator[Contrast]:
        by_value: dict[Label, dict[tuple[Label, ...], Point]] = defaultdict(dict)
        for point in self.points:
            by_value[point.axes[axis]][point.values_except((axis,))] = point
        wanted = self.design.baseline.get(axis, set())
        a = next((label for label in by_value if text_of(label) in wanted), next(iter(by_value)))
        for b, points in by_value.items():
            pairs = [(by_value[a][rest], point) for rest, point in points.items() if rest in by_value[a]]
            if b != a and pairs:
                yield Contrast(axis, a, b, pairs)

    def _simple_effects(self, contrast: Contrast) -> Iterator[Contrast]:
        """Split a contrast by the axes with which it interacts, the strongest first: an average would hide them."""
        if len(contrast.pairs) < 2 or min(self.means[p.id] for pair in contrast.pairs for p in pair) <= 0:
            yield contrast
            return
        logs = np.array([self._log_mean(b) - self._log_mean(a) for a, b in contrast.pairs])
        if not self._interacts(contrast.pairs, float(np.ptp(logs))):
            yield contrast
            return
        splits: dict[str, dict[Label, list[int]]] = defaultdict(lambda: defaultdict(list))
        for at, (a, _) in enumerate(contrast.pairs):
            for axis, label in a.axes.items():
                splits[axis][label].append(at)

        def mean_square(axis: str) -> float:
            levels = splits[axis].values()
            return float(
                sum(len(at) * (logs[at].mean() - logs.mean()) ** 2 for at in levels) / (len(levels) - 1)
            )

        axis = max((axis for axis, levels in splits.items() if len(levels) > 1), key=mean_square)
        for label, places in splits[axis].items():
            pairs = [contrast.pairs[at] for at in places]
            yield from self._simple_effects(
                replace(contrast, pairs=pairs, given=contrast.given | {axis: label})
            )

    def _log_mean(self, point: Point) -> float:
        return self._block_fit.level(point.id) if self._block_fit else math.log(self.means[point.id])

    def _interacts(self, pairs: Sequence[tuple[Point, Point]], spread: float) -> bool:
        """The F-test for equal log ratios in all pairs, from the two-way ANOVA of pairs by rounds."""
        rounds = self._shared_rounds(point.id for pair in pairs for point in pair)
        table = np.array([[[self.values[p.id][at] for at in rounds] for p in pair] for pair in pairs])
        if len(rounds) < 2 or table.min() <= 0:
            return spread > UNTESTED_INTERACTION
        logs = np.log(table[:, 1]) - np.log(table[:, 0])
        logs -= logs.mean(axis=0)
        df, error_df = len(pairs) - 1, (len(pairs) - 1) * (len(rounds) - 1)
        between = len(rounds) * (logs.mean(axis=1) ** 2).sum() / df
        error = ((logs - logs.mean(axis=1, keepdims=True)) ** 2).sum() / error_df
        return (
            spread > _MIN_INTERACTION
            and between > special.fdtri(df, error_df, 1 - _INTERACTION_ALPHA) * error
        )

    def _shared_rounds(self, ids: Iterable[str]) -> list[int]:
        first, *others = (self.values[id] for id in ids)
        return sorted(set(first).intersection(*others))

    @cached_property
    def _block_fit(self) -> BlockFit | None:
        """The model of a bisection, in which no round holds all cells."""
        return None if not self.is_paired or self._shared_rounds(self.values) else fit_blocks(self.values)

    def _bonferroni_alpha(self, ids: tuple[str, ...]) -> float:
        if not self._planned:
            return self._alpha / self._test_count
        # Half of alpha is split among all tests, and half among the planned ones: those with a baseline.
        is_planned = frozenset(ids) in self._planned
        return self._alpha / 2 * (1 / self._test_count + is_planned / len(self._planned))

    @cached_property
    def _planned(self) -> set[frozenset[str]]:
        pairs = (frozenset((id, baseline.id)) for id, baseline in self.baselines.items())
        return {pair for pair in pairs if all(id in self.values for id in pair)}

    @cached_property
    def _test_count(self) -> int:
        # Every pair counts, shown or not, since the best cell is chosen after seeing the data.
        return max(1, math.comb(len(self.points), 2) + sum(len(each.pairs) > 1 for each in self.contrasts))

    @cached_property
    def _alpha(self) -> float:
        """Alpha spending: the interim looks split theirs evenly, and the last repeat has its own."""
        repeats = self.design.repeats
        is_interim = self.design.precision and max(map(len, self.values.values())) < repeats
        alpha = _INTERIM_ALPHA / max(1, repeats - MIN_REPEATS) if is_interim else _FINAL_ALPHA
        return self.alpha_share * alpha

    @cached_property
    def _pooled_variance(self) -> tuple[float, int] | None:
        """Give the variance of a log ratio and its degrees of freedom, from the two-way ANOVA of cells by rounds."""
        series, rounds = list(self.values.values()), self._shared_rounds(self.values)
        table = np.array([[each[at] for at in rounds] for each in series])
        if len(series) < 3 or len(rounds) < 2 or table.min() <= 0:
            return None
        logs, k, df = np.log(table), len(series), len(rounds) - 1
        variances = (logs - logs.mean(axis=0)).var(axis=1, ddof=1)
        # For the test, each round's effect is a median: a mean would spread one noisy cell's noise to all.
        robust = (logs - np.median(logs - logs.mean(axis=1, keepdims=True), axis=0)).var(axis=1, ddof=1)
        if robust.min() <= 0:
            return None
        bartlett = df * (k * math.log(robust.mean()) - float(np.log(robust).sum()))
        if special.chdtrc(k - 1, max(0, bartlett) / (1 + (k + 1) / (3 * k * df))) < _BARTLETT_ALPHA:
            return None
        return 2 * float(variances.sum()) / (k - 1), (k - 1) * df


_F = TypeVar("_F", bound=Family)


def families(group: Sequence[Point], runs: Mapping[str, Runs], design: Design, share: float) -> list[Family]:
    """Set up the families of a group's cells that passed. They split `share` of the experiment's alpha evenly."""
    passed = {point.id: runs[point.id] for point in group if all_passed(runs[point.id])}
    found = families_by_metric(Family, group, passed, design)
    for family in found:
        family.alpha_share = share / len(found)
    return found


def families_by_metric(
    kind: type[_F], group: Sequence[Point], runs: Mapping[str, Runs], design: Design
) -> list[_F]:
    """Set up a family for each metric of a group. A cell that `runs` lacks is in none."""
    found: dict[str, _F] = {}
    baselines = design.baselines(group)
    for point in group:
        for name, rounds in bench_figures(runs.get(point.id, {})).items():
            if name not in found:
                first = next(iter(rounds.values()))
                found[name] = kind(name, first.unit, first.better, design, [], {}, baselines)
            found[name].points.append(point)
            found[name].values[point.id] = {at: metric.value for at, metric in rounds.items()}
    return list(found.values())


def geometric_mean(values: Sequence[float]) -> float:
    """Average figures so as to agree with their ratios. If one is not positive, take the arithmetic mean."""
    if len(values) == 1 or min(values) <= 0:
        return sum(value / len(values) for value in values)
    return math.exp(math.fsum(map(math.log, values)) / len(values))


def _round_means(rows: Sequence[Sequence[float]]) -> list[float]:
    return [geometric_mean(column) for column in zip(*rows, strict=True)]


def mean_interval(values: Sequence[float]) -> Comparison | None:
    """Give the 95% Student's t interval of one cell's geometric mean, with no Bonferroni correction."""
    if len(values) < 2 or min(values) <= 0 or max(values) > 1e200:
        return None
    return compare([1.0] * len(values), values)
