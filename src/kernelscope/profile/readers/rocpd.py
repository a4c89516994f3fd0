"""rocprofv3's SQLite output. Its tables' names carry a UUID, so we query its views."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import pyarrow as pa

from kernelscope.profile import events
from kernelscope.profile.capture import DISPATCHES, Capture, make_table
from kernelscope.profile.readers.amd_specs import Hardware, describe_gpu
from kernelscope.profile.readers.nccl_calls import NCCL_CALLS
from kernelscope.profile.readers.passes import Pass, join_passes
from kernelscope.profile.readers.rocm_events import Events, copy_table, message_bytes, with_events
from kernelscope.profile.readers.rocprof_tables import amd_dispatches, long_passes
from kernelscope.profile.readers.sqlite import Database, open_database

SOURCE = "rocpd"
TABLES = {"kernels"}

_COMMON = {
    "id": "dispatch_id",
    "process": "pid",
    # What its CSV calls Correlation_Id. The column `correlation_id` here is the external one, usually 0.
    "correlation": "stack_id",
    "start_ns": "start",
    "end_ns": "end",
    "scratch_bytes": "scratch_size",
    "registers": "vgpr_count",
    "accumulator_registers": "accum_vgpr_count",
    "scalar_registers": "sgpr_count",
}
_KERNELS = {
    **_COMMON,
    "kernel": "name",
    "device": "agent_abs_index",
    "stream": "stream_id",
    "shared_bytes": "lds_size",
    **{f"items_{axis}": f"grid_{axis}" for axis in "xyz"},
    **{f"block_{axis}": f"workgroup_{axis}" for axis in "xyz"},
}
_COUNTERS = {
    **_COMMON,
    "kernel": "kernel_name",
    "work_items": "grid_size",
    "block": "workgroup_size",
    "shared_bytes": "lds_block_size",
    "counter": "counter_name",
    "value": "value",
}
_SPAN = {"start_ns": "start", "end_ns": "end", "process": "pid", "correlation": "stack_id"}
_COPIES = {
    **_SPAN,
    "kind": "name",
    "stream": "stream_id",
    "bytes": "size",
    "source": "src_agent_abs_index",
    "destination": "dst_agent_abs_index",
}
# A ROCTx range is named after the function that opened it, and has its text in `extdata`.
_RANGES = """
SELECT CAST(coalesce(CASE WHEN json_valid(extdata) THEN json_extract(extdata, '$.message') END, name) AS TEXT) AS name,
       start AS start_ns, "end" AS end_ns, pid AS process, tid AS thread
FROM regions WHERE category LIKE 'MARKER_CORE%'
"""


def read_database(database: Database) -> Capture:
    """Read the dispatches and whatever counters were collected."""
    passes = _passes(database, SOURCE)
    traced = passes[0] if len(passes[0].dispatches) else None
    capture = _hardware(database).capture(SOURCE, *join_passes(passes if traced else passes[-1:], traced))
    return with_events(capture, [_events(database)])


def read_file(path: Path) -> tuple[list[Pass], Hardware, Events]:
    """Read one of the files of a run with several passes or processes."""
    with open_database(path) as database:
        return _passes(database, path.name), _hardware(database), _events(database)


def _events(database: Database) -> Events:
    found = {}
    if database.columns("memory_copies") >= {
        "start",
        "end",
        "name",
        "src_agent_abs_index",
        "dst_agent_abs_index",
    }:
        copies = database.select("memory_copies", _COPIES)
        if len(copies["kind"]):
            found["copies"] = copy_table(copies | {"kind": copies["kind"].cast(events.TEXT)})
    if (present := database.columns("regions")) >= {"start", "end", "name", "category", "pid", "tid"}:
        calls = database.select(
            "regions", {**_SPAN, "name": "name", "thread": "tid"}, "WHERE category LIKE 'HIP_RUNTIME%'"
        )
        found["api_calls"] = make_table(events.API_CALLS, calls)
        if "extdata" in present:
            found["ranges"] = make_table(events.RANGES, database.query(_RANGES))
        found["rccl"] = _rccl_calls(database)
    return found


def _rccl_calls(database: Database) -> pa.Table:
    rccl = "WHERE category LIKE 'RCCL_API%'"
    calls: dict[str, Any] = database.select(
        "regions", {**_SPAN, "name": "name", "thread": "tid", "id": "id"}, rccl
    )
    if "id" in calls and len(calls["id"]) and database.columns("region_args") >= {"id", "name", "value"}:
        arguments: dict[int, dict[str, object]] = defaultdict(dict)
        for row in database.records(
            f"SELECT id, name, value FROM region_args WHERE id IN (SELECT id FROM regions {rccl})"
        ):
            arguments[row["id"]][row["name"]] = row["value"]
        calls["bytes"] = [message_bytes(arguments[id]) for id in calls["id"].to_pylist()]
    return make_table(NCCL_CALLS, calls)


def _passes(database: Database, label: str) -> list[Pass]:
    passes = [Pass(label, amd_dispatches(database.select("kernels", _KERNELS, "ORDER BY dispatch_id")))]
    if present := database.columns("counters_collection"):
        device = "agent_abs_index" if "agent_abs_index" in present else "agent_id"
        rows = database.select("counters_collection", {**_COUNTERS, "device": device})
        if len(rows["kernel"]):
            # SQLite lets a column hold values of any type.
            rows |= {name: rows[name].cast(DISPATCHES.field("kernel").type) for name in ("kernel", "counter")}
            passes += long_passes(f"the counters of {label}", rows)
    return passes


def _hardware(database: Database) -> Hardware:
    if "rocpd_info_agent" not in database.tables:
        return Hardware()
    used = {row["agent"] for row in database.records("SELECT DISTINCT agent_abs_index AS agent FROM kernels")}
    gpus = [row for row in database.records("SELECT * FROM rocpd_info_agent") if row.get("type") == "GPU"]
    for agent in sorted(gpus, key=lambda row: row.get("absolute_index") not in used):
        try:
            return describe_gpu({**json.loads(agent.get("extdata") or "{}"), **agent})
        except (ValueError, TypeError):
            return describe_gpu(agent)
    return Hardware()
