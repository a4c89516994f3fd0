"""PyTorch profiler traces, from CUDA and from ROCm, and JAX's trace.json."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from kernelscope.core.environment import Environment, Gpu
from kernelscope.core.errors import InputError
from kernelscope.core.files import sniff_encoding
from kernelscope.core.targets import find_device
from kernelscope.core.words import plural
from kernelscope.profile import events
from kernelscope.profile.arrays import Array, integers, matching, pick
from kernelscope.profile.capture import DISPATCHES, Capture, CaptureInfo, make_table, recorded
from kernelscope.profile.nesting import enclosing, launch_calls, middles
from kernelscope.profile.readers.jax_events import JaxEvents
from kernelscope.profile.readers.kineto_events import Rows, SortedEvents, whole
from kernelscope.profile.readers.operator_gemms import with_gemms
from kernelscope.profile.readers.source import Source
from kernelscope.profile.readers.trace_json import UNREADABLE, Trace, TraceFile

_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*[{\]])')
_FRAME = re.compile(r"(.*?)\((\d{1,9})\): (.*)", re.DOTALL)
_MODULE = "nn.Module: "
_ELEMENT_BYTES = {
    **dict.fromkeys(("Byte", "Char", "Bool", "Float8_e4m3fn", "Float8_e4m3fnuz", "Float8_e5m2"), 1),
    **dict.fromkeys(("Half", "BFloat16", "Short"), 2),
    **dict.fromkeys(("Float", "Int"), 4),
    **dict.fromkeys(("Double", "Long"), 8),
}


def read(source: Source) -> Capture | None:
    """Read a trace. It has no ids for its kernels, so they are numbered by their start."""
    if not _JSON.match(source.start.decode(sniff_encoding(source.start[:4]), "replace")):
        return None
    return read_trace(source)[0]


def read_trace(source: Source) -> tuple[Capture, int]:
    """Give a trace, and the time from which its clock counts."""
    return read_events(source.path, TraceFile(source))


def read_events(path: Path, file: Trace) -> tuple[Capture, int]:
    """Give the same for events from any container."""
    found, jax = SortedEvents(), JaxEvents()
    try:
        for piece in file.pieces():
            jax.rewrite(piece)
            found.add(piece)
        for kind in ("kernel", "copy") if jax.devices else ():
            devices = found.rows[kind].numbers("device")
            devices[:] = [jax.devices.get(f"{pid:.0f}", pid) for pid in devices.tolist()]
        base = file.value("baseTimeNanoseconds")
        capture = _capture(found, file, "JAX trace" if jax.devices or jax.hosts else "PyTorch trace")
        return capture, base if isinstance(base, int) and 0 <= base < 1 << 62 else 0
    except (*UNREADABLE, OverflowError, pa.ArrowException) as error:
        raise InputError(f"{path} is a truncated or damaged trace: {error}") from None


def _capture(found: SortedEvents, file: Trace, source: str) -> Capture:
    rows = found.rows
    kernels, calls = rows["kernel"], _calls(rows["call"])
    frames, modules = _python(rows.pop("frame", Rows()))
    operators = _operators(rows)
    dispatches = _dispatches(kernels, rows["call"], calls)
    named = _named_operators(kernels, rows["operator"])
    order = np.argsort(integers(dispatches["start_ns"], np.iinfo(np.int64).max), kind="stable")
    columns = dict(zip(dispatches.column_names, dispatches.take(order).columns, strict=True))
    columns["id"] = np.arange(len(order))
    if calls is None:
        columns["operator"] = pa.array(named[order], mask=named[order] < 0)
    devices = msgspec.convert(file.value("deviceProperties") or [], list[dict[str, Any]])
    info = CaptureInfo(
        source=source,
        environment=Environment(gpus=tuple(map(_gpu, devices))),
        notes=tuple(_notes(source, len(kernels), file.malformed + found.malformed)),
    )
    capture = Capture(
        info,
        make_table(DISPATCHES, columns),
        copies=_copies(rows["copy"], rows["call"], calls),
        api_calls=calls,
        ranges=recorded(make_table(events.RANGES, rows["range"].on_host())),
        operators=operators,
        modules=modules,
        frames=frames,
        collectives=_collectives(kernels, order),
        ranks=_ranks(file.value("distributedInfo"), calls),
        overhead=_overhead(rows["overhead"]),
    )
    return with_gemms(capture, named[order])


def _notes(source: str, kernels: int, malformed: int) -> Iterator[str]:
    if malformed:
        yield f"Left out: {plural(malformed, 'malformed event')} of the trace."
    if not kernels and source.startswith("JAX"):
        yield "JAX ran nothing on a GPU, or could not load CUPTI or ROCm's tracer"
    elif not kernels:
        yield "Profile with activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]"


def _calls(rows: Rows) -> pa.Table | None:
    columns = {**rows.on_host(), "correlation": whole(rows.numbers("correlation"))}
    return recorded(make_table(events.API_CALLS, columns))


def _on_gpu(rows: Rows, *more: str) -> dict[str, pa.Array]:
    return rows.times() | {
        name: whole(rows.numbers(name)) for name in ("device", "stream", "correlation", *more)
    }


def _dispatches(kernels: Rows, call_rows: Rows, calls: pa.Table | None) -> pa.Table:
    columns = {"kernel": kernels.texts("name"), **_on_gpu(kernels, "registers", "shared_bytes")}
    call = launch_calls(make_table(DISPATCHES, columns), calls)

    def size(place: int) -> Array:
        own, of_call = (rows.mapped("launch", partial(_item, place)) for rows in (kernels, call_rows))
        return np.where(np.isnan(own), pick(of_call, call, np.nan), own)

    grid, block = np.array([size(place) for place in range(6)]).reshape(2, 3, len(kernels))
    if calls is not None:
        # These two calls count work-items. Sizes that no block divides show that the profiler has converted them.
        in_items = pick(matching(calls["name"], "hip(Ext|Hcc)ModuleLaunchKernel"), call, False)
        in_items &= (block > 0).all(axis=0)
        if in_items.any() and (grid[0, in_items] % block[0, in_items] == 0).mean() > 0.9:
            columns["work_items"] = whole(np.where(in_items, grid.prod(axis=0), np.nan))
            grid[:, in_items] = np.ceil(grid[:, in_items] / block[:, in_items])
    for index, axis in enumerate("xyz"):
        columns |= {f"grid_{axis}": whole(grid[index]), f"block_{axis}": whole(block[index])}
    return make_table(DISPATCHES, columns)


def _item(place: int, values: Any) -> Any:
    return values[place] if values and place < len(values) else None


def _copies(rows: Rows, call_rows: Rows, calls: pa.Table | None) -> pa.Table:
    def kind(name: object) -> str | None:
        found = re.search("[HDP]to[HDP]|Memset", str(name))
        return found[0].replace("Memset", "memset") if found else None

    # ROCm says Host, and not whether it is pinned.
    pageable = rows.mapped("name", lambda name: None if "Host" in str(name) else "Pageable" in str(name))
    columns = {"kind": rows.texts("name", kind), **_on_gpu(rows), "pageable": whole(pageable)}
    of_call = pick(
        call_rows.numbers("bytes"), launch_calls(make_table(events.COPIES, columns), calls), np.nan
    )
    columns["bytes"] = whole(np.where(np.isnan(rows.numbers("bytes")), of_call, rows.numbers("bytes")))
    return make_table(events.COPIES, columns)


def _operators(rows: dict[str, Rows]) -> pa.Table | None:
    own = rows["operator"]
    columns = own.on_host() | {
        name: own.texts(name, _compact) for name in ("shapes", "strides", "types", "scalars")
    }
    table = make_table(events.OPERATORS, columns)
    if not len(rows["s"]) or not len(rows["f"]):
        return recorded(table)
    # A flow starts with its forward operator and finishes with the backward one. Its id stands as its name.
    ends = {}
    for end in "sf":
        flows = make_table(events.RANGES, rows[end].on_host())
        found = enclosing(table, middles(flows, np.arange(len(flows))))[0]
        ends[end] = dict(zip(flows["name"].to_pylist(), found.tolist(), strict=True))
    forward = np.full(len(table), -1)
    for id, row in ends["f"].items():
        if row >= 0:
            forward[row] = ends["s"].get(id, -1)
    return recorded(make_table(events.OPERATORS, columns | {"forward": pa.array(forward, mask=forward < 0)}))


def _compact(text: bytes) -> str | None:
    return None if text == b"null" else msgspec.json.format(text, indent=-1).decode(errors="replace")


def _named_operators(kernels: Rows, operators: Rows) -> Array:
    """Give the row of the operator that each kernel's `External id` names, or -1."""
    import pyarrow.compute as pc

    ids = (whole(rows.numbers("external")) for rows in (kernels, operators))
    return integers(pc.index_in(*ids, skip_nulls=True))


def _python(rows: Rows) -> tuple[pa.Table | None, pa.Table | None]:
    """Split Python's calls into frames and modules."""

    def part(number: int, name: object) -> str | None:
        found = _FRAME.fullmatch(str(name))
        return found[number] if found else None

    def module(name: object) -> str | None:
        return (
            re.sub(r"_\d+$", "", name[len(_MODULE) :])
            if str(name).startswith(_MODULE) and isinstance(name, str)
            else None
        )

    common = rows.on_host()
    frames = common | {
        "file": rows.texts("name", partial(part, 1)),
        "line": whole(rows.mapped("name", lambda name: float(part(2, name) or "nan"))),
        "name": rows.texts("name", partial(part, 3)),
    }
    modules = common | {"name": rows.texts("name", module)}
    return _named(events.FRAMES, frames), _named(events.MODULES, modules)


def _named(schema: pa.Schema, columns: dict[str, pa.Array]) -> pa.Table | None:
    return recorded(make_table(schema, columns).filter(columns["name"].is_valid()))


def _overhead(rows: Rows) -> pa.Table | None:
    table = make_table(events.OVERHEAD, rows.on_host())
    return recorded(table.filter(~matching(table["name"], events.PROGRAM_OVERHEAD)))


def _collectives(kernels: Rows, order: Array) -> pa.Table | None:
    def size(facts: Any) -> int | None:
        return facts[1] * _ELEMENT_BYTES[facts[2]] if facts and facts[2] in _ELEMENT_BYTES else None

    columns = {
        "dispatch": np.argsort(order),
        "name": kernels.texts("collective", partial(_item, 0)),
        "bytes": whole(kernels.mapped("collective", size)),
        "group_size": whole(kernels.mapped("collective", partial(_item, 3))),
    }
    return _named(events.COLLECTIVES, columns)


def _ranks(facts: Any, calls: pa.Table | None) -> pa.Table | None:
    if not isinstance(facts, dict) or not isinstance(facts.get("rank"), int):
        return None
    size = facts.get("world_size")
    columns = {"rank": [facts["rank"]], "world_size": [size if isinstance(size, int) else None]}
    return make_table(events.RANKS, columns | ({} if calls is None else {"process": calls["process"][:1]}))


def _gpu(facts: dict[str, Any]) -> Gpu:
    name = str(facts.get("name", "")).encode(errors="replace").decode()
    if device := find_device(name):
        arch = device.arch
    elif facts.get("warpSize") == 64 or "AMD" in name or "Radeon" in name:
        arch = ""  # The trace gives 9.0 for gfx906, gfx908 and gfx90a alike.
    else:
        arch = f"sm_{facts.get('computeMajor', '')}{facts.get('computeMinor', '')}"
    units, memory = (msgspec.convert(facts.get(key), int | None) for key in ("numSms", "totalGlobalMem"))
    return Gpu(name=name, arch=arch, compute_units=units, memory_bytes=memory)
