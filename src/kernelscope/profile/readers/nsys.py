"""The SQLite export of Nsight Systems. It also holds the process's variables, which we never read."""

import msgspec
import numpy as np
import pyarrow as pa

from kernelscope.core.environment import Environment, Gpu
from kernelscope.profile.arrays import integers
from kernelscope.profile.capture import DISPATCHES, Capture, CaptureInfo, make_table
from kernelscope.profile.readers.nccl_calls import with_collectives
from kernelscope.profile.readers.nsys_events import GRAPHS, process_ids, with_events
from kernelscope.profile.readers.nsys_nccl import nccl_calls
from kernelscope.profile.readers.sqlite import Database

TABLES = {"StringIds"}

_KERNELS = "CUPTI_ACTIVITY_KIND_KERNEL"
_GPUS = """
SELECT ifnull(name, '') AS name, ifnull('sm_' || computeMajor || computeMinor, '') AS arch, smCount AS compute_units
FROM TARGET_INFO_GPU
"""
_COLUMNS = {
    "start_ns": "start",
    "end_ns": "end",
    "device": "deviceId",
    "stream": "streamId",
    "process": "globalPid",
    "registers": "registersPerThread",
    "static": "staticSharedMemory",
    "dynamic": "dynamicSharedMemory",
    "scratch_bytes": "localMemoryPerThread",
    "graph_node": "graphNodeId",
    "correlation": "correlationId",
    **{f"{part}_{axis}": f"{part}{axis.upper()}" for part in ("grid", "block") for axis in "xyz"},
}


def read_database(database: Database) -> Capture:
    """Read the run. The file has no ids for its kernels, so they are numbered by their start."""
    environment = Environment(gpus=_gpus(database))
    info = CaptureInfo(source="Nsight Systems", environment=environment, notes=_graph_notes(database))
    if _KERNELS not in database.tables:
        return Capture(info, DISPATCHES.empty_table())
    name = "demangledName" if "demangledName" in database.columns(_KERNELS) else "shortName"
    columns = database.select(_KERNELS, {**_COLUMNS, "kernel": name}, "ORDER BY start")
    strings = database.records(f"SELECT id, value FROM StringIds WHERE id IN (SELECT {name} FROM {_KERNELS})")
    texts = {row["id"]: row["value"] for row in strings}
    used, codes = np.unique(integers(columns["kernel"]), return_inverse=True)
    names = pa.array([texts.get(key, f"unnamed kernel {key}") for key in used.tolist()], pa.string())
    columns["kernel"] = names.dictionary_encode().take(codes)
    columns["id"] = np.arange(len(codes))
    if "process" in columns:
        columns["process"] = process_ids(columns["process"])
    if "static" in columns and "dynamic" in columns:
        columns["shared_bytes"] = integers(columns["static"], 0) + integers(columns["dynamic"], 0)
    capture = with_events(Capture(info, make_table(DISPATCHES, columns)), database)
    return with_collectives(capture, nccl_calls(database))


def _gpus(database: Database) -> tuple[Gpu, ...]:
    if not database.columns("TARGET_INFO_GPU") >= {"name", "computeMajor", "computeMinor", "smCount"}:
        return ()
    return msgspec.convert(database.records(_GPUS), tuple[Gpu, ...])


def _graph_notes(database: Database) -> tuple[str, ...]:
    if GRAPHS not in database.tables:
        return ()
    [graphs] = database.records(f'SELECT count(*) AS count, total("end" - start) AS ns FROM {GRAPHS}')
    if not graphs["count"]:
        return ()
    return (
        f"{graphs['count']:,} CUDA graph launches ({graphs['ns'] / 1e3:,.1f} us) were traced as wholes, so "
        "their kernels are missing. Profile with: nsys profile --cuda-graph-trace=node",
    )
