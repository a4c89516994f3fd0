"""A capture's kernels, by total time."""

import msgspec
import pyarrow as pa
import pyarrow.compute as pc


class KernelSummary(msgspec.Struct, frozen=True, kw_only=True):
    """All dispatches of one kernel."""

    name: str
    dispatch_count: int
    total_ns: int


def summarise_kernels(dispatches: pa.Table) -> list[KernelSummary]:
    """Total the dispatches by kernel, costliest first."""
    durations = pc.subtract(dispatches["end_ns"], dispatches["start_ns"]).fill_null(0)
    table = pa.table({"name": dispatches["kernel"], "ns": durations})
    rows = table.group_by("name").aggregate([("ns", "count"), ("ns", "sum")]).to_pylist()
    kernels = [
        KernelSummary(name=r["name"], dispatch_count=r["ns_count"], total_ns=r["ns_sum"]) for r in rows
    ]
    return sorted(kernels, key=lambda kernel: (-kernel.total_ns, kernel.name))
