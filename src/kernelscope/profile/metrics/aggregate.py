"""The one rule of aggregation: pooled is the mean weighted by each dispatch's denominator."""

from dataclasses import dataclass

import msgspec
import numpy as np

from kernelscope.profile.arrays import Array
from kernelscope.profile.metrics.evaluate import Values


class Figure(msgspec.Struct, frozen=True, gc=False):
    """One metric over some dispatches.

    `pooled` is the sum of the numerators over the sum of the denominators, which is `weight`; both are
    null where the capture lacks the denominators. `mean`, `std`, `min` and `max` describe the values of
    the `count` dispatches that have one. An `idle` dispatch has a denominator of 0, and so no value.
    """

    pooled: float | None
    mean: float | None
    std: float | None
    min: float | None
    max: float | None
    count: int
    idle: int
    weight: float | None


@dataclass(frozen=True)
class Moments:
    """What is summed over each run of dispatches. Runs can be merged without going back to the values."""

    count: Array
    idle: Array
    total: Array
    squares: Array  # about the run's own mean
    low: Array
    high: Array
    weighted: Array
    weight: Array

    def merge(self, starts: Array) -> "Moments":
        """Join neighbouring runs."""

        def add(values: Array) -> Array:
            return np.add.reduceat(values, starts)

        count, total = add(self.count), add(self.total)
        merged_mean = np.repeat(total / np.maximum(count, 1), np.diff(starts, append=len(self.count)))
        shift = self.count * (self.total / np.maximum(self.count, 1) - merged_mean) ** 2
        low, high = np.fmin.reduceat(self.low, starts), np.fmax.reduceat(self.high, starts)
        squares = add(self.squares + shift)
        return Moments(count, add(self.idle), total, squares, low, high, add(self.weighted), add(self.weight))

    def figures(self) -> list[Figure | None]:
        """Give each run's figure, or None where nothing was measured."""
        with np.errstate(all="ignore"):
            # Rounding must not put an average outside its extremes.
            pooled = np.clip(self.weighted / self.weight, self.low, self.high)
            mean = np.clip(self.total / self.count, self.low, self.high)
            std = np.where(self.low == self.high, 0, np.sqrt(self.squares / (self.count - 1)))
        std[self.count < 2] = np.nan
        numbers = np.stack([pooled, mean, std, self.low, self.high, self.weight], axis=1)
        rows = np.where(np.isfinite(numbers), numbers, np.array(None)).tolist()
        return [
            Figure(row[0], row[1], row[2], row[3], row[4], count, idle, row[5]) if count or idle else None
            for row, count, idle in zip(rows, self.count.tolist(), self.idle.tolist(), strict=True)
        ]


def moments(values: Values, starts: Array) -> Moments:
    """Sum up the runs of values that begin at `starts`."""
    value, weight = values.value, values.weight
    sizes = np.diff(starts, append=len(value))
    absent = np.isnan(value)
    low, high = np.fmin.reduceat(value, starts), np.fmax.reduceat(value, starts)
    count, idle = sizes, np.zeros(len(starts), np.int64)
    if gaps := absent.any():
        count = sizes - np.add.reduceat(absent, starts, dtype=np.int64)
        value = np.where(absent, 0, value)
        if weight is not None:
            idle = np.add.reduceat(weight == 0, starts, dtype=np.int64)
            weight = np.where(absent, 0, weight)
    with np.errstate(all="ignore"):
        total = np.add.reduceat(value, starts)
        deviation = value - np.repeat(total / np.maximum(count, 1), sizes)
        if gaps:
            deviation[absent] = 0
        squares = np.add.reduceat(deviation * deviation, starts)
        if weight is None:
            unknown = np.full(len(starts), np.nan)
            return Moments(count, idle, total, squares, low, high, unknown, unknown)
        weighted = np.add.reduceat(value * weight, starts)
    return Moments(count, idle, total, squares, low, high, weighted, np.add.reduceat(weight, starts))


def pool_channels(values: Values) -> list[float | None]:
    """Pool a metric over all its dispatches, for each channel."""
    assert values.weight is not None
    weight = np.where(np.isnan(values.value), 0, values.weight)
    totals, weights = np.nansum(values.value * weight, axis=1), weight.sum(axis=1)
    return [total / by if by else None for total, by in zip(totals.tolist(), weights.tolist(), strict=True)]
