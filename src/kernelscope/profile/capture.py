"""The Capture: a table of dispatches, with the rest of the run around them and the code that ran."""

import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import numpy as np
import pyarrow as pa

from kernelscope.core.atomic import real
from kernelscope.core.environment import Environment
from kernelscope.core.errors import InputError
from kernelscope.core.gemm import Gemm
from kernelscope.core.outputs import Folder
from kernelscope.core.stored import StoredFormat
from kernelscope.profile import events
from kernelscope.profile.arrays import Array, floats, integers
from kernelscope.profile.counters import Counters, read_counters, write_counters

MANIFEST = "capture.json"
_COUNTERS = "counters.parquet"
# A recorder names code by its hash.
_OUR_CODE = re.compile(r"[0-9a-f]{16}\.\w+")

# Whatever a source does not know is null.
DISPATCHES = pa.schema(
    {
        "id": pa.int64(),
        "kernel": events.TEXT,  # as in the symbol table, where the source gives that
        "start_ns": pa.int64(),
        "end_ns": pa.int64(),
        "device": pa.int64(),
        "stream": pa.int64(),
        "process": pa.int64(),
        "grid_x": pa.int64(),  # in blocks
        "grid_y": pa.int64(),
        "grid_z": pa.int64(),
        "block_x": pa.int32(),
        "block_y": pa.int32(),
        "block_z": pa.int32(),
        "registers": pa.int32(),
        "shared_bytes": pa.int32(),
        "graph_node": pa.int64(),
        "gemm_call": pa.int64(),  # an id in GEMM_CALLS
        "code": events.TEXT,  # the name of a file in the capture's code folder
        # Only where it is not end less start: an average over replays, or a source with no clock.
        "duration_ns": pa.float64(),
        "work_items": pa.int64(),  # threads, where the source counts them: AMD's last block may be partial
        "scalar_registers": pa.int32(),
        "accumulator_registers": pa.int32(),
        "scratch_bytes": pa.int64(),  # for each thread
        # The profiler's id of the host call that launched it. Unique within a process, and shared by the
        # kernels of one graph launch.
        "correlation": pa.int64(),
        # A row of the operators, where the launch call does not lead to it: none was traced.
        "operator": pa.int64(),
        # For a kernel of a graph: the correlation id of the launch that was captured as its node.
        "captured_as": pa.int64(),
    }
)

# A row a call that ran: a call captured into a CUDA graph has a row for each replay.
GEMM_CALLS = pa.schema(
    {
        "id": pa.int64(),
        "gemm": pa.int32(),  # an index into CaptureInfo.gemms
        "process": pa.int64(),
        "bench_line": events.TEXT,  # the call as rocBLAS or hipBLASLt logged it
    }
)


class CaptureInfo(msgspec.Struct, frozen=True, kw_only=True):
    """All of a capture but its tables."""

    source: str
    command: tuple[str, ...] = ()
    exit_code: int | None = None
    environment: Environment = Environment()
    partial: bool = False
    dropped_records: int = 0
    notes: tuple[str, ...] = ()
    gemms: tuple[Gemm, ...] = ()
    # Facts about the GPU that metrics need, such as `cu_per_gpu` and `max_sclk` (in MHz).
    specs: dict[str, float] = {}


_FORMAT = StoredFormat("capture", 1, CaptureInfo)


@dataclass(frozen=True)
class Capture:
    """What one run of a program did on its GPUs."""

    # A field with a schema is a table, stored as NAME.parquet. A new one goes last, with `default=None` for
    # "not recorded", so that older captures open. Change a capture with `dataclasses.replace`, which keeps them all.
    info: CaptureInfo
    dispatches: pa.Table = field(metadata={"schema": DISPATCHES})
    gemm_calls: pa.Table = field(default_factory=GEMM_CALLS.empty_table, metadata={"schema": GEMM_CALLS})
    # Code objects by the name that the `code` column gives them.
    code: Mapping[str, Path] = field(default_factory=dict)
    counters: Counters = field(default_factory=Counters)
    copies: pa.Table | None = field(default=None, metadata={"schema": events.COPIES})
    api_calls: pa.Table | None = field(default=None, metadata={"schema": events.API_CALLS})
    ranges: pa.Table | None = field(default=None, metadata={"schema": events.RANGES})
    operators: pa.Table | None = field(default=None, metadata={"schema": events.OPERATORS})
    modules: pa.Table | None = field(default=None, metadata={"schema": events.MODULES})
    frames: pa.Table | None = field(default=None, metadata={"schema": events.FRAMES})
    collectives: pa.Table | None = field(default=None, metadata={"schema": events.COLLECTIVES})
    ranks: pa.Table | None = field(default=None, metadata={"schema": events.RANKS})
    overhead: pa.Table | None = field(default=None, metadata={"schema": events.OVERHEAD})
    whole_graphs: pa.Table | None = field(default=None, metadata={"schema": events.WHOLE_GRAPHS})
    samples: pa.Table | None = field(default=None, metadata={"schema": events.SAMPLES})
    # By code and kernel, where another profiler's `kernel` is not as in the symbol table. It is not stored.
    symbols: Mapping[tuple[str, str], str] = field(default_factory=dict)

    @cached_property
    def call_rows(self) -> Array:
        """For each dispatch, the row of `gemm_calls` that caused it, or -1."""
        import pyarrow.compute as pc

        return integers(pc.index_in(self.dispatches["gemm_call"], self.gemm_calls["id"]))


_TABLES = {f"{one.name}.parquet": one for one in fields(Capture) if "schema" in one.metadata}
TABLE_FILES = (*_TABLES, _COUNTERS)


def with_notes(capture: Capture, notes: Sequence[str]) -> Capture:
    """Add to a capture's notes."""
    return replace(capture, info=msgspec.structs.replace(capture.info, notes=(*capture.info.notes, *notes)))


def gemm_of_dispatches(capture: Capture) -> Array:
    """Give each dispatch the index of the GEMM that caused it, or -1."""
    indices: Array = np.append(integers(capture.gemm_calls["gemm"]), -1)[capture.call_rows]
    return indices


def durations(dispatches: pa.Table) -> Array:
    """Give each dispatch's nanoseconds, NaN where they are unknown."""
    start, end = dispatches["start_ns"], dispatches["end_ns"]
    result = (integers(end) - integers(start)).astype(np.float64)
    if start.null_count or end.null_count:
        result[np.isnan(floats(start) + floats(end))] = np.nan
    if dispatches["duration_ns"].null_count < len(dispatches):
        given = floats(dispatches["duration_ns"])
        result = np.where(np.isnan(given), result, given)
    result[(result < 0) | (result >= 2.0**63)] = np.nan
    return result


def make_table(schema: pa.Schema, columns: Mapping[str, Any]) -> pa.Table:
    """Build a table of `schema` from the columns that a source has."""
    rows = len(next(iter(columns.values()), ()))
    return pa.table(
        [
            _as_arrow(columns[column.name]).cast(column.type)
            if column.name in columns and rows
            else _nulls(rows, column.type)
            for column in schema
        ],
        schema=schema,
    )


def _nulls(rows: int, kind: pa.DataType) -> pa.Array:
    """Make a column of nulls. All of one length share their memory."""
    if pa.types.is_dictionary(kind):
        return pa.DictionaryArray.from_arrays(_nulls(rows, kind.index_type), pa.array([], kind.value_type))
    return pa.Array.from_buffers(kind, rows, [_zeros(rows)] * 2, null_count=rows)


@lru_cache(1)
def _zeros(rows: int) -> pa.Buffer:
    return pa.py_buffer(bytes(8 * rows))


def recorded(table: pa.Table) -> pa.Table | None:
    """Give None for an empty table, where a source cannot tell "none happened" from "not recorded"."""
    return table if len(table) else None


def _as_arrow(values: Any) -> pa.Array | pa.ChunkedArray:
    return values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values)


def is_capture(path: Path) -> bool:
    """Tell whether a path is a capture folder of ours."""
    return (path / MANIFEST).is_file()


def check_output(folder: Path) -> None:
    """Refuse, before the program runs, a folder that cannot become a capture."""
    managed = Folder(folder, trusted=True)
    managed.check_kind(MANIFEST, "capture")
    # Its draft and the recorder's spool lie beside it.
    Folder(real(folder).parent).check_writable()
    managed.check(MANIFEST, _FORMAT.mark)
    for name in _own_files(managed):
        managed.check(name)
    if Path.cwd().is_relative_to(real(folder)):
        raise InputError(f"a capture takes the place of its folder, and you work in {folder}. Name a new one")


def write_capture(capture: Capture, folder: Path) -> None:
    """Store a capture as a folder, in place of an earlier one. Whatever else lies there stays."""
    import pyarrow.parquet as pq

    with Folder(folder, trusted=True).at_once() as draft:
        stale = set(_own_files(draft))

        @contextmanager
        def opened(name: str) -> Iterator[BinaryIO]:
            stale.discard(name)
            # pyarrow takes only paths that are UTF-8.
            with draft.writing(name) as path, path.open("wb") as file:
                yield file

        draft.write(MANIFEST, _FORMAT.encode(capture.info))
        for name, one in _TABLES.items():
            if (table := getattr(capture, one.name)) is not None:
                with opened(name) as file:
                    pq.write_table(table, file, compression="zstd")
        if capture.counters.replay:
            with opened(_COUNTERS) as file:
                write_counters(capture.counters, file)
        draft.place("code").mkdir(exist_ok=True)
        for name, source in capture.code.items():
            with opened(f"code/{name}") as file, source.open("rb") as code:
                shutil.copyfileobj(code, file)
        for name in stale:
            # One that stayed would be read as a part of the new capture.
            draft.check(name)
            draft.remove(name)


def _own_files(folder: Folder) -> list[str]:
    code = (path.name for path in folder.place("code").glob("*"))
    return [*TABLE_FILES, *(f"code/{name}" for name in code if _OUR_CODE.fullmatch(name))]


def read_capture(folder: Path) -> Capture:
    """Open a capture folder."""
    info = _FORMAT.read(folder / MANIFEST)
    tables = {
        one.name: _read_table(folder / name, one.metadata["schema"])
        for name, one in _TABLES.items()
        if one.default is not None or (folder / name).exists()
    }
    stored = folder / _COUNTERS
    counters = read_counters(stored, len(tables["dispatches"])) if stored.exists() else Counters()
    code = {path.name: path for path in sorted(folder.glob("code/*"))}
    return Capture(info, code=code, counters=counters, **tables)


def _read_table(path: Path, schema: pa.Schema) -> pa.Table:
    import pyarrow.parquet as pq

    try:
        with pa.OSFile(bytes(path)) as file:
            stored = pq.ParquetFile(file)
            table = pa.table({"": _nulls(stored.metadata.num_rows, pa.int8())})
            # One at a time, so that the decoder's buffers and the empty columns never add up.
            for column in schema:
                values = None
                if column.name in (*stored.schema_arrow.names, "id", "kernel"):
                    values = stored.read([column.name], use_threads=False)[column.name]
                if values is None or values.null_count == len(table):
                    values = _nulls(len(table), column.type)
                table = table.append_column(column, values.cast(column.type))
        return table.select(schema.names).unify_dictionaries()
    except (OSError, KeyError, pa.ArrowException) as error:
        raise InputError(f"{path} is missing or damaged: {error}") from None
