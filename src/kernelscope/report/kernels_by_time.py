"""A capture's kernels on a terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from kernelscope.profile.summary import KernelSummary
from kernelscope.report.terminal import print_table, shorten
from kernelscope.report.units import duration, share


def print_kernels(kernels: Sequence[KernelSummary]) -> None:
    """Print kernels with their share of the time."""
    total = sum(kernel.total_ns for kernel in kernels)
    rows = (
        (duration(k.total_ns), share(k.total_ns, total), k.dispatch_count, shorten(k.name, 120))
        for k in kernels
    )
    print_table([">time", ">share", ">dispatches", "kernel"], rows)


def print_dispatches(dispatches: Sequence[Mapping[str, Any]]) -> None:
    """Print single dispatches."""
    rows = ((d["id"], duration(d["end_ns"] - d["start_ns"]), d["device"], d["stream"]) for d in dispatches)
    print_table([">dispatch", ">time", ">GPU", ">stream"], rows)
