"""JAX's xplane.pb, whose events are handed on as those of its trace.json."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from kernelscope.core.errors import InputError
from kernelscope.core.files import open_bytes
from kernelscope.profile.capture import Capture
from kernelscope.profile.readers.protobuf import message_types
from kernelscope.profile.readers.source import Source
from kernelscope.profile.readers.trace_json import Event

_LIMIT_MIB = 1024
_EVENTS_A_PIECE = 5000
# The format has no magic number. It begins with a plane: its length, perhaps its id, and its name.
_VARINT = rb"[\x80-\xff]{0,9}[\x00-\x7f]"
_START = re.compile(rb"\n%b(\x08%b)?\x12.(/host:|/device:|Task Environment)" % (_VARINT, _VARINT), re.DOTALL)
_IN_FOLDER = ("*.xplane.pb", "plugins/profile/*/*.xplane.pb")
# The fields of XSpace that we read. A map is a list of keys and values.
_MESSAGES = {
    "Space": "planes 1 Plane[]",
    "Plane": "name 2 bytes, lines 3 Line[], event_names 4 Entry[], stat_names 5 Entry[], stats 6 Stat[]",
    "Line": "id 1 int64, timestamp_ns 3 int64, events 4 Event[]",
    "Event": "metadata_id 1 int64, offset_ps 2 int64, duration_ps 3 int64, stats 4 Stat[]",
    "Stat": "metadata_id 1 int64, unsigned 3 uint64, signed 4 int64, text 5 bytes, reference 7 uint64",
    "Entry": "key 1 int64, value 2 Metadata",
    "Metadata": "name 2 bytes",
}


def read(source: Source) -> Capture | None:
    """Read the file, or the only one in the folder that `jax.profiler` was given."""
    path = source.path
    if path.is_dir():
        files = sorted(file for pattern in _IN_FOLDER for file in path.glob(pattern))
        if len(files) > 1:
            raise InputError(f"{path} holds {len(files)} profiles of JAX. Give one, such as {files[-1]}")
        if not files:
            return None
        [path] = files
    elif not _START.match(source.start):
        return None
    from kernelscope.profile.readers.kineto import read_events

    return read_events(path, _XSpace(path))[0]


@cache
def _space_type() -> Any:
    return message_types(_MESSAGES)["Space"]


class _XSpace:
    """A plane stands as a process, and a line as a thread."""

    malformed = 0

    def __init__(self, path: Path) -> None:
        from google.protobuf.message import DecodeError

        with open_bytes(path) as stream:
            content = b"".join(islice(iter(lambda: stream.read(1 << 20), b""), _LIMIT_MIB + 1))
        if len(content) > _LIMIT_MIB << 20:
            raise InputError(
                f"{path} is over {_LIMIT_MIB} MiB, the limit for an xplane.pb. Profile fewer steps"
            )
        try:
            self._planes = _space_type().FromString(content).planes
        except DecodeError:
            raise InputError(f"{path} is a truncated or damaged xplane.pb") from None

    def pieces(self) -> Iterator[list[Event]]:
        events = self._events()
        while piece := list(islice(events, _EVENTS_A_PIECE)):
            yield piece

    def value(self, key: str) -> Any:
        if key != "deviceProperties":
            return None
        gpus = (_stats(one.stats, _names(one.stat_names)) for one in self._planes if b":GPU:" in one.name)
        return [
            {
                "name": facts.get("gpu_device_name") or f"{facts.get('device_vendor', 'unnamed')} GPU",
                "computeMajor": facts.get("compute_cap_major", ""),
                "computeMinor": facts.get("compute_cap_minor", ""),
                "numSms": facts["core_count"],
                "totalGlobalMem": facts.get("memory_size"),
            }
            for facts in gpus
            if "core_count" in facts
        ]

    def _events(self) -> Iterator[Event]:
        # Microseconds since 1970 would lose their fractions in a float.
        base = min(
            (line.timestamp_ns for one in self._planes for line in one.lines if line.events), default=0
        )
        for pid, plane in enumerate(self._planes):
            names, stat_names = _names(plane.event_names), _names(plane.stat_names)
            yield Event(
                "M", None, "process_name", pid, args=_raw({"name": plane.name.decode(errors="replace")})
            )
            for line in plane.lines:
                # Shortened as in trace.json: a thread's id may be a hash.
                tid, start = line.id & 0xFFFFFFFF, (line.timestamp_ns - base) / 1e3
                for event in line.events:
                    if event.stats:
                        ts, args = start + event.offset_ps / 1e6, _raw(_stats(event.stats, stat_names))
                        name = names.get(event.metadata_id, "")
                        yield Event("X", None, name, pid, tid, ts=ts, dur=event.duration_ps / 1e6, args=args)


def _names(entries: Any) -> dict[int, str]:
    return {entry.key: entry.value.name.decode(errors="replace") for entry in entries}


def _stats(stats: Any, names: dict[int, str]) -> dict[str, str | int]:
    """A text that repeats is stored once, as the name of a stat, and referred to."""
    return {
        names.get(stat.metadata_id, ""): names.get(stat.reference, "")
        if stat.reference
        else stat.text.decode(errors="replace") or stat.unsigned or stat.signed
        for stat in stats
    }


def _raw(args: dict[str, Any]) -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode(args))
