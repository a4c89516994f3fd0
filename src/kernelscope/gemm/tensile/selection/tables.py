"""The tables of tuned sizes, and the ways that the libraries search them."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from operator import itemgetter

import numpy as np

from kernelscope.gemm.tensile.selection.cpp_sort import sorted_as_in_cpp
from kernelscope.gemm.tensile.selection.schema import TableRow

Key = tuple[int, ...]
# Tells whether the solution of that index takes the problem.
Accepts = Callable[[int], bool]
# A row, and its distance from the problem.
Match = tuple[TableRow, float] | None

# Each gives the distances of all rows from a key.
Metric = Callable[[np.ndarray, Key], np.ndarray]


def _euclidean(rows: np.ndarray, key: Key) -> np.ndarray:
    return np.asarray(((rows - key) ** 2).sum(axis=1))


def manhattan(rows: np.ndarray, key: Key) -> np.ndarray:
    """Add up the differences."""
    return np.asarray(abs(rows - key).sum(axis=1))


def ratio(rows: np.ndarray, key: Key) -> np.ndarray:
    """Add up the logarithms of the ratios."""
    return np.asarray(1 + abs(np.log(key / rows)).sum(axis=1))


class Table:
    """Rows in the order that the libraries give them on loading: by key, then the faster first."""

    def __init__(self, rows: Sequence[TableRow]) -> None:
        places = [(row.key, -row.speed) for row in rows]
        ranks = {place: rank for rank, place in enumerate(sorted(dict.fromkeys(places)))}
        ranked = [ranks[place] for place in places]
        has_twins = len(ranks) < len(rows)
        order = sorted_as_in_cpp(ranked) if has_twins else sorted(range(len(rows)), key=ranked.__getitem__)
        self.rows = [rows[at] for at in order]
        self.keys = [row.key for row in self.rows]

    @cached_property
    def _arrays(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.keys, float), np.array([row.index for row in self.rows])

    def equal(self, key: Key, accepts: Accepts) -> Match:
        """Take the first row of exactly this size."""
        at = bisect_left(self.keys, key)
        found = at < len(self.keys) and self.keys[at] == key and accepts(self.rows[at].index)
        return (self.rows[at], 0) if found else None

    def within(self, key: Key, accepts: Accepts) -> Match:
        """Take the first row whose ranges hold the size. A row has each least and most, or -1 for no bound."""
        for row in self.rows:
            ranges = zip(row.key[::2], key[::2], row.key[1::2], strict=False)
            if all(least <= size and (size <= most or most == -1) for least, size, most in ranges):
                return (row, 0) if accepts(row.index) else None
        return None

    def nearest(self, key: Key, accepts: Accepts, metric: Metric = _euclidean) -> Match:
        """Take the usable row at the least distance. Of equals, the faster, then the first met."""
        keys, solutions = self._arrays
        with np.errstate(all="ignore"):  # a size of 0 is at no finite ratio
            distances = np.nan_to_num(metric(keys, key), nan=np.inf, posinf=np.inf)
        start = bisect_left(self.keys, key)
        while (least := distances.min()) < np.inf:
            # The search goes up from the key's own place, then down.
            tied = sorted(
                (distances == least).nonzero()[0].tolist(), key=lambda at: (at < start, abs(at - start))
            )
            best = None
            for row in (self.rows[at] for at in tied):
                # With a match in hand, it stops short of rows whose m alone is that far off.
                off = abs(row.key[0] - key[0])
                bound = off**2 if metric is _euclidean else off if metric is manhattan else -1
                unreached = row.key != key and bound >= least
                if (best is None or (row.speed > best.speed and not unreached)) and accepts(row.index):
                    best = row
            if best:
                return best, float(least)
            distances[np.isin(solutions, solutions[tied])] = np.inf
        return None

    def rocblas_grid(self, key: Key, accepts: Accepts) -> Match:
        """Round m and n up to the grid, and there take the row of the nearest k, relative to its size."""

        def distance(row: TableRow) -> float:
            return abs(row.key[2] - key[2]) / ((row.key[2] + 8 * key[2]) or 1)

        for cell in self._cells(key, 2):
            for row in sorted((self.rows[at] for at in cell), key=distance):
                if accepts(row.index):
                    return row, abs(row.key[2] - key[2])
        return self._backwards(key, cell.start, accepts)

    def hipblaslt_grid(self, key: Key, accepts: Accepts) -> Match:
        """Round m, n and the batch up to the grid, and there take the row of the nearest k."""
        match, start = None, 0
        for cell in self._cells(key, 3):
            start = cell.start
            for row in sorted(
                (self.rows[at] for at in reversed(cell)), key=lambda row: abs(row.key[-1] - key[-1])
            ):
                if accepts(row.index):
                    match = row, abs(row.key[-1] - key[-1])
                    break
            if len(key) > 3 and key[2] != 1:
                # A grid with no batched row here is searched again, with the batch folded into m or n.
                m, n, batch, k = key
                folded = (m * batch, n, 1, k) if m > n else (m, n * batch, 1, k)
                if (match[0] if match else self.rows[0]).key[2] == 1 or not match:
                    return self.hipblaslt_grid(folded, accepts)
            if match:
                return match
        return self._backwards(key, start, accepts)

    def kd_tree(self, key: Key, accepts: Accepts) -> Match:
        """Take the nearest m and n that are no smaller, then the nearest k. Else search as a plain grid."""
        if len(key) == 3 or key[2] == 1:
            points = self._arrays[0][:, :2]
            covers = (points >= key[:2]) | (points.max(axis=0) < key[:2])
            usable = covers.all(axis=1) if covers.all(axis=1).any() else covers[:, 0]
            point = self.keys[int(np.where(usable, _euclidean(points, key[:2]), np.inf).argmin())][:2]
            cell = self.rows[bisect_left(self.keys, point) : bisect_left(self.keys, (point[0], point[1] + 1))]
            row = min(cell, key=lambda row: (row.key[2:-1], abs(row.key[-1] - key[-1])))
            if accepts(row.index):
                return row, abs(row.key[-1] - key[-1])
        return self.hipblaslt_grid(key, accepts)

    def _cells(self, key: Key, depth: int) -> Iterator[range]:
        """Yield the rows whose first sizes are the key's rounded up, then those of each later m and n."""
        start = 0
        while start < len(self.keys):
            low, high = start, len(self.keys)
            for axis in range(depth):
                size = itemgetter(axis)
                low = bisect_left(self.keys, min(key[axis], self.keys[high - 1][axis]), low, high, key=size)
                high = bisect_right(self.keys, self.keys[low][axis], low, high, key=size)
                start = high if axis == 1 else start
            yield range(low, high)

    def _backwards(self, key: Key, start: int, accepts: Accepts) -> Match:
        row = next((row for row in reversed(self.rows[:start]) if accepts(row.index)), None)
        return (row, abs(row.key[-1] - key[-1])) if row else None
