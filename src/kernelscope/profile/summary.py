"""A capture's kernels, by total time."""

import msgspec
import numpy as np
import pyarrow as pa

from kernelscope.profile.arrays import Array, text_codes
from kernelscope.profile.capture import durations


class KernelSummary(msgspec.Struct, frozen=True, kw_only=True):
    """All dispatches of one kernel."""

    name: str
    dispatch_count: int
    total_ns: int


def rank_kernels(dispatches: pa.Table) -> tuple[list[KernelSummary], Array]:
    """Total the dispatches by kernel, costliest first, and give each dispatch its kernel's rank."""
    codes, names = text_codes(dispatches["kernel"])
    counts = np.bincount(codes, minlength=len(names))
    totals = np.bincount(codes, np.nan_to_num(durations(dispatches)), len(names))
    order = sorted(np.flatnonzero(counts).tolist(), key=lambda c: (-totals[c], -counts[c], names[c]))
    rank_of_code = np.zeros(len(names), np.int64)
    rank_of_code[order] = np.arange(len(order))
    kernels = [
        KernelSummary(name=names[c], dispatch_count=int(counts[c]), total_ns=round(totals[c])) for c in order
    ]
    return kernels, rank_of_code[codes]
