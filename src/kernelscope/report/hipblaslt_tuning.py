"""A tuning for AMD on a terminal."""

import shlex

from kernelscope.gemm.hipblaslt.tuning import OVERRIDE_FILE, OVERRIDE_VARIABLE, HipblasltTuning
from kernelscope.gemm.tuning_folder import tuning_folder
from kernelscope.report.terminal import plain, print_table, say
from kernelscope.report.units import duration, times


def print_hipblaslt_tuning(tuning: HipblasltTuning, folder: str | None) -> None:
    """Print what was found for each GEMM, and how to use it."""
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
    if changed and folder:
        say(f"Use them with: kernelscope apply {shlex.quote(folder)} -- PROGRAM")
        say(
            f"Or set {OVERRIDE_VARIABLE}={shlex.quote(str((tuning_folder(folder) / OVERRIDE_FILE).absolute()))}",
            "dim",
        )
