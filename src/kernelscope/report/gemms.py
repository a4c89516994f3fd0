"""A ranking of GEMMs, on a terminal and as JSON."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec

from kernelscope.core.gemm import Gemm
from kernelscope.gemm.ranking import Ranking
from kernelscope.report.terminal import print_table, say
from kernelscope.report.units import duration, share, times

# A terminal table of more rows takes seconds to draw, and nobody reads it.
_USUAL_ROWS = 200


def gemm_list_json(ranking: Ranking, top: int | None = None) -> dict[str, Any]:
    """Give each Gemm's fields beside its figures, in one object."""
    whole: dict[str, Any] = msgspec.to_builtins(ranking)
    whole["gemms"] = [{**row.pop("gemm"), **row} for row in whole["gemms"][:top]]
    return whole


def distinct_labels(gemms: Sequence[Gemm]) -> list[str]:
    """Label Gemms, adding the fields that tell apart those which would have the same label."""
    alike = defaultdict(list)
    for gemm in gemms:
        alike[gemm.label].append(_flat(gemm))
    labels = []
    for gemm in gemms:
        others = alike[gemm.label]
        own = [
            f"{name}={value}"
            for name, value in _flat(gemm).items()
            if any(other.get(name) != value for other in others) and value not in (None, False)
        ]
        labels.append(f"{gemm.label} ({', '.join(own[:3])})" if own else gemm.label)
    return labels


def _flat(gemm: Gemm) -> dict[str, Any]:
    fields: dict[str, Any] = msgspec.to_builtins(gemm)
    nested = (fields.pop("cublas") or {}) | (fields.pop("hipblaslt") or {})
    return fields | nested


def print_gemm_list(ranking: Ranking, top: int | None = None) -> None:
    """Print the costliest GEMMs."""
    shown = ranking.gemms[: top or _USUAL_ROWS]
    total = sum(row.total_ns for row in ranking.gemms)
    rows = (
        (
            label,
            f"{row.calls:,}",
            ("" if row.measured else "~") + duration(row.total_ns),
            share(row.total_ns, total),
            duration(row.total_ns / row.calls) if row.measured else "-",
            duration(row.floor_ns),
            times(row.roofline_distance),
        )
        for row, label in zip(shown, distinct_labels([row.gemm for row in shown]), strict=True)
    )
    print_table(["GEMM (m x n x k)", ">calls", ">time", ">share", ">a call", ">floor", ">over floor"], rows)
    say(f"{sum(row.calls for row in ranking.gemms):,} calls of {len(ranking.gemms):,} distinct GEMMs.")
    if len(shown) < len(ranking.gemms):
        say(f"These are the {len(shown):,} costliest. See more with --top N, or all with --json.", "dim")
    assumed = " (assumed: name yours with --arch)" if ranking.device_assumed else ""
    say(f"The floor is one call's time on the roofline of the {ranking.device}{assumed}.", "dim")
    if not all(row.measured for row in ranking.gemms):
        say("~ marks an estimate from the floor: those calls were not timed.", "dim")
