"""A tuning, and its use, on a terminal."""

import shlex

from kernelscope.gemm.cuda.tuning import Tuning
from kernelscope.report.terminal import plain, print_table, say
from kernelscope.report.units import duration, times
from kernelscope.speedups.cublas.routing import Routing


def print_tuning(tuning: Tuning, folder: str | None) -> None:
    """Print what was found for each GEMM, and how to use it."""
    rows = (
        (
            tuned.label,
            duration(tuned.default_ns),
            duration(winner.time_ns if winner else None),
            times(winner.speedup.ratio if winner else None),
            winner.name if winner else plain(tuned.note, "dim"),
        )
        for tuned in tuning.gemms
        for winner in [tuned.winner]
    )
    print_table(["GEMM (m x n x k)", ">cuBLAS", ">tuned", ">speed-up", "winner"], rows)
    say(f"{len(tuning.plans)} of {len(tuning.gemms)} GEMMs have a winner on the {tuning.gpu.name}.")
    if tuning.plans and folder:
        say(f"Use them with: kernelscope apply {shlex.quote(folder)} -- PROGRAM")


def print_routing(routing: Routing) -> None:
    """Say how many calls were rerouted. The program owns stdout, so this goes to stderr."""
    verified = sum(use.state == "verified" for use in routing.winners)
    if routing.rerouted or verified:
        checked = f" {verified} winners agreed with cuBLAS on live data." if verified else ""
        say(
            f"kernelscope rerouted {routing.rerouted:,} of {routing.calls:,} GEMM calls.{checked}",
            stderr=True,
        )
