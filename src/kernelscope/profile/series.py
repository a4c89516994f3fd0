"""The values of single dispatches that a page plots."""

from dataclasses import dataclass

import numpy as np

from kernelscope.profile.arrays import Array, first_rows, integers, row_codes
from kernelscope.profile.export import timeline
from kernelscope.profile.study import Study

# A page holds every dispatch's times, and at most about this many other values.
MAX_VALUES = 3_000_000
MAX_DISPATCHES = 3_000_000


@dataclass(frozen=True)
class Series:
    """Columns over the dispatches by start, and metrics for the rows in `sample` of them."""

    columns: dict[str, Array]
    lanes: list[str]
    has_clock: bool
    sample: Array
    metrics: dict[str, Array]


def gather_series(study: Study) -> Series:
    """Collect what to plot. Where that is too much, large groups are thinned and small ones stay whole."""
    table = study.capture.dispatches
    rows = study.rows[_thin(study, study.rows, MAX_DISPATCHES)]
    starts, times = timeline(study, rows)
    order = np.lexsort((rows, starts))
    rows = rows[order]
    devices, streams = (integers(table[name])[rows] for name in ("device", "stream"))
    lane = row_codes(devices, streams)
    lanes = [
        ", ".join(
            f"{word} {ids[row]}" for word, ids in (("GPU", devices), ("stream", streams)) if ids[row] >= 0
        )
        for row in (first_rows(lane) if len(rows) else ())
    ]
    columns = {
        "id": integers(table["id"])[rows],
        "start": starts[order],
        "duration": times[order],
        "rank": study.ranks[rows],
        "group": study.groups[rows],
        "lane": lane,
    }
    names = [name for name in study.metrics if name != "duration"]
    sample = _thin(study, rows, MAX_VALUES // max(len(names), 20))
    metrics = {name: study.evaluator.values(name, rows[sample]).value for name in names}
    return Series(columns, lanes, not table["start_ns"].null_count, sample, metrics)


def _thin(study: Study, rows: Array, limit: int) -> Array:
    """Choose at random, since a fixed stride could alias with a periodic pattern."""
    if len(rows) <= limit:
        return np.arange(len(rows))
    group = row_codes(study.ranks[rows], study.groups[rows])
    sizes, cap = np.bincount(group), limit
    while cap > 1 and np.minimum(sizes, cap).sum() > limit:
        cap = cap * 4 // 5
    return np.flatnonzero(np.random.default_rng(0).random(len(rows)) * sizes[group] < cap)
