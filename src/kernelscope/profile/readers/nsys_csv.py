"""The report cuda_gpu_trace of `nsys stats`, as CSV: a row for each kernel, copy and memset."""

import re
from typing import Any

import numpy as np
import pyarrow as pa

from kernelscope.core.environment import Environment, Gpu
from kernelscope.core.errors import InputError
from kernelscope.core.targets import find_device
from kernelscope.profile import events
from kernelscope.profile.arrays import integers, map_texts, matching, text_codes
from kernelscope.profile.capture import DISPATCHES, Capture, CaptureInfo, make_table
from kernelscope.profile.readers.delimited import Header, Kind, find_header, read_columns
from kernelscope.profile.readers.numbers import parse_number
from kernelscope.profile.readers.source import Source

_WHOLE = {
    "correlation": "CorrId",
    "stream": "Strm",
    "registers": "Reg/Trd",
    **{
        f"{ours}_{axis}": f"{theirs}{axis}"
        for ours, theirs in (("grid", "Grd"), ("block", "Blk"))
        for axis in "xyz"
    },
}
_TEXTS = {"kernel": "Name", "gpu": "Device", "source": "SrcMemKd", "destination": "DstMemKd"}
# The units that a column may name in its heading.
_NANOSECONDS = {
    "ns": 1,
    "nsec": 1,
    "us": 1e3,
    "μs": 1e3,
    "µs": 1e3,
    "usec": 1e3,
    "ms": 1e6,
    "msec": 1e6,
    "s": 1e9,
    "sec": 1e9,
}
_BYTES = {"B": 1, "KB": 1e3, "MB": 1e6, "GB": 1e9, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}


def read(source: Source) -> Capture | None:
    """Read the report. Its sizes of shared memory are rounded to a kilobyte, and so are left out."""
    if not (header := find_header(source.path, "GrdX")):
        return None
    start, duration = (_with_unit(header, name, _NANOSECONDS) for name in ("Start", "Duration"))
    if not start or not duration or not header.find("Name"):
        raise InputError(
            f"{source.path} needs the columns Start (ns), Duration (ns) and Name, as nsys stats writes them"
        )
    scaled = {"start": start, "duration": duration, "bytes": _with_unit(header, "Bytes", _BYTES)}
    own = {ours: name for ours, theirs in (_WHOLE | _TEXTS).items() if (name := header.find(theirs))}
    own |= {ours: found[0] for ours, found in scaled.items() if found}
    kinds: dict[str, Kind] = {name: "text" if ours in _TEXTS else "exact" for ours, name in own.items()}
    kinds |= {found[0]: "text" for found in scaled.values() if found and found[1] != 1}
    table = read_columns(header, kinds)
    columns: dict[str, Any] = {ours: table[name] for ours, name in own.items()}
    try:
        columns |= {ours: _scaled(columns[ours], found[1]) for ours, found in scaled.items() if found}
        return _capture(
            {name: column.filter(columns["start"].is_valid()) for name, column in columns.items()}
        )
    except pa.ArrowException as error:
        raise InputError(f"{source.path} is damaged: {error}") from None


def _with_unit(header: Header, title: str, units: dict[str, Any]) -> tuple[str, float] | None:
    spellings = ((f"{title}{gap}({unit})", scale) for unit, scale in units.items() for gap in (" ", ""))
    return next(((name, scale) for spelling, scale in spellings if (name := header.find(spelling))), None)


def _scaled(column: pa.ChunkedArray, scale: float) -> pa.ChunkedArray:
    if scale == 1:
        return column.cast(pa.int64())
    # nsys prints every larger unit with decimals, so the last mark is the decimal one in any locale.
    codes, texts = text_codes(column)
    values = np.array([parse_number(re.sub(r"[.,](?=.*[.,])", "", text).replace(",", ".")) for text in texts])
    return (
        pa.chunked_array([pa.array(np.rint(values.clip(-1e30, 1e30) * scale), from_pandas=True)])
        .cast(pa.int64())
        .take(codes)
    )


def _capture(columns: dict[str, Any]) -> Capture:
    start, duration = integers(columns["start"]), integers(columns["duration"])
    columns |= {"start_ns": start, "end_ns": pa.array(start + duration, mask=duration < 0)}
    names: dict[str, None] = {}
    if "gpu" in columns:
        codes, texts = text_codes(columns["gpu"])
        found = [re.fullmatch(r"(.*?)\s*\((\d{1,9})\)", text) for text in texts]
        columns["device"] = pa.array([int(one[2]) if one else None for one in found], pa.int64()).take(codes)
        names = dict.fromkeys(one[1] for one in found if one)
    is_copy = matching(columns["kernel"], r"(?i)^\[CUDA .*mem(cpy|set)")
    columns["kind"] = map_texts(columns["kernel"], _copy_kind)
    if "source" in columns and "destination" in columns:
        columns["pageable"] = matching(columns["source"], "(?i)pageable") | matching(
            columns["destination"], "(?i)pageable"
        )
    dispatches = make_table(DISPATCHES, columns).filter(~is_copy).sort_by("start_ns")
    gpus = tuple(Gpu(name=name, arch=device.arch if (device := find_device(name)) else "") for name in names)
    return Capture(
        CaptureInfo(source="nsys stats", environment=Environment(gpus=gpus)),
        dispatches.set_column(0, "id", pa.array(np.arange(len(dispatches)))),
        copies=make_table(events.COPIES, columns).filter(is_copy),
    )


def _copy_kind(name: str) -> str | None:
    found = re.search(r"\b([HDP])\w*?-?to-?([HDP])", name)
    return f"{found[1]}to{found[2]}" if found else "memset" if "memset" in name else None
