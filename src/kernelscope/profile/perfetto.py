"""The timeline as a JSON trace for Perfetto: a process for each GPU and one for the host, and a track a stream."""

from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from kernelscope.binary.demangle import display_name
from kernelscope.core.atomic import atomic_path
from kernelscope.profile.arrays import Array, integers
from kernelscope.profile.attribution import operator_names, operator_rows
from kernelscope.profile.budget.gpus import CAUSES
from kernelscope.profile.groups.signals import SIGNAL_METRICS
from kernelscope.profile.study import Study
from kernelscope.profile.timeline import Track, first_start, placed_dispatches, tracks

_EVENTS_A_WRITE = 20_000
_HOST = 999_999
# Where PyTorch has a category for it, that one.
_CATEGORIES = {"steps": "step", "idle": "idle", "copies": "gpu_memcpy", "ranges": "user_annotation"}

Event = dict[str, Any]


def write_perfetto(study: Study, path: Path) -> None:
    """Write the chosen dispatches, and the steps, gaps, copies and ranges around them."""
    others, threads = tracks(study), _Threads()
    origin = min([first_start(study), *(int(track.start[0]) for track in others)])
    events = chain(
        _kernels(study, origin, threads),
        *(_of_track(one, origin, threads) for one in others),
        threads.names(),
    )
    with atomic_path(path) as draft, draft.open("wb") as out:
        out.write(b'{"displayTimeUnit":"ns","traceEvents":[')
        separator = b""
        while part := list(islice(events, _EVENTS_A_WRITE)):
            out.write(separator + msgspec.json.encode(part)[1:-1])
            separator = b","
        out.write(b"]}\n")


class _Threads:
    """Perfetto drops a slice that partly overlaps another on its track, so such a track gets more."""

    def __init__(self) -> None:
        self._titles: list[tuple[int, str]] = []
        # Each thread has its id, and the ends of the slices that are open on it.
        self._threads: dict[tuple[int, str], list[tuple[int, list[float]]]] = {}

    def place(self, pid: int, title: str, start: float, end: float, *, nests: bool = False) -> int:
        """Give the thread for a slice. Those of one title come in the order of their starts."""
        own = self._threads.setdefault((pid, title), [])
        for tid, ends in own:
            while ends and ends[-1] <= start:
                ends.pop()
            if not ends or (nests and end <= ends[-1]):
                ends.append(end)
                return tid
        self._titles.append((pid, f"{title} (overlapping)" if own else title))
        own.append((_HOST + len(self._titles), [end]))
        return own[-1][0]

    def names(self) -> Iterator[Event]:
        for pid in sorted({pid for pid, _ in self._titles}):
            name = "host" if pid == _HOST else f"GPU {pid - 1}"
            yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}
        for tid, (pid, title) in enumerate(self._titles, _HOST + 1):
            yield {"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": title}}


def _slice(category: str, name: str, start: float, end: float, pid: int, tid: int, args: Event) -> Event:
    times = {"ts": start / 1e3, "dur": (end - start) / 1e3}
    return {"ph": "X", "cat": category, "name": name, **times, "pid": pid, "tid": tid, "args": args}


def _rows(*columns: Array) -> Iterator[tuple[Any, ...]]:
    for first in range(0, len(columns[0]), _EVENTS_A_WRITE):
        yield from zip(*(column[first : first + _EVENTS_A_WRITE].tolist() for column in columns), strict=True)


def _kernels(study: Study, origin: int, threads: _Threads) -> Iterator[Event]:
    rows, starts, times = placed_dispatches(study, np.sort(study.rows))
    order, capture = np.argsort(starts, kind="stable"), study.capture
    rows, starts, times = rows[order], starts[order] - origin, times[order]
    names = {kernel.rank: display_name(kernel.name) for kernel in study.kernels}
    arguments = {name: integers(capture.dispatches[name], 0)[rows] for name in ("id", "device", "stream")}
    arguments["group"] = study.groups[rows]
    if operators := operator_names(capture, operator_rows(capture)[rows]):
        arguments["operator"] = np.array([*operators.texts, None], object)[operators.codes]
    for name in SIGNAL_METRICS:
        if name != "duration" and study.evaluator.metric(name):
            arguments[name] = study.evaluator.values(name, rows).value
    for rank, start, end, *values in _rows(study.ranks[rows], starts, starts + times, *arguments.values()):
        args = dict(zip(arguments, values, strict=True))
        pid = args["device"] + 1
        tid = threads.place(pid, f"stream {args['stream']}", start, end)
        yield _slice("kernel", names[rank], start, end, pid, tid, args)


def _of_track(track: Track, origin: int, threads: _Threads) -> Iterator[Event]:
    pid = _HOST if track.kind == "ranges" else (track.device or 0) + 1
    for start, end, code, value in _rows(track.start - origin, track.end - origin, track.code, track.value):
        args: Event = {}
        if track.kind == "idle":
            args = {"cause": CAUSES[value]}
        elif track.kind == "copies":
            args = {
                "device": track.device or 0,
                "stream": track.stream,
                "bytes": None if value < 0 else value,
            }
        tid = threads.place(pid, track.title, start, end, nests=track.kind == "ranges")
        yield _slice(_CATEGORIES[track.kind], track.texts[code], start, end, pid, tid, args)
