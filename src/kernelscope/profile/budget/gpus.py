"""The time budget of each GPU, and how much each dispatch adds to the steady state."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import get_args

import msgspec
import numpy as np

from kernelscope.profile.arrays import Array, first_rows, integers, pick, row_codes, text_codes
from kernelscope.profile.budget.idle import find_gaps
from kernelscope.profile.budget.intervals import Intervals, covered_twice, union
from kernelscope.profile.budget.places import Places
from kernelscope.profile.budget.results import Budget, Copies, IdleCause, IdleKind, Steps, TimeBudget
from kernelscope.profile.budget.steps import find_steps
from kernelscope.profile.budget.work import (
    COMMUNICATION,
    COMPUTE,
    COPY,
    Work,
    collective_kernels,
    work_of_gpus,
)
from kernelscope.profile.capture import Capture, durations
from kernelscope.profile.nesting import Moments, middles

MAX_LISTED_STEPS = 1000
CAUSES: tuple[IdleKind, ...] = get_args(IdleKind)


@dataclass(frozen=True)
class IdleGaps:
    """A GPU's gaps. Each has its largest cause, an index into CAUSES, and that one's place, or -1."""

    start: Array
    end: Array
    cause: Array
    place: Array


@dataclass(frozen=True)
class Run:
    """The budgets, and what advice needs of the steady state, which without steps is the whole capture."""

    # For each dispatch, the time that the steady state would lose without it. A collective's is in the budget.
    exposed: Array
    budgets: list[TimeBudget] = field(default_factory=list)
    # The waits with no known cause before kernels outside graphs.
    unexplained: list[Array] = field(default_factory=list)
    # For each budget: the times at which its steps begin and end, and its gaps.
    step_bounds: list[Array] = field(default_factory=list)
    gaps: list[IdleGaps] = field(default_factory=list)
    places: list[str] = field(default_factory=list)


def has_clock(capture: Capture) -> bool:
    """Tell a trace from a run with counters, whose times are put together from its replays."""
    table = capture.dispatches
    return not capture.counters.replay and table["duration_ns"].null_count == len(table)


def study_run(capture: Capture, added: Array) -> Run:
    """Work out the budgets. `added` is each dispatch's `added_time`."""
    table = capture.dispatches
    if not has_clock(capture) or table["start_ns"].null_count == len(table):
        return Run(np.where(collective_kernels(table), 0, np.nan_to_num(durations(table))))
    timelines = [_Timeline(capture, work) for work in work_of_gpus(capture)]
    places = Places(capture, [one for timeline in timelines for one in timeline.asked()])
    run, codes = Run(np.zeros(len(table)), places=places.labels()), iter(places.codes)
    for timeline in timelines:
        timeline.take_places(codes)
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
        rows, ends = (column[work.kind == COMPUTE] for column in (work.row, work.end))
        run.exposed[rows] = _alone(ends - added[rows], ends, window)
        run.unexplained.append(timeline.unexplained(*window))
        run.step_bounds.append(found.bounds if found else np.empty(0, np.int64))
        run.gaps.append(timeline.labelled_gaps())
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
        self._blame_places: list[Array | None] = []
        self._copy_places = np.empty(0, np.int64)

    def asked(self) -> list[tuple[Array, Moments]]:
        """Give the moments whose places are needed: those of the blames, then those of the copies."""
        calls = self.work.call[self.copies]
        blamed = (blame.asked for blame in self.gaps.blames if blame.asked)
        return [*blamed, (calls, middles(self.capture.api_calls, calls))]

    def take_places(self, codes: Iterator[Array]) -> None:
        """Take the answers to `asked`."""
        self._blame_places = [next(codes) if blame.asked else None for blame in self.gaps.blames]
        self._copy_places = next(codes)

    def _covered(self, last_kind: int) -> Intervals:
        chosen = self.work.kind <= last_kind
        return union(self.work.start[chosen], self.work.end[chosen])

    def budget(self, start: int, end: int, places: Places) -> Budget:
        compute, kernels, busy = (self._covered(kind).within(start, end) for kind in range(COPY + 1))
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
        work, blame = self.work, next(blame for blame in self.gaps.blames if blame.cause == "unknown")
        in_graphs = integers(self.capture.dispatches["graph_node"]) > 0
        plain = (work.kind != COPY) & ~pick(in_graphs, work.row, False)
        time: Array = blame.time[(self._inside(start, end) & plain[self.gaps.next])[blame.gaps]]
        return time

    def labelled_gaps(self) -> IdleGaps:
        count = len(self.gaps.start)
        most, cause, place = np.zeros(count, np.int64), np.zeros(count, np.int8), np.zeros(count, np.int32)
        for blame, codes in zip(self.gaps.blames, self._blame_places, strict=True):
            larger = blame.time > most[blame.gaps]
            gaps = blame.gaps[larger]
            most[gaps], cause[gaps] = blame.time[larger], CAUSES.index(blame.cause)
            place[gaps] = -1 if codes is None else codes[larger]
        return IdleGaps(self.gaps.start, self.gaps.end, cause, place)

    def _inside(self, start: int, end: int) -> Array:
        inside: Array = (self.gaps.start >= start) & (self.gaps.end <= end)
        return inside

    def _idle_causes(self, start: int, end: int, places: Places) -> list[IdleCause]:
        inside, causes = self._inside(start, end), []
        for cause in CAUSES:
            times, codes = [], []
            for blame, own in zip(self.gaps.blames, self._blame_places, strict=True):
                if blame.cause == cause:
                    times.append(blame.time[inside[blame.gaps]])
                    codes += [] if own is None else [own[inside[blame.gaps]]]
            if count := sum(map(len, times)):
                time = np.concatenate(times)
                found = places.costliest(np.concatenate(codes), time) if codes else []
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
        kernels = self._covered(COMMUNICATION)
        for code, first in enumerate(rows[inside[first_rows(codes)]]):
            own = inside[codes == code]
            times, covered = ended[own] - begun[own], union(begun[own], ended[own].clip(max=end))
            hidden = kernels.overlap(covered.start, covered.end)
            found.append(
                Copies(
                    kind=names[kinds[first]] or None,
                    pageable=None if pageable[first] < 0 else bool(pageable[first]),
                    count=len(own),
                    bytes=None if (sizes[rows[own]] < 0).any() else int(sizes[rows[own]].sum()),
                    total_ns=int(times.sum()),
                    exposed_ns=int((covered.end - covered.start - hidden).sum()),
                    places=places.costliest(self._copy_places[own], times),
                )
            )
        return sorted(found, key=lambda copies: -copies.exposed_ns)
