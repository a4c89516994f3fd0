"""A tuning, and its use, on a terminal."""

import shlex
from collections.abc import Mapping

from kernelscope.gemm.cuda.tuning import Tuning
from kernelscope.gemm.hipblaslt.tuning import OVERRIDE_FILE, OVERRIDE_VARIABLE, HipblasltTuning
from kernelscope.gemm.tuning_folder import GemmTuning, tuning_folder
from kernelscope.report.terminal import plain, print_table, say
from kernelscope.report.units import duration, times


def print_tuning(tuning: GemmTuning, folder: str | None) -> None:
    """Print what was found for each GEMM, and how to use it."""
    winners = _print_cublas(tuning) if isinstance(tuning, Tuning) else _print_hipblaslt(tuning)
    if winners and folder:
        say(f"Use them with: kernelscope apply {shlex.quote(folder)} -- PROGRAM")
        if isinstance(tuning, HipblasltTuning):
            override = (tuning_folder(folder) / OVERRIDE_FILE).absolute()
            say(f"Or set {OVERRIDE_VARIABLE}={shlex.quote(str(override))}", "dim")


def _print_cublas(tuning: Tuning) -> int:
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
    return len(tuning.plans)


def _print_hipblaslt(tuning: HipblasltTuning) -> int:
    rows = (
        (
            choice.gemm.label,
            duration(choice.default_ns),
            duration(choice.time_ns),
            times(choice.speedup.ratio if choice.speedup else None),
            choice.speedup.verdict if choice.speedup else "",
            plain(choice.note, "dim") if choice.note else f"solution {choice.solution_index}",
        )
        for choice in tuning.gemms
    )
    print_table(["GEMM (m x n x k)", ">hipBLASLt", ">tuned", ">speed-up", "verdict", "winner"], rows)
    changed = sum(choice.wins for choice in tuning.gemms)
    say(f"{changed} of {len(tuning.gemms)} GEMMs get another kernel of hipBLASLt {tuning.library_version}.")
    return changed


def print_effects(effects: Mapping[str, str]) -> None:
    """Say what each speed-up did. The program owns stdout, so this goes to stderr."""
    for summary in effects.values():
        say(f"kernelscope {summary}.", stderr=True)
