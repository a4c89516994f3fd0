"""NCCL's calls in an export of Nsight Systems: NVTX ranges, with their arguments as binary payloads."""

import struct
from collections import defaultdict
from typing import Any

import pyarrow as pa

from kernelscope.profile.capture import make_table
from kernelscope.profile.readers.nccl_calls import NCCL_CALLS
from kernelscope.profile.readers.sqlite import Database

_ENTRIES = "NVTX_PAYLOAD_SCHEMA_ENTRIES"
# A payload follows its domain, schema, size, and size with this header.
_HEADER = struct.Struct("<4Q")
_COMMUNICATOR, _BYTES, _RANKS = "NCCL communicator ID", "Message size [bytes]", "No. of ranks"
_WIDTHS = {_COMMUNICATOR: 8, _BYTES: 8, _RANKS: 4}
_CALLS = """
SELECT start, "end", globalTid, CAST({payload} AS BLOB) AS payload,
       CAST(coalesce(text, (SELECT value FROM StringIds WHERE id = textId)) AS TEXT) AS name
FROM NVTX_EVENTS WHERE name GLOB 'nccl[A-Z]*' AND typeof(globalTid) = 'integer'
"""


def nccl_calls(database: Database) -> pa.Table:
    """Read them. A communicator's size is known only if it was made while the profiler ran."""
    present = database.columns("NVTX_EVENTS")
    if not present >= {"start", "end", "globalTid", "text", "textId"}:
        return NCCL_CALLS.empty_table()
    calls = database.records(_CALLS.format(payload="binaryData" if "binaryData" in present else "NULL"))
    schemas = _schemas(database)
    values = [_unpack(call["payload"] or b"", schemas) for call in calls]
    sizes = {own[_COMMUNICATOR]: own[_RANKS] for own in values if own.keys() >= {_COMMUNICATOR, _RANKS}}
    columns: dict[str, list[Any]] = {
        "name": [call["name"] for call in calls],
        "start_ns": [call["start"] for call in calls],
        "end_ns": [call["end"] for call in calls],
        "process": [call["globalTid"] >> 24 & 0xFFFFFF for call in calls],
        "thread": [call["globalTid"] & 0xFFFFFF for call in calls],
        "bytes": [own.get(_BYTES) for own in values],
        "group_size": [sizes.get(own[_COMMUNICATOR]) if _COMMUNICATOR in own else None for own in values],
    }
    return make_table(NCCL_CALLS, columns)


def _schemas(database: Database) -> dict[int, dict[str, int]]:
    """Give the offsets of the entries that we use, for each schema."""
    schemas: dict[int, dict[str, int]] = defaultdict(dict)
    if database.columns(_ENTRIES) >= {"schemaId", "name", "offset"}:
        query = f'SELECT schemaId, name, CAST(ifnull("offset", 0) AS INTEGER) AS at FROM {_ENTRIES}'
        for entry in database.records(query):
            if entry["name"] in _WIDTHS and entry["at"] >= 0:
                schemas[entry["schemaId"]][entry["name"]] = entry["at"]
    return schemas


def _unpack(data: bytes, schemas: dict[int, dict[str, int]]) -> dict[str, int]:
    if len(data) < _HEADER.size:
        return {}
    _, schema, size, _ = _HEADER.unpack_from(data)
    payload = data[_HEADER.size :][:size]
    return {
        name: int.from_bytes(payload[at : at + _WIDTHS[name]], "little", signed=True)
        for name, at in schemas.get(schema & 0xFFFFFFFF, {}).items()
        if at + _WIDTHS[name] <= len(payload)
    }
