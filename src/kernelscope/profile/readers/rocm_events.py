"""The copies, calls and ranges of rocprofv3, whichever of its formats holds them."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from kernelscope.core.errors import InputError
from kernelscope.profile import events
from kernelscope.profile.arrays import integers, map_texts, matching
from kernelscope.profile.capture import Capture, make_table
from kernelscope.profile.readers.delimited import Kind, find_header, read_columns
from kernelscope.profile.readers.rocprof_tables import device_numbers
from kernelscope.profile.readers.source import table_name

# Tables by their field in the Capture.
Events = dict[str, pa.Table]

_COMMON = {"start_ns": "Start_Timestamp", "end_ns": "End_Timestamp", "correlation": "Correlation_Id"}
_CALLS = {"name": "Function", "process": "Process_Id", "thread": "Thread_Id", **_COMMON}
_COPIES = {
    "kind": "Direction",
    "source": "Source_Agent_Id",
    "destination": "Destination_Agent_Id",
    "stream": "Stream_Id",
    **_COMMON,
}
_TEXTS = ("name", "kind", "source", "destination")


def copy_kind(direction: str) -> str | None:
    """Turn MEMORY_COPY_HOST_TO_DEVICE or CopyHostToDevice into HtoD."""
    found = re.search("(?i)(host|device)_?to_?(host|device)", direction)
    return f"{found[1][0].upper()}to{found[2][0].upper()}" if found else None


def copy_table(columns: Mapping[str, Any]) -> pa.Table:
    """Make the copies. One belongs to the GPU that it goes to, or else to the one that it comes from."""
    kinds = map_texts(columns["kind"], copy_kind)
    device = np.where(matching(kinds, "DtoH"), integers(columns["source"]), integers(columns["destination"]))
    mask = (device < 0) | matching(kinds, "HtoH")
    return make_table(events.COPIES, {**columns, "kind": kinds, "device": pa.array(device, mask=mask)})


def with_events(capture: Capture, parts: Iterable[Events]) -> Capture:
    """Add the events of each process. rocprofv3 does not say what was traced, so no rows means not recorded."""
    tables: dict[str, list[pa.Table]] = {}
    for part in parts:
        for name, table in part.items():
            if len(table):
                tables.setdefault(name, []).append(table)
    joined: dict[str, Any] = {
        name: pa.concat_tables(own).unify_dictionaries() for name, own in tables.items()
    }
    return replace(capture, **joined)


def csv_events(trace: Path) -> Events:
    """Read the files that lie beside a kernel_trace.csv."""
    prefix, found = table_name(trace).removesuffix("kernel_trace.csv"), {}
    for file in sorted(trace.parent.iterdir()):
        name = table_name(file)
        try:
            if name == f"{prefix}memory_copy_trace.csv" and (columns := _columns(file, _COPIES)):
                agents = {side: device_numbers(columns[side]) for side in ("source", "destination")}
                found["copies"] = copy_table(columns | agents)
            elif name == f"{prefix}hip_api_trace.csv" and (columns := _columns(file, _CALLS)):
                found["api_calls"] = make_table(events.API_CALLS, columns)
            elif name == f"{prefix}marker_api_trace.csv" and (columns := _columns(file, _CALLS)):
                found["ranges"] = make_table(events.RANGES, columns)
        except (KeyError, pa.ArrowException) as error:
            raise InputError(f"{file} is damaged: {error}") from None
    return found


def _columns(file: Path, wanted: Mapping[str, str]) -> dict[str, pa.ChunkedArray]:
    if not file.is_file() or not (header := find_header(file, "Start_Timestamp")):
        return {}
    own = {ours: name for ours, theirs in wanted.items() if (name := header.find(theirs))}
    kinds: dict[str, Kind] = {name: "text" if ours in _TEXTS else "exact" for ours, name in own.items()}
    table = read_columns(header, kinds)
    return {ours: table[name] for ours, name in own.items()} if len(table) else {}
