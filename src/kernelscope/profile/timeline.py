"""What a timeline shows besides the kernels: steps, idle gaps with their causes, copies and the host's ranges."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from kernelscope.profile.arrays import Array, first_rows, integers, pick, row_codes, stable_order, text_codes
from kernelscope.profile.budget.gpus import CAUSES
from kernelscope.profile.budget.idle import IDLE_CAUSES
from kernelscope.profile.nesting import NO_TIME, parent_rows, spans
from kernelscope.profile.study import Study

_DEEPEST = 100


@dataclass(frozen=True)
class Track:
    """Events by their start, each with a code for one of the `texts`.

    A `value` is a gap's index into CAUSES, a copy's bytes or -1, a range's depth, or 1 for a step of the warm-up.
    """

    kind: Literal["steps", "idle", "copies", "ranges"]
    title: str
    device: int | None
    start: Array
    end: Array
    code: Array
    value: Array
    texts: list[str]
    stream: int | None = None

    def only(self, chosen: Array) -> "Track":
        """Keep some events."""
        columns = {name: getattr(self, name)[chosen] for name in ("start", "end", "code", "value")}
        return replace(self, **columns)


def placed_dispatches(study: Study, rows: Array) -> tuple[Array, Array, Array]:
    """Give those of `rows` that have a place, with starts and durations. Without a clock, they lie end to end."""
    times = np.nan_to_num(study.evaluator.durations)
    if not has_starts(study):
        return rows, (np.cumsum(times) - times)[rows], times[rows]
    starts = integers(study.capture.dispatches["start_ns"], NO_TIME)
    rows = rows[starts[rows] != NO_TIME]
    return rows, starts[rows], times[rows]


def has_starts(study: Study) -> bool:
    """Tell whether the dispatches can be placed by their starts. A trace may have lost those of a few."""
    return bool(study.run.budgets) or not study.capture.dispatches["start_ns"].null_count


def first_start(study: Study) -> int:
    """Give the time of the first kernel or copy, whatever was chosen."""
    if not has_starts(study):
        return 0
    tables = (table for table in (study.capture.dispatches, study.capture.copies) if table is not None)
    starts = np.concatenate([integers(table["start_ns"], NO_TIME) for table in tables])
    return int(starts[starts != NO_TIME].min()) if (starts != NO_TIME).any() else 0


def tracks(study: Study) -> list[Track]:
    """Give the tracks of the chosen dispatches' GPUs and stretch of time."""
    if not study.run.budgets:
        return []
    found = [*_ranges(study), *_steps(study), *_gaps(study), *_copies(study)]
    table = study.capture.dispatches
    if len(study.rows) < len(table):
        rows, start, times = placed_dispatches(study, study.rows)
        if not len(rows):
            return []
        devices = {None, *np.unique(integers(table["device"])[rows]).tolist()}
        first, last = start.min(), (start + times.astype(np.int64)).max()
        found = [one.only((one.end > first) & (one.start < last)) for one in found if one.device in devices]
    return [one for one in found if len(one.start)]


def _steps(study: Study) -> Iterator[Track]:
    for budget, bounds in zip(study.run.budgets, study.run.step_bounds, strict=True):
        if steps := budget.steps:
            numbers = np.arange(steps.count)
            warm_up = numbers < steps.warm_up_count
            texts = [f"step {at + 1}{' (warm-up)' * cold}" for at, cold in enumerate(warm_up.tolist())]
            yield Track("steps", "steps", budget.device, bounds[:-1], bounds[1:], numbers, warm_up, texts)


def _gaps(study: Study) -> Iterator[Track]:
    places = [*study.run.places, ""]
    for budget, gaps in zip(study.run.budgets, study.run.gaps, strict=True):
        codes = row_codes(gaps.cause, gaps.place)
        texts = [
            ": ".join(filter(None, (IDLE_CAUSES[CAUSES[gaps.cause[row]]], places[gaps.place[row]])))
            for row in first_rows(codes)
        ]
        yield Track("idle", "idle", budget.device, gaps.start, gaps.end, codes, gaps.cause, texts)


def _copies(study: Study) -> Iterator[Track]:
    if (table := study.capture.copies) is None:
        return
    (kinds, names), pageable = text_codes(table["kind"]), integers(table["pageable"]) > 0
    texts = [
        "Memset" if name == "memset" else f"Memcpy {name}".strip() + memory
        for name in names
        for memory in ("", " (Pageable)")
    ]
    devices, streams = integers(table["device"]), integers(table["stream"])
    whole = Track(
        "copies", "copies", None, *spans(table), 2 * kinds + pageable, integers(table["bytes"]), texts
    )
    known = {budget.device for budget in study.run.budgets}
    for rows in _lanes(whole, devices, streams):
        device, stream = (None if ids[rows[0]] < 0 else int(ids[rows[0]]) for ids in (devices, streams))
        if device in known:
            title = "copies" if stream is None else f"copies, stream {stream}"
            yield replace(whole.only(rows), title=title, device=device, stream=stream)


def _ranges(study: Study) -> Iterator[Track]:
    if (table := study.capture.ranges) is None:
        return
    parents, depth = parent_rows(table), np.zeros(len(table), np.int64)
    outer = parents
    for _ in range(_DEEPEST):
        if not (inside := outer >= 0).any():
            break
        depth, outer = depth + inside, pick(parents, outer)
    codes, texts = text_codes(table["name"])
    processes, threads = integers(table["process"]), integers(table["thread"])
    whole = Track("ranges", "ranges", None, *spans(table), codes, depth, texts)
    for rows in _lanes(whole, processes, threads):
        process = f"process {processes[rows[0]]}, " if processes.min() != processes.max() else ""
        yield replace(whole.only(rows), title=f"{process}thread {threads[rows[0]]}")


def _lanes(track: Track, *keys: Array) -> list[Array]:
    """Split the events that have times by `keys`. An event comes before those that it encloses."""
    order = np.lexsort((~track.end, track.start))
    order = order[track.start[order] != NO_TIME]
    lanes = row_codes(*(key[order] for key in keys))
    return np.split(order[stable_order(lanes)], np.cumsum(np.bincount(lanes)))[:-1]
