"""The kernels' time by operator, module, source line and collective."""

import re

import numpy as np

from kernelscope.profile.arrays import Array, first_rows, integers, row_codes, text_codes
from kernelscope.profile.attribution import Labels
from kernelscope.profile.budget.results import Collective, OperatorShare, Share
from kernelscope.profile.capture import Capture


def shares(labels: Labels | None, rows: Array, times: Array) -> list[Share] | None:
    """Total the chosen `rows` of the dispatches by label, costliest first."""
    if labels is None:
        return None
    rows = rows[labels.codes[rows] >= 0]
    counts, totals = (np.bincount(labels.codes[rows], weights) for weights in (None, times[rows]))
    found = (
        Share(name=labels.texts[code], total_ns=round(totals[code]), dispatch_count=int(counts[code]))
        for code in np.flatnonzero(counts)
    )
    return sorted(found, key=lambda share: (-share.total_ns, share.name))


def unattributed(found: list[Share] | list[OperatorShare] | None, total_ns: float) -> int | None:
    """Give the time that a table has no row for."""
    return None if found is None else round(total_ns) - sum(share.total_ns for share in found)


def collective_rows(capture: Capture) -> Array:
    """Give each collective the row of its dispatch, or -1."""
    import pyarrow.compute as pc

    assert capture.collectives is not None
    return integers(pc.index_in(capture.collectives["dispatch"], capture.dispatches["id"].combine_chunks()))


def collective_shares(capture: Capture, rows: Array, times: Array) -> list[Collective] | None:
    """Total the chosen `rows` of the dispatches by collective and size."""
    if (table := capture.collectives) is None:
        return None
    dispatches = collective_rows(capture)
    chosen = np.isin(dispatches, rows[times[rows] > 0])
    table = table.filter(chosen)
    kinds = row_codes(text_codes(table["name"])[0], integers(table["bytes"]), integers(table["group_size"]))
    found = []
    columns = (np.bincount(kinds, times[dispatches[chosen]]).tolist(), np.bincount(kinds).tolist())
    for row, total, count in zip(table.take(first_rows(kinds)).to_pylist(), *columns, strict=True):
        rate = None if row["bytes"] is None else row["bytes"] * count / total
        factor = _bus_factor(row["name"] or "", row["group_size"])
        found.append(
            Collective(
                name=row["name"] or "",
                bytes=row["bytes"],
                group_size=row["group_size"],
                dispatch_count=count,
                total_ns=round(total),
                algorithm_gb_per_s=rate,
                bus_gb_per_s=None if rate is None or factor is None else rate * factor,
            )
        )
    return sorted(found, key=lambda one: -one.total_ns)


def _bus_factor(name: str, ranks: int | None) -> float | None:
    """The bytes on a link for each byte of the message, as nccl-tests counts them."""
    plain = name.replace("_", "").lower()
    if plain in ("broadcast", "reduce", "send", "recv", "sendrecv"):
        return 1
    if not ranks or " and " in name or not re.search("allreduce|allgather|reducescatter|alltoall", plain):
        return None
    return (2 if "allreduce" in plain else 1) * (ranks - 1) / ranks
