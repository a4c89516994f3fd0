"""Why a GPU was idle: each gap in its work is divided among causes, by what the host did meanwhile."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from kernelscope.profile import events
from kernelscope.profile.arrays import Array, integers, matching, pick
from kernelscope.profile.budget.intervals import NOTHING, union
from kernelscope.profile.budget.results import IdleKind
from kernelscope.profile.budget.work import COPY, Work
from kernelscope.profile.capture import Capture
from kernelscope.profile.nesting import NO_TIME, Moments, launch_calls, middles, spans

IDLE_CAUSES: dict[IdleKind, str] = {
    "launches": "the host fell behind",
    "host": "the host paused for long",
    "synchronization": "a synchronising call drained the queue",
    "data": "it waited for data",
    "communication": "it waited for another rank",
    "copies": "the host staged a copy",
    "queued": "the next work was already queued",
    "graphs": "graphs ran, traced without their kernels",
    "profiler": "the profiler's own work",
    "unknown": "no launch call was recorded",
}

# Calls that return only when the GPU has finished what was queued.
_BLOCKING = r"Synchronize|Memcpy(?!.*Async)|^(cuda|hip|cuMem)Free(_v2)?$"
_LOADING = r"DataLoader|(?i:^data[ _]?load)"
_MEETING = r"^gloo:|^(c10d::|nccl:)(monitored_)?barrier"
# A wait this long, or this far beyond the usual one, is the program's other work and not the cost of launching.
_HOST_WORK_NS = 10_000_000
_UNUSUAL_NS, _UNUSUAL_FACTOR = 1_000_000, 20


@dataclass(frozen=True)
class Blame:
    """One cause's nanoseconds of some `gaps`. Where a place is responsible, each has its API call and moment."""

    cause: IdleKind
    gaps: Array
    time: Array
    asked: tuple[Array, Moments] | None


@dataclass(frozen=True)
class Gaps:
    """A GPU's idle stretches. `next` is the row of its work that ends each."""

    start: Array
    end: Array
    next: Array
    blames: list[Blame]


def find_gaps(capture: Capture, work: Work) -> Gaps:
    """Find the gaps, and divide each wholly among its causes."""
    reached = np.maximum.accumulate(work.end)
    following = np.flatnonzero(work.start[1:] > reached[:-1]) + 1
    start, end = reached[following - 1], work.start[following]
    return Gaps(start, end, following, list(_blames(capture, work, following, start, end)))


def _blames(capture: Capture, work: Work, following: Array, start: Array, end: Array) -> Iterator[Blame]:
    calls = events.API_CALLS.empty_table() if capture.api_calls is None else capture.api_calls
    call_start, call_end = spans(calls)
    call, left = work.call[following], end - start

    def blame(
        cause: IdleKind, most: Array, ask: Callable[[Array], tuple[Array, Moments]] | None = None
    ) -> Blame:
        gaps = np.flatnonzero((most > 0) & (left > 0))
        time = np.minimum(most[gaps], left[gaps])
        left[gaps] -= time
        return Blame(cause, gaps, time, ask(gaps) if ask else None)

    def in_calls(rows: Array, gaps: Array) -> tuple[Array, Moments]:
        return rows[gaps], middles(calls, rows[gaps])

    def in_latest(table: pa.Table, gaps: Array) -> tuple[Array, Moments]:
        order = np.argsort(begun := spans(table)[0], kind="stable")
        latest = pick(order, np.searchsorted(begun[order], end[gaps]) - 1)
        return np.full(len(gaps), -1), middles(table, latest)

    def in_the_middle(gaps: Array) -> tuple[Array, Moments]:
        rows, time = call[gaps], start[gaps] + (end[gaps] - start[gaps]) // 2
        return np.where(call_start[rows] < time, rows, -1), replace(middles(calls, rows), time=time)

    if (graphs := capture.whole_graphs) is not None:
        own = graphs.filter(integers(graphs["device"]) == work.device)
        yield blame("graphs", union(*spans(own)).overlap(start, end))
    if (traced := pick(call_end != NO_TIME, call, False)).any():
        # The kernels of one graph launch share its call, which may return after they start.
        queued = np.ones(len(work.call), bool)
        queued[np.unique(work.call, return_index=True)[1]] = False
        yield blame("queued", left * (traced & (queued[following] | (call_end[call] <= start))))

    processes, threads = (
        np.unique(integers(calls[name])[work.call[work.call >= 0]]) for name in ("process", "thread")
    )
    taken = NOTHING
    for cause, table in _host_activities(capture):
        if len(processes) and cause != "profiler":
            table = table.filter(np.isin(integers(table["process"]), processes))
        before, taken = taken, taken.joined(*spans(table))
        most = taken.overlap(start, end) - before.overlap(start, end)
        yield blame(cause, most, None if cause == "profiler" else partial(in_latest, table))

    yield blame("unknown", left * ~traced)
    if not left.any():
        return
    blocking = _blocking_calls(capture, calls)
    staged = (work.kind[following] == COPY) & (blocking | _pageable_calls(capture, calls))[call]
    yield blame("copies", staged * (end - np.maximum(start, call_start[call])), partial(in_calls, call))
    blocking &= np.isin(integers(calls["thread"]), threads) & np.isin(integers(calls["process"]), processes)
    lead, culprit = _lost_lead(np.flatnonzero(blocking), call_start, call_end, end, left)
    yield blame("synchronization", lead, partial(in_calls, culprit))
    usual = np.median(left[left > 0]) if left.any() else 0
    long = left > min(_HOST_WORK_NS, max(_UNUSUAL_NS, _UNUSUAL_FACTOR * usual))
    yield blame("host", left * long, in_the_middle)
    yield blame("launches", left, partial(in_calls, call))


def _host_activities(capture: Capture) -> Iterator[tuple[IdleKind, pa.Table]]:
    if capture.overhead is not None:
        yield "profiler", capture.overhead
    patterns: dict[IdleKind, str] = {"data": _LOADING, "communication": _MEETING}
    for cause, pattern in patterns.items():
        for table in (capture.ranges, capture.operators):
            if table is not None and (chosen := matching(table["name"], pattern)).any():
                yield cause, table.filter(chosen)


def _pageable_calls(capture: Capture, calls: pa.Table, kind: str = "") -> Array:
    marked = np.zeros(len(calls), bool)
    if (copies := capture.copies) is not None:
        rows = launch_calls(copies, calls)[
            (integers(copies["pageable"]) > 0) & matching(copies["kind"], kind)
        ]
        marked[rows[rows >= 0]] = True
    return marked


def _blocking_calls(capture: Capture, calls: pa.Table) -> Array:
    # Even an asynchronous copy to pageable memory returns only when it is done.
    blocking: Array = matching(calls["name"], _BLOCKING) | _pageable_calls(capture, calls, "DtoH")
    return blocking


def _lost_lead(
    rows: Array, call_start: Array, call_end: Array, gap_end: Array, left: Array
) -> tuple[Array, Array]:
    """Give each gap the part that the last blocking calls before it caused, and the longest of those calls.

    Without a call that waited for 1 ms, the host would have been 1 ms ahead. So it answers for that much
    of the idle time after it, and no more: in a program that is short of launches anyway, next to none.
    """
    waited = call_end[rows] - call_start[rows]
    gap = np.searchsorted(gap_end, call_end[rows])
    lead, culprit = np.zeros(len(left) + 1, np.int64), np.full(len(left) + 1, -1)
    np.add.at(lead, gap, waited)
    order = np.argsort(waited, kind="stable")
    culprit[gap[order]] = rows[order]
    latest = np.maximum.accumulate(np.where(culprit[:-1] >= 0, np.arange(len(left)), 0))
    earlier = np.cumsum(left) - left
    return (lead[latest] - (earlier - earlier[latest])).clip(0), culprit[latest]
