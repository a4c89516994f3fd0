"""Splits one kernel's launches in two, again and again, while the evidence lasts."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import get_args

import numpy as np

from kernelscope.profile.arrays import Array
from kernelscope.profile.groups.factors import Cause, Factor, Facts, first_launch, period, phase
from kernelscope.profile.groups.signals import Signal
from kernelscope.profile.groups.valley import find_far_gap, find_valley

MAX_GROUPS = 8

# Launches of another shape do other work, so a few of them are evidence enough.
_SHAPES = ("gemm_shape", "grid")
# Two or three stray launches can always be read as a period.
_FEWEST_REPEATS = 4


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


def split_kernel(rows: Array, signals: Sequence[Signal], facts: Facts) -> list[Part]:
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
    def __init__(self, part: Part, rows: Array, facts: Facts) -> None:
        self._part, self._rows, self._facts = part, rows, facts

    @cached_property
    def _recorded(self) -> list[Factor]:
        return list(self._facts.recorded(self._rows))

    def split(self, signals: Sequence[Signal]) -> list[Part] | None:
        """Look for a cold start, then for a valley in any signal, then for a factor that accounts for its spread."""
        varying = []
        for signal in signals:
            values = signal.at(self._rows)
            if values is not None and np.ptp(values) >= signal.material:
                varying.append((signal, values))
        first = self._part.launches == 0
        for signal, values in varying if first[0] else ():
            if _is_cold(values, max(signal.material, 1.5 * signal.tick(self._rows))):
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
        found = [*self._recorded, first_launch(launches), period(launches, values), phase(launches, values)]
        return sorted(filter(None, found), key=lambda factor: get_args(Cause).index(factor.cause))

    def _split_at_valley(self, signal: Signal, values: Array) -> list[Part] | None:
        ordered, tick = np.sort(values), signal.tick(self._rows)
        cut = find_valley(ordered, signal.material, tick)
        if cut is None and not signal.is_time:
            cut = find_far_gap(ordered, signal.material, tick)
        if cut is None:
            return None
        high = values > cut
        if high.all() or not high.any():  # The values overflowed.
            return None
        fitting = self._fitting(high)
        # Any run has a few launches that something held up. They are a group only if they matter.
        if signal.is_time and not fitting and high.mean() < 0.03:
            times = np.exp(values)
            if times[high].sum() < 0.1 * times.sum():
                return None
        return self._halves(signal, high, fitting)

    def _split_by_factor(self, signal: Signal, values: Array) -> list[Part] | None:
        material = max(signal.material, 1.5 * signal.tick(self._rows))
        drifted = any("drift" in trait.causes for trait in self._part.traits)
        found: list[tuple[float, Array, Factor]] = []
        for factor in self._factors(values):
            if not (drifted and factor.cause == "drift") and (best := _best_cut(factor, values, material)):
                found.append((*best, factor))
        if not found:
            return None
        highest = max(share for share, _, _ in found)
        _, high, factor = next(one for one in found if one[0] >= highest - 0.02)
        others = [other for other in self._fitting(high) if other.cause != factor.cause]
        return self._halves(signal, high, [factor, *others])

    def _fitting(self, high: Array) -> list[Factor]:
        """List the factors that predict a split, with those that make the fewest mistakes first."""
        mistakes = [(_mistakes(factor, high), factor) for factor in self._factors(high.astype(float))]
        fitting = [(count, factor) for count, factor in mistakes if count is not None]
        if any(factor.cause == "first_launch" for _, factor in fitting):
            fitting = [one for one in fitting if one[1].cause not in ("drift", "previous_kernel")]
        return [factor for _, factor in sorted(fitting, key=lambda one: one[0])]

    def _halves(self, signal: Signal, high: Array, fitting: Sequence[Factor]) -> list[Part]:
        causes = tuple(factor.cause for factor in fitting)
        halves = []
        for side in (~high, high):
            hedges = ("mostly " if _mistakes(factor, high) else "" for factor in fitting)
            phrases = tuple(hedge + f.describe(side) for hedge, f in zip(hedges, fitting, strict=True))
            traits = (*self._part.traits, Trait(signal.metric, causes, phrases))
            halves.append(Part(self._part.launches[side], traits))
        return halves


def _mistakes(factor: Factor, high: Array) -> int | None:
    """Count the launches that a factor puts on the wrong side. None if it fits badly, or by chance."""
    counts, highs = np.bincount(factor.levels), np.bincount(factor.levels, high)
    mistakes = int(np.minimum(highs, counts - highs).sum())
    fewer = min(int(high.sum()), int((~high).sum()))
    if mistakes > fewer // 5 or (factor.cause == "period" and fewer < _FEWEST_REPEATS):
        return None
    if factor.cause == "first_launch" or (factor.cause in _SHAPES and not mistakes):
        return mistakes
    # The log of the number of splits of this size, against that of the splits that the factor could fit.
    levels = np.count_nonzero(counts)
    possible = math.log(len(high)) if factor.cause == "drift" else min(levels * 0.7, fewer * math.log(levels))
    surprise = _log_choose(len(high), fewer) - _log_choose(len(high), mistakes)
    return mistakes if surprise - possible >= (3 if factor.cause == "period" else 1.5) else None


def _log_choose(total: int, chosen: int) -> float:
    return math.lgamma(total + 1) - math.lgamma(chosen + 1) - math.lgamma(total - chosen + 1)


def _is_cold(values: Array, material: float) -> bool:
    """Tell whether the first launch lies far beyond all others."""
    rest = values[1:]
    distance = max(values[0] - rest.max(), rest.min() - values[0])
    return len(rest) >= 2 and distance >= max(material, np.ptp(rest) * (0.75 + 200 / len(rest) ** 2))


def _best_cut(factor: Factor, values: Array, material: float) -> tuple[float, Array] | None:
    """Part a factor's levels into low and high. Give the share of the variance that this explains."""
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
    share = min(float(differences[cut] * -deficit[cut] / variance), 1 - 1e-9)
    if differences[cut] < material or share < 0.4:
        return None
    # The likelihood ratio of two means over one, against the number of ways to choose them.
    evidence = -(size - 2) / 2 * math.log(1 - share)
    choices = 0.7 * len(used) + (math.log(size) if factor.cause in ("period", "drift") else 0)
    # One stray value explains much variance too, so each side needs several launches.
    fewer = min(below[cut], size - below[cut])
    least = 2 * _FEWEST_REPEATS if factor.cause in ("period", "drift") else 3
    proven = evidence >= 6 + choices and fewer >= least and 2 * len(used) <= size
    if not proven and factor.cause in _SHAPES:
        explained = (sums[used] ** 2 / counts[used]).sum() / variance
        proven = explained > 0.95 and differences[cut] >= 3 * material
    if not proven:
        return None
    high = np.isin(factor.levels, used[cut + 1 :])
    apart = np.median(values[high]) - np.median(values[~high])
    return (share, high) if apart >= max(material, differences[cut] / 2) else None
