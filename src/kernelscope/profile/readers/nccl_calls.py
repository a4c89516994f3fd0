"""Ties the kernels of NCCL and RCCL to the calls that asked for them, which know the message sizes."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from kernelscope.profile import events
from kernelscope.profile.arrays import integers
from kernelscope.profile.budget.work import collective_kernels
from kernelscope.profile.capture import Capture, make_table, recorded
from kernelscope.profile.nesting import enclosing, launch_calls, middles

# `bytes` is the call's count times the size of its type.
NCCL_CALLS = events.API_CALLS.append(pa.field("bytes", pa.int64())).append(pa.field("group_size", pa.int32()))

_COLLECTIVE = re.compile(
    "nccl(AllReduce|AllGather|ReduceScatter|Broadcast|Bcast|Reduce|Send|Recv|All[Tt]oAll|Gather|Scatter)"
)
# Their count is that of one rank's part.
_BY_PARTS = ("allgather", "reducescatter", "alltoall", "gather", "scatter")

Call = dict[str, Any]


def with_collectives(capture: Capture, calls: pa.Table) -> Capture:
    """Add the collectives. The calls of a group share its kernel, which `ncclGroupEnd` launches."""
    rows = np.flatnonzero(collective_kernels(capture.dispatches))
    if not len(rows) or not (batches := dict(_batches(calls))):
        return capture
    kernels, launching, members = capture.dispatches.take(rows), calls.take([*batches]), [*batches.values()]
    launched = middles(capture.api_calls, launch_calls(kernels, capture.api_calls))
    around = enclosing(launching, launched)[0]
    # Where HIP's calls are not traced, a kernel has the correlation id of RCCL's.
    batch_of = np.where(around < 0, launch_calls(kernels, launching), around).tolist()
    counts = Counter(batch_of)
    described = {batch: _describe(members[batch], count) for batch, count in counts.items() if batch >= 0}
    found = [
        (id, *described[batch])
        for id, batch in zip(integers(kernels["id"]).tolist(), batch_of, strict=True)
        if batch >= 0
    ]
    columns = dict(zip(events.COLLECTIVES.names, zip(*found, strict=True), strict=False))
    return replace(capture, collectives=recorded(make_table(events.COLLECTIVES, columns)))


def _batches(calls: pa.Table) -> Iterator[tuple[int, list[Call]]]:
    """Give the row of each call that launches, with the collectives that it launches."""
    depths: Counter[object] = Counter()
    waiting: dict[object, list[Call]] = defaultdict(list)
    order = np.argsort(integers(calls["start_ns"]), kind="stable")
    for row, call in zip(order.tolist(), calls.take(order).to_pylist(), strict=True):
        thread = call["process"], call["thread"]
        if call["name"] == "ncclGroupStart":
            depths[thread] += 1
        elif call["name"] == "ncclGroupEnd":
            depths[thread] = max(depths[thread] - 1, 0)
        elif found := _COLLECTIVE.fullmatch(call["name"] or ""):
            waiting[thread].append(call | {"name": found[1].lower().replace("bcast", "broadcast")})
        if not depths[thread] and thread in waiting:
            yield row, waiting.pop(thread)


def _describe(calls: list[Call], kernels: int) -> tuple[str, int | None, int | None]:
    """Give the name, bytes and group size of each of the kernels that some calls share."""
    names, groups = sorted({call["name"] for call in calls}), {call["group_size"] for call in calls}
    name = "sendrecv" if names == ["recv", "send"] else " and ".join(names)
    group = groups.pop() if len(groups) == 1 else None
    sizes, size = [*map(_bytes, calls)], None
    if None not in sizes and (len(names) == 1 or name == "sendrecv"):
        totals: Counter[str] = Counter()
        for call, own in zip(calls, sizes, strict=True):
            totals[call["name"]] += own or 0
        # One thread that drives several GPUs makes the same call for each.
        if kernels == 1 or (len(set(sizes)) == 1 and len(calls) % kernels == 0):
            size = max(totals.values()) // kernels
    return name, size if size is None or 0 <= size < 1 << 62 else None, group


def _bytes(call: Call) -> int | None:
    parts = call["group_size"] if call["name"] in _BY_PARTS else 1
    return None if call["bytes"] is None or not parts else int(call["bytes"] * parts)
