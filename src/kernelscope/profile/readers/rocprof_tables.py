"""The tables that AMD's profilers write: wide (a column a counter) or long (a row a counter)."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from kernelscope.core.errors import InputError
from kernelscope.profile.arrays import Array, first_rows, floats, integers, row_codes, text_codes
from kernelscope.profile.capture import DISPATCHES, make_table
from kernelscope.profile.counters import Counters, counters_in_memory
from kernelscope.profile.readers.column_cache import ColumnCache
from kernelscope.profile.readers.delimited import Header, Kind, find_header
from kernelscope.profile.readers.passes import Pass

Columns = Mapping[str, pa.ChunkedArray]

# Our name for a column, and its spellings from rocprof v1 to v3. Case does not matter.
_SPELLINGS = {
    "id": ("Dispatch_ID", "Index"),
    "kernel": ("Kernel_Name", "KernelName"),
    "device": ("GPU_ID", "gpu-id", "Agent_Id"),
    "stream": ("Stream_Id", "Queue_ID", "queue-id"),
    "process": ("PID", "Process_Id"),
    "correlation": ("Correlation_Id",),
    "start_ns": ("Start_Timestamp", "BeginNs"),
    "end_ns": ("End_Timestamp", "EndNs"),
    "work_items": ("Grid_Size", "grd"),
    "block": ("Workgroup_Size", "wgr"),
    **{f"items_{axis}": (f"Grid_Size_{axis}",) for axis in "xyz"},
    **{f"block_{axis}": (f"Workgroup_Size_{axis}",) for axis in "xyz"},
    "registers": ("Arch_VGPR", "VGPR_Count", "vgpr"),
    "accumulator_registers": ("Accum_VGPR", "Accum_VGPR_Count"),
    "scalar_registers": ("SGPR", "SGPR_Count"),
    "shared_bytes": ("LDS_Per_Workgroup", "LDS_Block_Size", "lds", "Group_Segment_Size"),
    "scratch_bytes": ("Scratch_Per_Workitem", "Scratch_Size", "scr", "Private_Segment_Size"),
    "counter": ("Counter_Name",),
    "value": ("Counter_Value",),
}
_KINDS: dict[str, Kind] = {"kernel": "text", "device": "text", "counter": "text", "value": "float"}
_OTHER_COLUMNS = (
    "kind guid tid thread_id queue-index queue_index wave_size fbar sig obj kernel_id "
    "xcc_index dispatchns completens durationns node"
)
_NOT_COUNTERS = {*_OTHER_COLUMNS.split(), *(name.lower() for names in _SPELLINGS.values() for name in names)}
_HARDWARE_COUNTER = re.compile(r"((?:SQC?|T[AD]|TC[ACP]|GL2C|CP[CF]|SPI|GRBM)_.+?)(_SUM|_AVR|_MIN|_MAX)?")
_JOIN_SUFFIX = re.compile(r"[_.](\d+|x|y)$")


def find_table(path: Path) -> Header | None:
    """Find the header of a table of dispatches."""
    header = find_header(path, *_SPELLINGS["kernel"])
    if not header or not header.find(*_SPELLINGS["id"], *_SPELLINGS["start_ns"]):
        return None
    if header.find(*_SPELLINGS["kernel"]) in _SPELLINGS["kernel"]:
        return header
    return replace(header, names=tuple(map(_in_its_own_case, header.names)))


def _in_its_own_case(name: str) -> str:
    """Formulas name a hardware counter as AMD does, whatever case the header was saved in."""
    counter = _HARDWARE_COUNTER.fullmatch(name.upper())
    return counter[1] + (counter[2] or "").lower() if counter else name


def read_table(header: Header, prefetch: Callable[[Collection[str]], Collection[str]]) -> list[Pass]:
    """Read a table. A long one may hold several passes."""
    own = {ours: name for ours, spellings in _SPELLINGS.items() if (name := header.find(*spellings))}
    if ("counter" in own) != ("value" in own):
        raise InputError(f"{header.path} is damaged: it needs both Counter_Name and Counter_Value")
    replay = {} if "counter" in own else _wide_counters(header)
    cache = ColumnCache(header)
    kinds = {name: _KINDS.get(ours, "exact") for ours, name in own.items()}
    found = cache.read({**kinds, **dict.fromkeys(prefetch(replay) if replay else (), "float")})
    columns = {ours: found[name] for ours, name in own.items()}
    # A row with neither an id nor a kernel is a blank line, or the header again.
    codes, names = text_codes(columns["kernel"])
    kept = ~np.array([name in ("", own["kernel"]) for name in names], bool)[codes]
    kept |= ~np.isnan(floats(columns["id" if "id" in columns else "start_ns"]))
    if not kept.all():
        columns = {name: column.filter(kept) for name, column in columns.items()}
    if "device" in columns:
        columns["device"] = device_numbers(columns["device"])

    def read(names: Sequence[str]) -> dict[str, Array]:
        values = {name: floats(column) for name, column in cache.read(dict.fromkeys(names, "float")).items()}
        return values if kept.all() else {name: column[kept] for name, column in values.items()}

    try:
        if "counter" in own:
            return long_passes(header.path.name, columns)
        return [Pass(header.path.name, amd_dispatches(columns), Counters(replay, read))]
    except pa.ArrowInvalid as error:
        raise InputError(f"{header.path} is damaged: {error}") from None


def _wide_counters(header: Header) -> dict[str, int]:
    """List a wide table's counters. A repeated column marks where each pass's counters begin."""
    stems = [_JOIN_SUFFIX.sub("", name.lower()) for name in header.names]
    marker = max(("wave_size", "kernel_id", "correlation_id"), key=stems.count)
    replay: dict[str, int] = {}
    current = 0
    for name, stem in zip(header.names, stems, strict=True):
        current += stem == marker
        if name and stem not in _NOT_COUNTERS and not name.startswith("Unnamed"):
            replay.setdefault(name, max(current - 1, 0))
    return replay


def device_numbers(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Read `2`, `2.0` and `Agent 2` alike."""
    codes, texts = text_codes(column)
    numbers = [re.search(r"\d{1,18}", text.replace(",", "")) for text in texts]
    return pa.chunked_array([pa.array([int(n[0]) if n else None for n in numbers], pa.int64()).take(codes)])


def amd_dispatches(columns: Columns) -> pa.Table:
    """Make the table of dispatches. AMD counts a grid in work-items, and we count it in blocks."""
    made = dict(columns)
    made.setdefault("id", np.arange(len(columns["kernel"])))
    if all(f"{part}_{axis}" in columns for part in ("items", "block") for axis in "xyz"):
        sizes = {a: (integers(columns[f"items_{a}"], 1), integers(columns[f"block_{a}"], 1)) for a in "xyz"}
        made["work_items"] = sizes["x"][0] * sizes["y"][0] * sizes["z"][0]
    elif "work_items" in columns and "block" in columns:
        sizes = {"x": (integers(columns["work_items"], 0), integers(columns["block"], 1))}
    else:
        sizes = {}
    for axis, (items, block) in sizes.items():
        made[f"grid_{axis}"] = pa.array(-(-items // np.maximum(block, 1)), mask=items == 0)
        made[f"block_{axis}"] = block
    if "correlation" in columns:
        # rocprof v2 writes 0 where it traced no host calls.
        ids = integers(columns["correlation"], 0)
        made["correlation"] = pa.array(ids, mask=ids == 0)
    times = [name for name in ("start_ns", "end_ns") if name in columns]
    if any(columns[name].type == pa.float64() for name in times):
        if len(times) == 2:
            made["duration_ns"] = floats(columns["end_ns"]) - floats(columns["start_ns"])
        made.update({name: columns[name].cast(pa.int64(), safe=False) for name in times})
    return make_table(DISPATCHES, made)


def long_passes(label: str, columns: Columns) -> list[Pass]:
    """Turn a row for each counter into a row for each dispatch."""
    if not len(columns["kernel"]):
        return [Pass(label, DISPATCHES.empty_table())]

    def keys(*names: str) -> list[Array]:
        return [columns[n].fill_null(0).to_numpy() for n in names if n in columns]

    launch = row_codes(text_codes(columns["kernel"])[0], *keys("id", "device"))
    sample = row_codes(launch, *keys("process", "start_ns"))
    first = first_rows(sample)
    counter, names = text_codes(columns["counter"])
    value = floats(columns["value"])
    # A sample's replay is known by its set of counters. One launch with two sets means several replays.
    marks = np.random.default_rng(0).integers(1 << 30, size=len(names))
    replay = row_codes(np.bincount(sample, marks[counter]).astype(np.int64))
    if row_codes(launch[first], replay).max() == launch.max():
        replay[:] = 0
    samples = amd_dispatches({name: column.take(first) for name, column in columns.items()})
    passes = []
    for number in range(replay.max() + 1):
        members = np.flatnonzero(replay == number)
        members = members[np.argsort(integers(samples["id"])[members], kind="stable")]
        position = np.full(len(first), -1)
        position[members] = np.arange(len(members))
        rows = np.flatnonzero((position[sample] >= 0) & ~np.isnan(value))
        used, place = np.unique(counter[rows], return_inverse=True)
        cell, size = place * len(members) + position[sample[rows]], len(used) * len(members)
        # Early rocprofv3 wrote a row for each instance of a hardware block, and those add up.
        totals = np.where(np.bincount(cell, minlength=size), np.bincount(cell, value[rows], size), np.nan)
        values = dict(zip((names[code] for code in used), totals.reshape(-1, len(members)), strict=True))
        name = f"pass {number + 1} of {label}" if replay.any() else label
        passes.append(Pass(name, samples.take(members), counters_in_memory(values)))
    return passes
