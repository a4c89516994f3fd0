"""Reads what the host of one process did, as tables of a Capture."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from kernelscope.profile import events
from kernelscope.profile.arrays import Array, integers, matching, pick
from kernelscope.profile.attribution import asking_calls, is_the_programs, operator_rows
from kernelscope.profile.capture import Capture, make_table, recorded
from kernelscope.profile.nesting import enclosing, middles
from kernelscope.profile.products import INPUTS
from kernelscope.profile.readers.nccl_calls import NCCL_CALLS
from kernelscope.recording import spool_files, stacks
from kernelscope.recording.spool_files import Column

# launch/native/host.h has the columns, and the kinds.
_WIDTH = 8
_KIND, _NAME, _THREAD, _START, _END, _STACK, _FIRST, _SECOND = range(_WIDTH)
_RANGE = 1

# Tables by their field in the Capture. "collectives" holds the host's calls, until `with_host_events`.
HostEvents = dict[str, pa.Table]


def read_host_events(folder: Path, pid: int, origin: int, hidden: tuple[str, ...] = ()) -> HostEvents:
    """Read a process's events, with their times counted from `origin`, and no frames from the `hidden` folders."""
    texts, rows = spool_files.texts(folder / "texts"), spool_files.rows(folder / "host", _WIDTH)
    calls, ranges, operators, collectives, overhead = (rows[rows[:, _KIND] == kind] for kind in range(5))

    def table(schema: pa.Schema, thread: Column, start: Column, end: Column, **more: Any) -> pa.Table:
        span = {"start_ns": start - origin, "end_ns": end - origin}
        return make_table(schema, {"process": np.full(len(start), pid), "thread": thread, **span, **more})

    def named(schema: pa.Schema, own: Column, **more: Any) -> pa.Table:
        return table(schema, *own[:, _THREAD : _END + 1].T, name=_texts(own[:, _NAME], texts.get), **more)

    forward = _forward_rows(operators)
    inputs = {
        name: _texts(operators[:, _SECOND], partial(_field, texts, at)) for at, name in enumerate(INPUTS)
    }
    frames, moments = spool_files.rows(folder / "frames", stacks.FRAME_WIDTH), _stack_moments(rows)
    files = {id: texts.get(id, "<") for id in np.unique(frames[:, stacks.FILE]).tolist()}
    own_files = [id for id, file in files.items() if is_the_programs(file) and not file.startswith(hidden)]
    lines, *line_spans = stacks.frame_spans(frames, np.isin(frames[:, stacks.FILE], own_files), *moments)
    modules, *module_spans = stacks.frame_spans(frames, frames[:, stacks.MODULE] != 0, *moments)
    return {
        "api_calls": named(events.API_CALLS, calls, correlation=calls[:, _FIRST]),
        "ranges": named(events.RANGES, ranges),
        "operators": named(
            events.OPERATORS, operators, forward=pa.array(forward, mask=forward < 0), **inputs
        ),
        "collectives": named(
            NCCL_CALLS, collectives, bytes=collectives[:, _FIRST], group_size=collectives[:, _SECOND]
        ),
        # What our own thread does holds nobody up.
        "overhead": named(events.OVERHEAD, overhead[np.isin(overhead[:, _THREAD], calls[:, _THREAD])]),
        "frames": table(
            events.FRAMES,
            *line_spans,
            name=_texts(frames[lines, stacks.FUNCTION], texts.get),
            file=_texts(frames[lines, stacks.FILE], lambda id: _shortened(files[id])),
            line=frames[lines, stacks.LINE].clip(0, 2**31 - 1),
        ),
        "modules": table(
            events.MODULES, *module_spans, name=_texts(frames[modules, stacks.MODULE], texts.get)
        ),
    }


def _texts(ids: Column, text_of: Callable[[int], str | None]) -> pa.Array:
    distinct, index = np.unique(ids, return_inverse=True)
    return pa.array([*map(text_of, distinct.tolist())], pa.string()).dictionary_encode().take(index)


def _shortened(file: str) -> str:
    """Leave out the working folder, and the way to the installed packages."""
    if installed := re.search("/((site|dist)-packages/.*)", file):
        return installed[1]
    here = f"{Path.cwd()}/"
    return f"./{file.removeprefix(here)}" if file.startswith(here) else file


def _field(texts: Mapping[int, str], at: int, id: int) -> str | None:
    fields = texts.get(id, "").split("\t")
    return fields[at] if len(fields) == len(INPUTS) else None


def _stack_moments(rows: Column) -> tuple[Column, Column, Column]:
    """Each event saw its stack at its end. All but a range had that stack from its start."""
    seen = np.flatnonzero(rows[:, _STACK] >= 0)
    lasting = seen[rows[seen, _KIND] != _RANGE]
    both = np.concatenate((lasting, seen))
    return rows[both, _THREAD], np.concatenate((rows[lasting, _START], rows[seen, _END])), rows[both, _STACK]


def _forward_rows(operators: Column) -> Array:
    """An operator shares its autograd node with those around it. The innermost, which began last, made it."""
    nodes = operators[:, _FIRST]
    order = np.lexsort((operators[:, _START], nodes))
    found = pick(order, np.searchsorted(nodes[order], -nodes, "right") - 1)
    return np.where((nodes < 0) & (pick(nodes, found) == -nodes), found, -1)


def with_host_events(capture: Capture, parts: Sequence[HostEvents], traced: Iterable[str] = ()) -> Capture:
    """Add the events of each process. A table with no rows is "not recorded", unless it is among `traced`."""
    if not parts:
        return capture
    joined: dict[str, Any] = {}
    for name in parts[0].keys() - {"collectives"}:
        tables = [part[name] for part in parts]
        if name == "operators":
            tables = _with_rows_counted_on(tables)
        elif (before := getattr(capture, name)) is not None:
            tables.append(before)
        table = pa.concat_tables(tables).unify_dictionaries()
        joined[name] = table if name in traced else recorded(table)
    return _with_collectives(
        replace(capture, **joined), pa.concat_tables(one["collectives"] for one in parts)
    )


def _with_rows_counted_on(tables: Sequence[pa.Table]) -> list[pa.Table]:
    import pyarrow.compute as pc

    column, offsets = events.OPERATORS.get_field_index("forward"), np.cumsum([0, *map(len, tables)]).tolist()
    return [
        table.set_column(column, "forward", pc.add(table[column], offset))
        for table, offset in zip(tables, offsets, strict=False)
    ]


def _with_collectives(capture: Capture, calls: pa.Table) -> Capture:
    """A collective's kernel is one that PyTorch's operator for it launches itself. Those within it copy."""
    if not len(calls) or capture.operators is None:
        return capture
    is_collective = matching(capture.operators["name"], "^record_param_comms$")
    kernels = capture.dispatches.filter(pick(is_collective, operator_rows(capture), False))
    rows = enclosing(calls, middles(capture.api_calls, asking_calls(kernels, capture.api_calls)))[0]
    if not (rows >= 0).any():
        return capture
    found = calls.take(rows[rows >= 0]).unify_dictionaries()
    columns = {
        "dispatch": integers(kernels["id"])[rows >= 0],
        **dict(zip(found.column_names, found, strict=True)),
    }
    return replace(capture, collectives=make_table(events.COLLECTIVES, columns))


def with_ranks(capture: Capture, ranks: Mapping[int, Sequence[int]]) -> Capture:
    """Add each process's rank and world size. Children inherit a rank, which goes to the busiest that has it."""
    processes, counts = np.unique(integers(capture.dispatches["process"]), return_counts=True)
    by_rank = {
        ranks[pid][0]: (*ranks[pid], pid)
        for pid in processes[np.argsort(counts)].tolist()
        if pid in ranks and 0 <= ranks[pid][0] < ranks[pid][1] < 2**31 and ranks[pid][1] > 1
    }
    columns = dict(zip(events.RANKS.names, zip(*sorted(by_rank.values()), strict=True), strict=False))
    return replace(capture, ranks=recorded(make_table(events.RANKS, columns)))
