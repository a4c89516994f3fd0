"""A folder with a PyTorch trace for each rank of a distributed run."""

import re
from dataclasses import fields
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from kernelscope.core.errors import InputError
from kernelscope.core.files import open_bytes
from kernelscope.profile.arrays import Array, integers, pick
from kernelscope.profile.capture import Capture
from kernelscope.profile.readers import kineto
from kernelscope.profile.readers.source import Source

_TRACE_FILE = re.compile(r"(?i).*\.json(\.gz)?")
_TABLES = [one.name for one in fields(Capture) if "schema" in one.metadata]


def read(source: Source) -> Capture | None:
    """Join the traces. Ranks may share pids and device numbers, so the rank takes the place of both."""
    found = {}
    for file in sorted(source.path.iterdir()):
        if _TRACE_FILE.fullmatch(file.name) and file.is_file():
            with open_bytes(file) as stream:
                start = stream.read(4096)
            if re.search(rb'"(traceEvents|deviceProperties|schemaVersion)"', start):
                found[file] = kineto.read_trace(Source(file, start))
    if len(found) < 2:
        return next((capture for capture, _ in found.values()), None)
    files: dict[int, Path] = {}
    for file, (capture, _) in found.items():
        if capture.ranks is None:
            raise InputError(
                f"{source.path} holds several traces, and {file.name} names no rank. Give one file"
            )
        if (other := files.setdefault(rank := capture.ranks["rank"][0].as_py(), file)) != file:
            raise InputError(
                f"{other} and {file} are both of rank {rank}. Give a folder with one trace a rank"
            )
    first = min(base for _, base in found.values())
    return _join({rank: (found[file][0], found[file][1] - first) for rank, file in sorted(files.items())})


def _join(ranks: dict[int, tuple[Capture, int]]) -> Capture:
    gemms = list(dict.fromkeys(gemm for capture, _ in ranks.values() for gemm in capture.info.gemms))
    numbers = {gemm: number for number, gemm in enumerate(gemms)}
    parts: dict[str, list[pa.Table]] = {}
    notes, dispatches, operators, spare = [], 0, 0, max(ranks) + 1
    for rank, (capture, shift) in ranks.items():
        notes += [f"Rank {rank}: {note}" for note in capture.info.notes]
        devices = {}
        for place, device in enumerate(_devices(capture)):
            devices[device] = spare if place else rank
            if place:
                notes.append(f"Rank {rank} also used its GPU {device}, which is GPU {spare} here.")
                spare += 1
        offsets = {
            **dict.fromkeys(("start_ns", "end_ns"), shift),
            **dict.fromkeys(("id", "dispatch"), dispatches),
            **dict.fromkeys(("operator", "forward", "gemm_call"), operators),
        }
        own_gemms = np.array([numbers[gemm] for gemm in capture.info.gemms], np.int64)
        for name in _TABLES:
            if (table := getattr(capture, name)) is not None:
                # A GEMM call's id is the row of its operator.
                own = offsets | {"id": operators} if name == "gemm_calls" else offsets
                parts.setdefault(name, []).append(_renumbered(table, rank, own, devices, own_gemms))
        dispatches += len(capture.dispatches)
        operators += 0 if capture.operators is None else len(capture.operators)
    info = next(iter(ranks.values()))[0].info
    tables: dict[str, Any] = {name: pa.concat_tables(own).unify_dictionaries() for name, own in parts.items()}
    source = f"PyTorch traces of {len(ranks)} ranks"
    return Capture(
        msgspec.structs.replace(info, source=source, gemms=tuple(gemms), notes=tuple(notes)), **tables
    )


def _devices(capture: Capture) -> list[int]:
    """List a rank's GPUs, the most used first."""
    tables = (table for table in (capture.dispatches, capture.copies) if table is not None)
    devices, counts = np.unique(np.concatenate([integers(t["device"]) for t in tables]), return_counts=True)
    return [int(device) for device in devices[np.argsort(-counts, kind="stable")]]


def _renumbered(
    table: pa.Table, rank: int, offsets: dict[str, int], devices: dict[int, int], gemms: Array
) -> pa.Table:
    import pyarrow.compute as pc

    for index, column in enumerate(table.schema):
        if column.name in offsets:
            values = pc.add(table[index], offsets[column.name])
        elif column.name == "process":
            values = pa.array(np.full(len(table), rank))
        elif column.name == "device":
            own, places = np.unique(integers(table[index]), return_inverse=True)
            values = pa.array(np.array([devices[device] for device in own.tolist()], np.int64)[places])
        elif column.name == "gemm":
            values = pa.array(pick(gemms, integers(table[index])))
        else:
            continue
        table = table.set_column(index, column, values.cast(column.type))
    return table
