"""A ranking of GEMMs, on a terminal and as JSON."""

from typing import Any

import msgspec

from kernelscope.gemm.ranking import Ranking
from kernelscope.report.terminal import print_table, say
from kernelscope.report.units import duration, share, times


def gemm_list_json(ranking: Ranking, top: int | None = None) -> dict[str, Any]:
    """Give each Gemm's fields beside its figures, in one object."""
    whole: dict[str, Any] = msgspec.to_builtins(ranking)
    whole["gemms"] = [{**row.pop("gemm"), **row} for row in whole["gemms"][:top]]
    return whole


def print_gemm_list(ranking: Ranking, top: int | None = None) -> None:
    """Print the costliest GEMMs."""
    total = sum(row.total_ns for row in ranking.gemms)
    rows = (
        (
            row.gemm.label,
            f"{row.calls:,}",
            ("" if row.measured else "~") + duration(row.total_ns),
            share(row.total_ns, total),
            duration(row.total_ns / row.calls) if row.measured else "-",
            duration(row.floor_ns),
            times(row.roofline_distance),
        )
        for row in ranking.gemms[:top]
    )
    print_table(["GEMM (m x n x k)", ">calls", ">time", ">share", ">a call", ">floor", ">over floor"], rows)
    say(f"{sum(row.calls for row in ranking.gemms):,} calls of {len(ranking.gemms):,} distinct GEMMs.")
    assumed = " (assumed: name yours with --arch)" if ranking.device_assumed else ""
    say(f"The floor is one call's time on the roofline of the {ranking.device}{assumed}.", "dim")
    if not all(row.measured for row in ranking.gemms):
        say("~ marks an estimate from the floor: those calls were not timed.", "dim")
