"""The values of single dispatches that a page plots."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from kernelscope.profile.arrays import Array, first_rows, integers, row_codes
from kernelscope.profile.study import Study
from kernelscope.profile.timeline import Track, first_start, has_starts, placed_dispatches, tracks

# A page holds every dispatch's times, and at most about this many other values.
MAX_VALUES = 3_000_000
MAX_DISPATCHES = 3_000_000
MAX_EVENTS_OF_A_KIND = 100_000


@dataclass(frozen=True)
class Series:
    """Columns over the dispatches by start, and metrics for the rows in `sample` of them."""

    columns: dict[str, Array]
    # The GPU and the stream of each.
    lanes: list[tuple[int | None, int | None]]
    has_clock: bool
    sample: Array
    metrics: dict[str, Array]
    # On the same clock. Of too many events, a track keeps the longest, and `thinned` names its kind.
    tracks: list[Track]
    thinned: list[str]


def gather_series(study: Study) -> Series:
    """Collect what to plot. Where that is too much, large groups are thinned and small ones stay whole."""
    table = study.capture.dispatches
    rows, starts, times = placed_dispatches(study, study.rows[_thin(study, study.rows, MAX_DISPATCHES)])
    origin = first_start(study)
    order = np.lexsort((rows, starts))
    rows = rows[order]
    devices, streams = (integers(table[name])[rows] for name in ("device", "stream"))
    lane = row_codes(devices, streams)
    lanes = [
        (None if devices[row] < 0 else int(devices[row]), None if streams[row] < 0 else int(streams[row]))
        for row in first_rows(lane)
    ]
    columns = {
        "id": integers(table["id"])[rows],
        "start": starts[order] - origin,
        "duration": times[order],
        "rank": study.ranks[rows],
        "group": study.groups[rows],
        "lane": lane,
    }
    names = [name for name in study.metrics if name != "duration"]
    sample = _thin(study, rows, MAX_VALUES // max(len(names), 20))
    metrics = {name: study.evaluator.values(name, rows[sample]).value for name in names}
    whole = [replace(one, start=one.start - origin, end=one.end - origin) for one in tracks(study)]
    counts: Counter[str] = Counter()
    for one in whole:
        counts[one.kind] += len(one.start)
    kept = [_longest(one, MAX_EVENTS_OF_A_KIND / counts[one.kind]) for one in whole]
    thinned = [kind for kind, count in counts.items() if count > MAX_EVENTS_OF_A_KIND]
    return Series(columns, lanes, has_starts(study), sample, metrics, kept, thinned)


def _longest(track: Track, share: float) -> Track:
    if share >= 1:
        return track
    count = int(share * len(track.start))
    return track.only(np.sort(np.argpartition(track.start - track.end, count)[: count + 1]))


def _thin(study: Study, rows: Array, limit: int) -> Array:
    """Choose at random, since a fixed stride could alias with a periodic pattern."""
    if len(rows) <= limit:
        return np.arange(len(rows))
    group = row_codes(study.ranks[rows], study.groups[rows])
    sizes, cap = np.bincount(group), limit
    while cap > 1 and np.minimum(sizes, cap).sum() > limit:
        cap = cap * 4 // 5
    return np.flatnonzero(np.random.default_rng(0).random(len(rows)) * sizes[group] < cap)
