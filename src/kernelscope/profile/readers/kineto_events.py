"""Sorts the events of a PyTorch trace into compact columns, so that no event is kept as an object."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable
from itertools import groupby
from operator import attrgetter
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np
import pyarrow as pa

from kernelscope.profile.arrays import Array
from kernelscope.profile.readers.trace_json import UNREADABLE, Event

# By category. The capitalised ones are those of PyTorch 1.
_KINDS = {
    **dict.fromkeys(("kernel", "Kernel"), "kernel"),
    **dict.fromkeys(("gpu_memcpy", "gpu_memset", "Memcpy", "Memset"), "copy"),
    **dict.fromkeys(("cuda_runtime", "cuda_driver", "Runtime"), "call"),
    **dict.fromkeys(("cpu_op", "Operator"), "operator"),
    "user_annotation": "range",
    "overhead": "overhead",
}
_CATEGORY = attrgetter("cat")
_MAX_MICROSECONDS = 2.0**62 / 1000
_ABSENT = msgspec.Raw(b"null")

Small = Annotated[int, msgspec.Meta(ge=-(1 << 31), lt=1 << 31)]
Args = TypeVar("Args")


class _Call(msgspec.Struct, gc=False):
    correlation: int | None = None
    # On ROCm, the call may have what its kernel or copy lacks.
    grid: list[int] = []
    block: list[Small] = []
    bytes: int | None = None
    size: int | str | None = None


class _Work(msgspec.Struct, gc=False):
    correlation: int | None = None
    grid: list[int] = []
    block: list[Small] = []
    bytes: int | None = None
    device: int | None = None
    stream: int | None = None
    registers: Small | None = msgspec.field(default=None, name="registers per thread")
    shared_bytes: Small | None = msgspec.field(default=None, name="shared memory")
    external: int | None = msgspec.field(default=None, name="External id")
    collective: str | None = msgspec.field(default=None, name="Collective name")
    elements_in: int | None = msgspec.field(default=None, name="In msg nelems")
    elements_out: int | None = msgspec.field(default=None, name="Out msg nelems")
    group_size: Small | None = msgspec.field(default=None, name="Group size")
    dtype: str | None = None


class _Operator(msgspec.Struct, gc=False):
    external: int | None = msgspec.field(default=None, name="External id")
    shapes: msgspec.Raw = msgspec.field(default=_ABSENT, name="Input Dims")
    strides: msgspec.Raw = msgspec.field(default=_ABSENT, name="Input Strides")
    types: msgspec.Raw = msgspec.field(default=_ABSENT, name="Input type")
    scalars: msgspec.Raw = msgspec.field(default=_ABSENT, name="Concrete Inputs")


class _Codes(dict[Any, int]):
    def __missing__(self, key: Hashable) -> int:
        self[key] = len(self)
        return self[key]


class Rows:
    """Events of one kind. Numbers are floats, with NaN for none, and other values are kept once each."""

    def __init__(self) -> None:
        # One growing buffer a column: freed, it goes back to the system, as many small arrays would not.
        self._columns: dict[str, bytearray] = defaultdict(bytearray)
        self._codes: dict[str, _Codes] = defaultdict(_Codes)

    def __len__(self) -> int:
        return len(self.numbers("ts"))

    def add_numbers(self, column: str, values: list[Any]) -> None:
        """Append to a column of numbers."""
        self._columns[column] += np.array(values, np.float64).data

    def add_values(self, column: str, values: list[Any]) -> None:
        """Append to a column of values that repeat."""
        codes = self._codes[column]
        if values and values[0] == values[-1] and values.count(values[0]) == len(values):
            self._columns[column] += np.full(len(values), codes[values[0]], np.int32).data
        else:
            self._columns[column] += np.fromiter(map(codes.__getitem__, values), np.int32, len(values)).data

    def numbers(self, column: str) -> Array:
        """Give a column of numbers."""
        return np.frombuffer(self._columns[column], np.float64)

    def _indices(self, column: str) -> Array:
        return np.frombuffer(self._columns[column], np.int32)

    def texts(self, column: str, convert: Callable[[Any], str | None] = str) -> pa.Array:
        """Give a column of values as texts. Each distinct value is converted once."""
        distinct = pa.array(map(convert, self._codes[column]), pa.string())
        return distinct.dictionary_encode().take(self._indices(column))

    def mapped(self, column: str, convert: Callable[[Any], float | None]) -> Array:
        """Give a column of values as numbers."""
        numbers: Array = np.array([*map(convert, self._codes[column])], np.float64)[self._indices(column)]
        return numbers

    def times(self) -> dict[str, pa.Array]:
        """Give `start_ns` and `end_ns`. A profiler that lost a kernel's times writes 0 for both."""
        ts, dur = self.numbers("ts"), self.numbers("dur")
        unknown = ~((np.abs(ts) < _MAX_MICROSECONDS) & (np.abs(dur) < _MAX_MICROSECONDS)) | (ts == 0) & (
            dur == 0
        )
        start, length = (_nanoseconds(np.where(unknown, 0, one)) for one in (ts, dur))
        return {"start_ns": pa.array(start, mask=unknown), "end_ns": pa.array(start + length, mask=unknown)}

    def on_host(self) -> dict[str, pa.Array]:
        """Give the columns that all host events have."""
        return {
            "name": self.texts("name"),
            **self.times(),
            "process": whole(self.mapped("process", _number)),
            "thread": whole(self.mapped("thread", _number)),
        }


def whole(numbers: Array) -> pa.Array:
    """Turn a column of `Rows` into integers."""
    unknown = ~(np.abs(numbers) < 2.0**62)
    return pa.array(np.where(unknown, 0, numbers).astype(np.int64), mask=unknown)


def _nanoseconds(microseconds: Array) -> Array:
    # In two parts, since microseconds since 1970 times 1000 pass the 53 bits of a float.
    fraction, integer = np.modf(microseconds)
    result: Array = integer.astype(np.int64) * 1000 + np.rint(fraction * 1000).astype(np.int64)
    return result


def _number(id: int | str | None) -> int | None:
    found = re.search(r"-?\d{1,18}", str(id))
    return int(found[0]) if found else None


class SortedEvents:
    """`rows` has the kinds of `_KINDS`, "frame", and "s" and "f" for the ends of forward-backward flows."""

    def __init__(self) -> None:
        self.rows: dict[str, Rows] = defaultdict(Rows)
        self.malformed = 0

    def add(self, events: list[Event]) -> None:
        """Take a piece of the trace."""
        by_kind: dict[str, list[Event]] = defaultdict(list)
        # Events of one category mostly come in long runs.
        for category, run in groupby(events, _CATEGORY):
            if category == "python_function":
                # Built-in functions have no line, and are nearly half of the calls.
                by_kind["frame"] += [
                    e for e in run if e.ph == "X" and not str(e.name).startswith("<built-in")
                ]
            elif category in _KINDS:
                by_kind[_KINDS[category]] += [event for event in run if event.ph == "X"]
            elif category == "fwdbwd":
                for event in run:
                    if event.ph in ("s", "f"):
                        event.name, event.dur = event.id, 0
                        by_kind[event.ph].append(event)
        for kind, own in by_kind.items():
            rows = self.rows[kind]
            if kind in ("kernel", "copy"):
                own = self._add_work(rows, own)
            elif kind == "call":
                own = self._add_calls(rows, own)
            elif kind == "operator":
                own = self._add_operators(rows, own)
            rows.add_values("name", [event.name for event in own])
            rows.add_values("process", [event.pid for event in own])
            rows.add_values("thread", [event.tid for event in own])
            rows.add_numbers("ts", [event.ts for event in own])
            rows.add_numbers("dur", [event.dur for event in own])

    def _with_args(self, events: list[Event], kind: type[Args]) -> tuple[list[Event], list[Args]]:
        decode = msgspec.json.Decoder(kind | None, strict=False).decode
        kept, args = [], []
        for event in events:
            try:
                args.append(decode(event.args) or kind())
                kept.append(event)
            except UNREADABLE:
                self.malformed += 1
        return kept, args

    def _add_work(self, rows: Rows, events: list[Event]) -> list[Event]:
        events, args = self._with_args(events, _Work)
        for name in ("correlation", "bytes", "device", "stream", "registers", "shared_bytes", "external"):
            rows.add_numbers(name, [getattr(one, name) for one in args])
        rows.add_values("launch", [(*one.grid, *one.block) if len(one.grid) == 3 else () for one in args])
        rows.add_values(
            "collective",
            [
                one.collective
                and (
                    one.collective,
                    max(one.elements_in or 0, one.elements_out or 0),
                    one.dtype,
                    one.group_size,
                )
                for one in args
            ],
        )
        return events

    def _add_calls(self, rows: Rows, events: list[Event]) -> list[Event]:
        events, args = self._with_args(events, _Call)
        rows.add_numbers("correlation", [one.correlation for one in args])
        rows.add_numbers("bytes", [one.bytes if one.size is None else _number(one.size) for one in args])
        rows.add_values("launch", [(*one.grid, *one.block) if len(one.grid) == 3 else () for one in args])
        return events

    def _add_operators(self, rows: Rows, events: list[Event]) -> list[Event]:
        events, args = self._with_args(events, _Operator)
        rows.add_numbers("external", [one.external for one in args])
        rows.add_values("shapes", [bytes(one.shapes) for one in args])
        rows.add_values("strides", [bytes(one.strides) for one in args])
        rows.add_values("types", [bytes(one.types) for one in args])
        rows.add_values("scalars", [bytes(one.scalars) for one in args])
        return events
