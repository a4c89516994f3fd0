"""A Chrome trace of any size, read a piece at a time. A malformed event costs only that event."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, Protocol

import msgspec

from kernelscope.core.errors import InputError
from kernelscope.core.files import open_bytes, open_text
from kernelscope.profile.readers.source import Source

# A piece's events then stay in the processor's cache while they are sorted, which saves a fifth of the time.
PIECE_BYTES = 1 << 18
# The limit for one event, and for what stands before or after the events.
_MAX_UNBROKEN = 256 << 20
_EVENTS_BEGIN = re.compile(rb'\A\s*\[|"traceEvents"\s*:\s*\[')
_BETWEEN_EVENTS = re.compile(rb'(?<=\})\s*,\s*(?=\{(?:\s*"args"|[^{}]{0,4096}?"ph"\s*:))')
_EVENTS_END = re.compile(rb'(?:\A|(?<=\}))\s*(?:,\s*)?\](?=\s*(?:,\s*"|\}|\Z))')
# Kineto prints some numbers in the user's locale.
_DECIMAL_COMMA = re.compile(rb'(":\s*-?\d+),(?=\d)')
UNREADABLE = (ValueError, RecursionError, msgspec.DecodeError)


class Event(msgspec.Struct, gc=False):
    """An event, with its times in microseconds. Its `args` are parsed only if they are needed."""

    ph: str = ""
    cat: str | None = None
    name: str | int | None = ""
    pid: int | str | None = None
    tid: int | str | None = None
    id: int | str | None = None
    ts: float | None = None
    dur: float | None = None
    args: msgspec.Raw = msgspec.Raw(b"{}")


_decode = msgspec.json.Decoder(list[Event], strict=False).decode


class Trace(Protocol):
    """Events, and the keys that a Chrome trace has beside them."""

    malformed: int

    def pieces(self) -> Iterator[list[Event]]:
        """Yield the events in pieces."""

    def value(self, key: str) -> Any:
        """Give one of the other keys, or None."""


class TraceFile:
    """The events of a file. Once they are read, it knows its other keys and how many were `malformed`."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._outside = b""
        self.malformed = 0

    def pieces(self) -> Iterator[list[Event]]:
        """Yield the events, about a thousand at a time."""
        blocks, pending = self._blocks(), b""
        while not (begin := _EVENTS_BEGIN.search(pending)):
            if not (block := next(blocks, b"")):
                raise InputError(self._without_events(pending))
            pending = self._grown(pending, block, blocks)
        self._outside, pending = pending[: begin.start()], pending[begin.end() :]
        while True:
            if cut := _last_boundary(pending):
                yield self._events(pending[: cut.start()])
                pending = pending[cut.end() :]
            if not (block := next(blocks, b"")):
                break
            pending = self._grown(pending, block, blocks)
        yield self._last_events(pending)

    def value(self, key: str) -> Any:
        """Give one of the trace's other keys, or None. Each is read apart, as another may be malformed."""
        text = self._outside.decode(errors="replace")
        try:
            found = re.search(rf'"{key}"\s*:\s*', text)
            return found and json.JSONDecoder().raw_decode(text, found.end())[0]
        except UNREADABLE:
            return None

    def _blocks(self) -> Iterator[bytes]:
        path, start = self._source.path, self._source.start
        with open_bytes(path) if start[:1] in b"{[" and start[1] else open_text(path) as stream:
            while block := stream.read(PIECE_BYTES):
                yield block.encode() if isinstance(block, str) else block

    def _grown(self, pending: bytes, block: bytes, blocks: Iterator[bytes]) -> bytes:
        if len(pending) > _MAX_UNBROKEN:
            raise InputError(f"{self._source.path} is not a PyTorch trace: 256 MiB of it hold no whole event")
        # Doubling keeps the searches linear where no boundary comes.
        return b"".join((pending, block, *islice(blocks, len(pending) // PIECE_BYTES)))

    def _without_events(self, content: bytes) -> str:
        try:
            msgspec.json.decode(content, type=msgspec.Raw)
        except UNREADABLE as error:
            return f"{self._source.path} is a truncated or damaged trace: {error}"
        return f"{self._source.path} is JSON, but not a PyTorch trace: it has no traceEvents"

    def _events(self, text: bytes) -> list[Event]:
        if (events := _parsed(text)) is not None:
            return events
        text = _DECIMAL_COMMA.sub(rb"\1.", text.decode(errors="replace").encode())
        texts = _BETWEEN_EVENTS.split(text)
        parts = [*map(_parsed, texts)]
        self.malformed += parts.count(None)
        return [event for part, own in zip(texts, parts, strict=True) for event in own or _salvaged(part)]

    def _last_events(self, text: bytes) -> list[Event]:
        ends = list(islice(_EVENTS_END.finditer(text), 100))
        if not ends or not text.rstrip().endswith((b"}", b"]")):
            raise InputError(f"{self._source.path} is a truncated or damaged trace: its events never end")
        end = next((end for end in ends if _parsed(text[: end.start()]) is not None), ends[0])
        self._outside += text[end.end() :]
        return self._events(text[: end.start()])


def _parsed(text: bytes) -> list[Event] | None:
    try:
        return _decode(b"[%b]" % text)
    except UNREADABLE:
        return None


def _salvaged(text: bytes) -> list[Event]:
    """Give the sound events beside a malformed one whose keys are in an unusual order."""
    return [event for part in re.split(rb"(?<=\})\s*,\s*(?=\{)", text) for event in _parsed(part) or ()]


def _last_boundary(text: bytes) -> re.Match[bytes] | None:
    for start in (max(len(text) - 8192, 0), 0):
        if found := list(_BETWEEN_EVENTS.finditer(text, start)):
            return found[-1]
    return None
