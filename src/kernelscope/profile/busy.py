"""The time that dispatches keep a GPU busy. They can overlap, so this is less than their sum."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kernelscope.profile.arrays import integers, row_codes, stable_order


def added_time(dispatches: pa.Table) -> NDArray[np.int64]:
    """Give each dispatch the nanoseconds that no earlier one on its stream already covers.

    A kernel launched with programmatic dependent launch (PDL) starts while its predecessor runs, and waits.
    """
    return _uncovered(dispatches, ("process", "device", "stream"))


def busy_time(dispatches: pa.Table) -> int:
    """Count the nanoseconds in which at least one kernel ran, summed over the GPUs."""
    return int(_uncovered(dispatches, ("device",)).sum())


def _uncovered(dispatches: pa.Table, lane: tuple[str, ...]) -> NDArray[np.int64]:
    start, end, *keys = (integers(dispatches[name], 0) for name in ("start_ns", "end_ns", *lane))
    lanes, order = row_codes(*keys), np.argsort(start, kind="stable")
    order = order[stable_order(lanes[order])]
    added = end - start
    for rows in np.split(order, np.cumsum(np.bincount(lanes))[:-1]):
        reached = np.maximum.accumulate(end[rows[:-1]])
        added[rows[1:]] -= (reached - start[rows[1:]]).clip(0)
    return np.where(dispatches["start_ns"].is_valid(), added.clip(0), 0)
