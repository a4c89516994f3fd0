"""Groups one kernel's launches by recursive binary splitting, for as long as a split is significant."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import get_args

import numpy as np

from kernelscope.profile.arrays import Array
from kernelscope.profile.groups.factors import Cause, Factor, LaunchFacts, drift, first_launch, period
from kernelscope.profile.groups.signals import Signal
from kernelscope.profile.groups.valley import find_far_gap, find_valley

MAX_GROUPS = 8

# Launches of another shape do other work, so a few of them are evidence enough.
_SHAPE_CAUSES = ("gemm_shape", "message_size", "input_shapes", "grid")
# Two or three stray launches can always be read as a period.
_MIN_REPEATS = 4
# Any run has a few delayed launches. They are a group only with one of these shares of the launches or the time.
_MIN_SLOW_LAUNCHES, _MIN_SLOW_TIME = 0.03, 0.1
# The R squared that a factor needs; that which lets a shape skip the significance test; and a tie between two.
_MIN_R2, _SHAPE_R2, _R2_TIE = 0.4, 0.95, 0.02
# The log-likelihood ratio that a split needs, beyond a Bonferroni penalty of about ln 2 for each level.
_MIN_LOG_LR, _LEVEL_PENALTY = 6, 0.7


@dataclass(frozen=True)
class Trait:
    """What sets one side of a split apart. `causes` lists all that fit, the likeliest first."""

    metric: str
    causes: tuple[Cause, ...]
    phrases: tuple[str, ...]


@dataclass(frozen=True)
class Part:
    """Some of a kernel's launches, by their numbers from 0, and the splits that led to them."""

    launches: Array
    traits: tuple[Trait, ...] = ()


def split_kernel(rows: Array, signals: Sequence[Signal], facts: LaunchFacts) -> list[Part]:
    """Group a kernel's launches, given as rows in their order. The largest group comes first."""
    waiting, done = deque([Part(np.arange(len(rows)))]), list[Part]()
    while waiting:
        part = waiting.popleft()
        room = len(waiting) + len(done) + 2 <= MAX_GROUPS and len(part.launches) > 1
        if room and (halves := _Search(part, rows[part.launches], facts).split(signals)):
            waiting += halves
        else:
            done.append(part)
    return sorted(done, key=lambda part: (-len(part.launches), part.launches[0]))


class _Search:
    def __init__(self, part: Part, rows: Array, facts: LaunchFacts) -> None:
        self._part, self._rows, self._facts = part, rows, facts

    @cached_property
    def _recorded(self) -> list[Factor]:
        return list(self._facts.recorded(self._rows))

    def split(self, signals: Sequence[Signal]) -> list[Part] | None:
        """Look for a cold start, then for a valley in any signal, then for a factor that accounts for its spread."""
        varying = []
        for signal in signals:
            values = signal.at(self._rows)
            if values is not None and np.ptp(values) >= signal.min_effect:
                varying.append((signal, values))
        first = self._part.launches == 0
        for signal, values in varying if first[0] else ():
            if _is_cold_start(values, signal.threshold(self._rows)):
                return self._halves(signal, first, self._fitting(first))
        for signal, values in varying:
            if halves := self._split_at_valley(signal, values):
                return halves
        for signal, values in varying:
            if halves := self._split_by_factor(signal, values):
                return halves
        return None

    def _factors(self, values: Array) -> list[Factor]:
        launches = self._part.launches
        found = [*self._recorded, first_launch(launches), period(launches, values), drift(launches, values)]
        return sorted(filter(None, found), key=lambda factor: get_args(Cause).index(factor.cause))

    def _split_at_valley(self, signal: Signal, values: Array) -> list[Part] | None:
        ordered, resolution = np.sort(values), signal.resolution(self._rows)
        cut = find_valley(ordered, signal.min_effect, resolution)
        if cut is None and not signal.is_time:
            cut = find_far_gap(ordered, signal.min_effect, resolution)
        if cut is None:
            return None
        high = values > cut
        if high.all() or not high.any():  # The values overflowed.
            return None
        fitting = self._fitting(high)
        if signal.is_time and not fitting and high.mean() < _MIN_SLOW_LAUNCHES:
            times = np.exp(values)
            if times[high].sum() < _MIN_SLOW_TIME * times.sum():
                return None
        return self._halves(signal, high, fitting)

    def _split_by_factor(self, signal: Signal, values: Array) -> list[Part] | None:
        min_effect = signal.threshold(self._rows)
        drifted = any("drift" in trait.causes for trait in self._part.traits)
        found: list[tuple[float, Array, Factor]] = []
        for factor in self._factors(values):
            if not (drifted and factor.cause == "drift") and (best := _best_cut(factor, values, min_effect)):
                found.append((*best, factor))
        if not found:
            return None
        highest = max(r2 for r2, _, _ in found)
        _, high, factor = next(one for one in found if one[0] >= highest - _R2_TIE)
        others = [other for other in self._fitting(high) if other.cause != factor.cause]
        return self._halves(signal, high, [factor, *others])

    def _fitting(self, high: Array) -> list[Factor]:
        """List the factors that predict a split, with those that make the fewest mistakes first."""
        mistakes = [(_misclassified(factor, high), factor) for factor in self._factors(high.astype(float))]
        fitting = [(count, factor) for count, factor in mistakes if count is not None]
        if any(factor.cause == "first_launch" for _, factor in fitting):
            fitting = [one for one in fitting if one[1].cause not in ("drift", "previous_kernel")]
        return [factor for _, factor in sorted(fitting, key=lambda one: one[0])]

    def _halves(self, signal: Signal, high: Array, fitting: Sequence[Factor]) -> list[Part]:
        causes = tuple(factor.cause for factor in fitting)
        halves = []
        for side in (~high, high):
            hedges = ("mostly " if _misclassified(factor, high) else "" for factor in fitting)
            phrases = tuple(hedge + f.describe(side) for hedge, f in zip(hedges, fitting, strict=True))
            traits = (*self._part.traits, Trait(signal.metric, causes, phrases))
            halves.append(Part(self._part.launches[side], traits))
        return halves


def _misclassified(factor: Factor, high: Array) -> int | None:
    """Count the launches that a factor puts on the wrong side. None if it fits badly, or by chance."""
    counts, highs = np.bincount(factor.levels), np.bincount(factor.levels, high)
    mistakes = int(np.minimum(highs, counts - highs).sum())
    fewer = min(int(high.sum()), int((~high).sum()))
    if mistakes > fewer // 5 or (factor.cause == "period" and fewer < _MIN_REPEATS):
        return None
    if factor.cause == "first_launch" or (factor.cause in _SHAPE_CAUSES and not mistakes):
        return mistakes
    # The log of the number of splits of this size, against that of the splits that the factor could fit.
    levels = np.count_nonzero(counts)
    assignments = min(levels * _LEVEL_PENALTY, fewer * math.log(levels))
    possible = math.log(len(high)) if factor.cause == "drift" else assignments
    surprise = _log_choose(len(high), fewer) - _log_choose(len(high), mistakes)
    return mistakes if surprise - possible >= (3 if factor.cause == "period" else 1.5) else None


def _log_choose(total: int, chosen: int) -> float:
    return math.lgamma(total + 1) - math.lgamma(chosen + 1) - math.lgamma(total - chosen + 1)


def _is_cold_start(values: Array, min_effect: float) -> bool:
    """Tell whether the first launch lies far beyond all others."""
    rest = values[1:]
    distance = max(values[0] - rest.max(), rest.min() - values[0])
    return len(rest) >= 2 and distance >= max(min_effect, np.ptp(rest) * (0.75 + 200 / len(rest) ** 2))


def _best_cut(factor: Factor, values: Array, min_effect: float) -> tuple[float, Array] | None:
    """Split a factor's levels into low and high, as a regression tree does. Give the split's R squared."""
    size = len(values)
    counts, sums = np.bincount(factor.levels), np.bincount(factor.levels, values - values.mean())
    used = np.flatnonzero(counts)
    if len(used) < 2:
        return None
    used = used[np.argsort(sums[used] / counts[used])]
    below, deficit = np.cumsum(counts[used])[:-1], np.cumsum(sums[used])[:-1]
    differences = -deficit * size / (below * (size - below))
    cut = int((differences * -deficit).argmax())
    variance = size * values.var()
    r2 = min(float(differences[cut] * -deficit[cut] / variance), 1 - 1e-9)
    if differences[cut] < min_effect or r2 < _MIN_R2:
        return None
    # A likelihood-ratio test of two means against one.
    log_lr = -(size - 2) / 2 * math.log(1 - r2)
    penalty = _LEVEL_PENALTY * len(used) + (math.log(size) if factor.cause in ("period", "drift") else 0)
    # One stray value explains much variance too, so each side needs several launches.
    fewer = min(below[cut], size - below[cut])
    least = 2 * _MIN_REPEATS if factor.cause in ("period", "drift") else 3
    significant = log_lr >= _MIN_LOG_LR + penalty and fewer >= least and 2 * len(used) <= size
    if not significant and factor.cause in _SHAPE_CAUSES:
        explained = (sums[used] ** 2 / counts[used]).sum() / variance
        significant = explained > _SHAPE_R2 and differences[cut] >= 3 * min_effect
    if not significant:
        return None
    high = np.isin(factor.levels, used[cut + 1 :])
    apart = np.median(values[high]) - np.median(values[~high])
    return (r2, high) if apart >= max(min_effect, differences[cut] / 2) else None
