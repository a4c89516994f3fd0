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
from kernelscope.profile.readers.nccl_calls import NCCL_CALLS, with_collectives
from kernelscope.profile.readers.rocprof_tables import device_numbers
from kernelscope.profile.readers.source import table_name

# Tables by their field in the Capture, and RCCL's calls as "rccl".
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
_COUNTS = ("count", "sendcount", "recvcount")
# By the number of ncclDataType_t, and by those of its names that hold no width.
_TYPE_BYTES = {
    **{str(number): size for number, size in enumerate((1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1))},
    **{"ncclChar": 1, "ncclHalf": 2, "ncclInt": 4, "ncclFloat": 4, "ncclDouble": 8},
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
    rccl = joined.pop("rccl", NCCL_CALLS.empty_table())
    return with_collectives(replace(capture, **joined), rccl)


def message_bytes(arguments: Mapping[str, object]) -> int | None:
    """Give the count times the size of the type, from the arguments of an RCCL call as rocprofv3 prints them."""
    count = next((str(arguments[name]) for name in _COUNTS if name in arguments), "")
    kind = str(arguments.get("datatype"))
    bits = re.fullmatch(r"nccl[A-Za-z]+(8|16|32|64)(e\dm\d)?", kind)
    size = int(bits[1]) // 8 if bits else _TYPE_BYTES.get(kind)
    return int(count) * size if size and re.fullmatch("[0-9]{1,17}", count) else None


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
            elif name == f"{prefix}rccl_api_trace.csv" and (columns := _columns(file, _CALLS)):
                found["rccl"] = make_table(NCCL_CALLS, columns)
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
