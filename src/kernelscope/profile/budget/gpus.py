"""The time budget of each GPU, and how much each dispatch adds to the steady state."""

from dataclasses import dataclass, field
from typing import get_args

import msgspec
import numpy as np

from kernelscope.profile.arrays import Array, first_rows, integers, row_codes, text_codes
from kernelscope.profile.budget.idle import find_gaps
from kernelscope.profile.budget.intervals import covered_twice, union
from kernelscope.profile.budget.places import Places
from kernelscope.profile.budget.results import Budget, Copies, IdleCause, IdleKind, Steps, TimeBudget
from kernelscope.profile.budget.steps import find_steps
from kernelscope.profile.budget.work import COMPUTE, COPY, Work, collective_kernels, work_of_gpus
from kernelscope.profile.busy import added_time
from kernelscope.profile.capture import Capture, durations
from kernelscope.profile.nesting import Moments, middles

MAX_LISTED_STEPS = 1000


@dataclass(frozen=True)
class Run:
    """The budgets, and what advice needs of the steady state, which without steps is the whole capture."""

    # For each dispatch, the time that the steady state would lose without it. A collective's is in the budget.
    exposed: Array
    budgets: list[TimeBudget] = field(default_factory=list)
    # The waits with no known cause before kernels outside graphs.
    unexplained: list[Array] = field(default_factory=list)


def has_clock(capture: Capture) -> bool:
    """Tell a trace from a run with counters, whose times are put together from its replays."""
    table = capture.dispatches
    return not capture.counters.replay and table["duration_ns"].null_count == len(table)


def study_run(capture: Capture) -> Run:
    """Work out the budgets."""
    table = capture.dispatches
    if not has_clock(capture) or table["start_ns"].null_count == len(table):
        return Run(np.where(collective_kernels(table), 0, np.nan_to_num(durations(table))))
    run, added = Run(np.zeros(len(table))), added_time(table)
    timelines = [_Timeline(capture, work) for work in work_of_gpus(capture)]
    places = _find_places(capture, timelines)
    for timeline in timelines:
        work, steps = timeline.work, None
        window = whole = (int(work.start[0]), int(work.end.max()))
        if found := find_steps(capture, work):
            warm_up, times = found.warm_up_count, np.diff(found.bounds)
            window = (int(found.bounds[warm_up]), int(found.bounds[-1]))
            steps = Steps(
                found_by=found.found_by,
                count=len(times),
                warm_up_count=warm_up,
                median_ns=round(np.median(times[warm_up:])),
                durations_ns=times[:MAX_LISTED_STEPS].tolist(),
                steady=timeline.budget(*window, places),
            )
        parts = msgspec.structs.asdict(timeline.budget(*whole, places))
        run.budgets.append(TimeBudget(device=work.device, steps=steps, **parts))
        compute = work.kind == COMPUTE
        run.exposed[work.row[compute]] = _alone(
            work.end[compute] - added[work.row[compute]], work.end[compute], window
        )
        run.unexplained.append(timeline.unexplained(*window))
    return run


def _alone(start: Array, end: Array, window: tuple[int, int]) -> Array:
    """Give the part of each interval that lies in the window and beside no other."""
    start, end = start.clip(*window), end.clip(*window)
    order = np.argsort(start, kind="stable")
    alone: Array = end - start - covered_twice(start[order], end[order]).overlap(start, end)
    return alone


class _Timeline:
    """One GPU's work and gaps, from which the budget of any stretch follows."""

    def __init__(self, capture: Capture, work: Work) -> None:
        self.capture, self.work, self.gaps = capture, work, find_gaps(capture, work)
        self.copies = np.flatnonzero(work.kind == COPY)
        self._compute, self._kernels, self._busy = (
            union(work.start[work.kind <= kind], work.end[work.kind <= kind]) for kind in range(COPY + 1)
        )
        # Where the moments of each blame, and then of the copies, begin among those of the Places.
        self.offsets: list[int] = []

    def budget(self, start: int, end: int, places: Places) -> Budget:
        compute, kernels, busy = (
            one.within(start, end) for one in (self._compute, self._kernels, self._busy)
        )
        return Budget(
            span_ns=end - start,
            compute_ns=compute,
            communication_ns=kernels - compute,
            copy_ns=None if self.capture.copies is None else busy - kernels,
            idle_ns=end - start - busy,
            idle_causes=self._idle_causes(start, end, places),
            copies=self._copies(start, end, places),
        )

    def unexplained(self, start: int, end: int) -> Array:
        gaps, work = self.gaps, self.work
        time: Array = next(blame.time for blame in gaps.blames if blame.cause == "unknown")
        chosen = np.flatnonzero(self._inside(start, end) & (work.kind[gaps.next] != COPY))
        return time[chosen[integers(self.capture.dispatches["graph_node"])[work.row[gaps.next[chosen]]] <= 0]]

    def _inside(self, start: int, end: int) -> Array:
        inside: Array = (self.gaps.start >= start) & (self.gaps.end <= end)
        return inside

    def _idle_causes(self, start: int, end: int, places: Places) -> list[IdleCause]:
        inside, causes = self._inside(start, end), []
        for cause in get_args(IdleKind):
            chosen, times = [], []
            for blame, offset in zip(self.gaps.blames, self.offsets, strict=False):
                if blame.cause == cause:
                    own = np.flatnonzero(inside[blame.time > 0])
                    chosen.append(offset + own)
                    times.append(blame.time[blame.time > 0][own])
            if count := sum(map(len, times)):
                time = np.concatenate(times)
                found = places.costliest(np.concatenate(chosen), time)
                causes.append(IdleCause(cause=cause, total_ns=int(time.sum()), count=count, places=found))
        return sorted(causes, key=lambda cause: -cause.total_ns)

    def _copies(self, start: int, end: int, places: Places) -> list[Copies] | None:
        if (table := self.capture.copies) is None:
            return None
        work, rows = self.work, self.work.row[self.copies]
        begun, ended = work.start[self.copies], work.end[self.copies]
        (kinds, names), pageable, sizes = (
            text_codes(table["kind"]),
            integers(table["pageable"]),
            integers(table["bytes"]),
        )
        inside = np.flatnonzero((begun >= start) & (begun < end))
        codes, found = row_codes(kinds[rows[inside]], pageable[rows[inside]]), []
        for code, first in enumerate(rows[inside[first_rows(codes)]]):
            own = inside[codes == code]
            times, covered = ended[own] - begun[own], union(begun[own], ended[own].clip(max=end))
            hidden = self._kernels.overlap(covered.start, covered.end)
            found.append(
                Copies(
                    kind=names[kinds[first]] or None,
                    pageable=None if pageable[first] < 0 else bool(pageable[first]),
                    count=len(own),
                    bytes=None if (sizes[rows[own]] < 0).any() else int(sizes[rows[own]].sum()),
                    total_ns=int(times.sum()),
                    exposed_ns=int((covered.end - covered.start - hidden).sum()),
                    places=places.costliest(self.offsets[-1] + own, times),
                )
            )
        return sorted(found, key=lambda copies: -copies.exposed_ns)


def _find_places(capture: Capture, timelines: list[_Timeline]) -> Places:
    """Look all moments up at once, since each look-up sorts the host's events."""
    parts, count = [np.empty((4, 0), np.int64)], 0
    for timeline in timelines:
        calls = timeline.work.call[timeline.copies]
        asked = [(blame.call, blame.moments, blame.time > 0) for blame in timeline.gaps.blames]
        for rows, at, chosen in [
            *asked,
            (calls, middles(capture.api_calls, calls), np.ones(len(calls), bool)),
        ]:
            parts.append(np.array([column[chosen] for column in (rows, at.process, at.thread, at.time)]))
            timeline.offsets.append(count)
            count += parts[-1].shape[1]
    rows, *moments = np.concatenate(parts, axis=1)
    return Places(capture, rows, Moments(*moments))
