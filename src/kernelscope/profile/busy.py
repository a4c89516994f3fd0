"""The time that dispatches keep a GPU busy. They can overlap, so this is less than their sum."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def added_time(dispatches: pa.Table) -> NDArray[np.int64]:
    """Give each dispatch the nanoseconds that no earlier one on its stream already covers.

    A kernel launched with programmatic dependent launch (PDL) starts while its predecessor runs, and waits.
    """
    return _uncovered(dispatches, ("process", "device", "stream"))


def busy_time(dispatches: pa.Table) -> int:
    """Count the nanoseconds in which at least one kernel ran, summed over the GPUs."""
    return int(_uncovered(dispatches, ("device",)).sum())


def _uncovered(dispatches: pa.Table, lane: tuple[str, ...]) -> NDArray[np.int64]:
    start, end, reached = _covered(dispatches, lane)
    return np.where(dispatches["start_ns"].is_valid(), np.maximum(end - np.maximum(start, reached), 0), 0)


def _covered(dispatches: pa.Table, lane: tuple[str, ...]) -> tuple[NDArray[np.int64], ...]:
    """Give each dispatch's start and end, and the latest end of those that started before it in its lane."""
    start, end, *keys = (dispatches[name].fill_null(0).to_numpy() for name in ("start_ns", "end_ns", *lane))
    order = np.lexsort((start, *keys))
    changes = np.flatnonzero(np.diff(np.stack(keys)[:, order]).any(axis=0)) + 1
    reached = np.zeros(len(order), np.int64)
    for rows in np.split(order, changes) if len(order) else ():
        reached[rows] = np.concatenate((start[rows[:1]], np.maximum.accumulate(end[rows])[:-1]))
    return start, end, reached
