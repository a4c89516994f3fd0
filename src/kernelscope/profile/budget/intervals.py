"""Sets of time."""

from dataclasses import dataclass

import numpy as np

from kernelscope.profile.arrays import Array


@dataclass(frozen=True)
class Intervals:
    """Disjoint intervals, in order."""

    start: Array
    end: Array

    def overlap(self, start: Array, end: Array) -> Array:
        """Count the nanoseconds of each given interval that lie within these."""
        if not len(self.start):
            return np.zeros(len(start), np.int64)
        totals = np.cumsum(self.end - self.start)

        def before(time: Array) -> Array:
            time = np.maximum(time, self.start[0])
            last = np.searchsorted(self.start, time, "right") - 1
            covered: Array = totals[last] - (self.end[last] - time).clip(0)
            return covered

        result: Array = (before(end) - before(start)).clip(0)
        return result

    def within(self, start: int, end: int) -> int:
        """Count the nanoseconds of one interval that lie within these."""
        return int(self.overlap(np.array([start]), np.array([end]))[0])

    def joined(self, start: Array, end: Array) -> "Intervals":
        """Add more intervals."""
        return union(np.concatenate((self.start, start)), np.concatenate((self.end, end)))


NOTHING = Intervals(np.empty(0, np.int64), np.empty(0, np.int64))


def union(start: Array, end: Array) -> Intervals:
    """Merge intervals that overlap or touch."""
    if not len(start):
        return NOTHING
    order = np.argsort(start, kind="stable")
    start, reached = start[order], np.maximum.accumulate(end[order])
    breaks = start[1:] > reached[:-1]
    return Intervals(start[np.append(True, breaks)], reached[np.append(breaks, True)])


def covered_twice(start: Array, end: Array) -> Intervals:
    """Give the time in which two or more of the intervals, which are in order of their starts, are open."""
    shared_until = np.minimum(end[1:], np.maximum.accumulate(end)[:-1])
    shared = shared_until > start[1:]
    return union(start[1:][shared], shared_until[shared])
