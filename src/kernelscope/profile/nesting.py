"""Finds the host events that were open at a moment, and the call that launched a piece of GPU work."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from kernelscope.profile.arrays import Array, integers, pick, row_codes, stable_order

NO_TIME = np.iinfo(np.int64).min


@dataclass(frozen=True)
class Moments:
    """Points in time, each on a host thread. An unknown one has NO_TIME."""

    process: Array
    thread: Array
    time: Array

    def replaced(self, where: Array, other: "Moments") -> "Moments":
        """Take some from `other`."""
        return Moments(
            np.where(where, other.process, self.process),
            np.where(where, other.thread, self.thread),
            np.where(where, other.time, self.time),
        )


def spans(table: pa.Table) -> tuple[Array, Array]:
    """Give starts and ends. Both are NO_TIME where either is missing, or they are in the wrong order."""
    start, end = (integers(table[name], NO_TIME) for name in ("start_ns", "end_ns"))
    invalid = (start <= -(1 << 62)) | (end < start) | (end >= 1 << 62)
    return (
        (np.where(invalid, NO_TIME, start), np.where(invalid, NO_TIME, end))
        if invalid.any()
        else (start, end)
    )


def middles(table: pa.Table | None, rows: Array) -> Moments:
    """Give the middle of some host events: with a coarse clock, their edges touch their neighbours'."""
    if table is None:
        return Moments(*np.full((3, len(rows)), NO_TIME))
    start, end = (pick(times, rows, NO_TIME) for times in spans(table))
    process, thread = (pick(integers(table[name]), rows) for name in ("process", "thread"))
    return Moments(process, thread, start + (end - start) // 2)


def enclosing(table: pa.Table, moments: Moments, depth: int = 1) -> Array:
    """Give the rows of the `depth` innermost events around each moment, from the inside, or -1."""
    found = np.full((depth, len(moments.time)), -1)
    start, end = spans(table)
    threads = row_codes(
        np.concatenate((moments.process, integers(table["process"]))),
        np.concatenate((moments.thread, integers(table["thread"]))),
    )
    askers, owners = _by_code(threads[: found.shape[1]]), _by_code(threads[found.shape[1] :])
    for thread in askers.keys() & owners.keys():
        asked, rows = askers[thread], owners[thread]
        rows = rows[np.lexsort((~end[rows], start[rows]))]
        ends, time = end[rows], moments.time[asked]
        parents = _parents(ends)
        at = np.searchsorted(start[rows], time, "right") - 1
        closed = np.flatnonzero(at >= 0)
        while len(closed := closed[(at[closed] >= 0) & (ends[at[closed]] <= time[closed])]):
            at[closed] = parents[at[closed]]
        for level in found:
            level[asked] = pick(rows, at)
            at = pick(parents, at)
    return found


def parent_rows(table: pa.Table) -> Array:
    """Give the row of the innermost event around each, or -1."""
    found, (start, end) = np.full(len(table), -1), spans(table)
    for rows in _by_code(row_codes(integers(table["process"]), integers(table["thread"]))).values():
        ordered = rows[np.lexsort((~end[rows], start[rows]))]
        found[ordered] = pick(ordered, _parents(end[ordered]))
    return found


def _by_code(codes: Array) -> dict[int, Array]:
    order = stable_order(codes)
    parts = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)
    return {int(codes[part[0]]): part for part in parts if len(part)}


def _parents(ends: Array) -> Array:
    """For events in order of their starts, find the nearest earlier one that ends no sooner, by pointer jumping."""
    parents = np.arange(len(ends)) - 1
    rows = np.arange(len(ends))
    while len(rows := rows[(parents[rows] >= 0) & (ends[parents[rows]] < ends[rows])]):
        parents[rows] = parents[parents[rows]]
    return parents


def launch_calls(work: pa.Table, calls: pa.Table | None) -> Array:
    """Give the row of the call that launched each dispatch or copy, or -1."""
    if calls is None or not len(calls) or not len(work):
        return np.full(len(work), -1)
    # Correlation ids repeat across processes. Where the work names none, a repeated id leads nowhere.
    keys = ["correlation", "process"][: 1 + all(t["process"].null_count < len(t) for t in (work, calls))]
    codes = row_codes(*(np.concatenate((integers(work[key]), integers(calls[key]))) for key in keys))
    row_of_code = np.full(codes.max() + 1, -1)
    row_of_code[codes[len(work) :][::-1]] = np.arange(len(calls))[::-1]
    processes, own = integers(calls["process"]), codes[len(work) :]
    row_of_code[own[processes != processes[row_of_code[own]]]] = -1
    return np.where(integers(work["correlation"]) < 0, -1, row_of_code[codes[: len(work)]])
