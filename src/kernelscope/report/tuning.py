"""A tuning, and its use, on a terminal."""

import shlex
from collections.abc import Mapping

from kernelscope.gemm.cuda.tuning import Tuning
from kernelscope.report.terminal import plain, print_table, say
from kernelscope.report.units import duration, times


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


def print_effects(effects: Mapping[str, str]) -> None:
    """Say what each speed-up did. The program owns stdout, so this goes to stderr."""
    for summary in effects.values():
        say(f"kernelscope {summary}.", stderr=True)
