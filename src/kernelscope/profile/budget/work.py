"""The kernels, copies and memsets of each GPU, as one timeline."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from kernelscope.profile import events
from kernelscope.profile.arrays import Array, integers, matching, text_codes
from kernelscope.profile.capture import Capture
from kernelscope.profile.nesting import NO_TIME, launch_calls, spans

COMPUTE, COMMUNICATION, COPY = range(3)


@dataclass(frozen=True)
class Work:
    """One GPU's work, by start. `row` is of the dispatches or the copies, and `call` of the API calls, or -1."""

    device: int | None
    start: Array
    end: Array
    kind: Array
    row: Array
    call: Array
    kernel: Array  # a code for its name, or -1


def collective_kernels(dispatches: pa.Table) -> Array:
    """Mark the dispatches of NCCL and RCCL."""
    return matching(dispatches["kernel"], "(?i)[nr]ccl")


def work_of_gpus(capture: Capture) -> Iterator[Work]:
    """Give the work that has times, by rising device."""
    kernels = capture.dispatches
    copies = events.COPIES.empty_table() if capture.copies is None else capture.copies

    def joined(column: Callable[[pa.Table], Array], kind: DTypeLike = np.int64) -> Array:
        return np.concatenate((column(kernels), column(copies)), dtype=kind, casting="unsafe")

    start, end = joined(lambda table: spans(table)[0]), joined(lambda table: spans(table)[1])
    device = joined(lambda table: integers(table["device"]))
    row = joined(lambda table: np.arange(len(table)), np.int32)
    call = joined(lambda table: launch_calls(table, capture.api_calls), np.int32)
    kind, kernel = np.full(len(row), COPY, np.int8), np.full(len(row), -1, np.int32)
    kind[: len(kernels)] = np.where(collective_kernels(kernels), COMMUNICATION, COMPUTE)
    kernel[: len(kernels)] = text_codes(kernels["kernel"])[0]
    # A copy with no GPU, beside kernels that have one, ran on the host.
    on_host = (kind == COPY) & (device < 0) & (device[: len(kernels)] >= 0).all()
    order = np.lexsort((start, device))
    order = order[((start != NO_TIME) & ~on_host)[order]]
    for own in np.split(order, np.flatnonzero(np.diff(device[order])) + 1) if len(order) else ():
        number = int(device[own[0]])
        yield Work(
            None if number < 0 else number, start[own], end[own], kind[own], row[own], call[own], kernel[own]
        )
