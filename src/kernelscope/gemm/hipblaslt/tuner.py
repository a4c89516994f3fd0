"""Searches each GEMM's kernels, then times the winner against the library's own choice."""

import statistics
import time
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from kernelscope.core.atomic import write_atomic
from kernelscope.core.comparison import compare
from kernelscope.core.errors import InputError, KernelscopeError, Progress
from kernelscope.core.gemm import Gemm
from kernelscope.gemm.hipblaslt.bench_client import Bench, BenchFailed, Found
from kernelscope.gemm.hipblaslt.tuning import MANIFEST, Choice, HipblasltTuning, read_tuning, write_tuning
from kernelscope.gemm.ranking import LAUNCH_NS, RankedGemm
from kernelscope.gemm.tuning_folder import locked

# The bench's own 1,000 repeats of each of hundreds of kernels would take hours on a large GEMM.
_TIMING_NS_PER_KERNEL = 5e6
_PAIRS = 3


def tune(
    rows: Sequence[RankedGemm], bench: Bench, folder: Path, budget: float | None, progress: Progress
) -> HipblasltTuning:
    """Tune the costliest first, and store the tuning after each. No search starts after `budget` seconds."""
    with locked(folder):
        return _tune(rows, bench, folder, budget, progress)


def _tune(
    rows: Sequence[RankedGemm], bench: Bench, folder: Path, budget: float | None, progress: Progress
) -> HipblasltTuning:
    tuning = read_tuning(folder) if (folder / MANIFEST).exists() else HipblasltTuning()
    choices = {row.gemm: Choice(gemm=row.gemm, note="the budget ran out", settled=False) for row in rows}
    choices |= {choice.gemm: choice for choice in tuning.gemms if choice.settled}
    began, failures = time.monotonic(), []
    # A result for another workspace stays until a new one takes its place.
    known = {gemm for gemm, old in choices.items() if old.settled and old.workspace_bytes == bench.workspace}
    for done, row in enumerate(row for row in rows if row.gemm not in known):
        if done and budget is not None and time.monotonic() - began > budget:
            break
        progress(f"tuning {row.gemm.label}", done, len(rows))
        repeats = max(5, min(1000, round(_TIMING_NS_PER_KERNEL / (row.floor_ns + LAUNCH_NS))))
        try:
            found = bench.search(row.gemm, repeats)
            tuning = _for_this_library(tuning, found, folder)
            choice = _confirm(row.gemm, found, bench, 4 * repeats)
            choices[row.gemm] = replace(choice, workspace_bytes=bench.workspace)
        except BenchFailed as why:
            if not choices[row.gemm].settled:
                choices[row.gemm] = Choice(gemm=row.gemm, note=str(why), settled=False)
            failures.append(f"{row.gemm.label}: {why}")
        if tuning.library_version:
            write_tuning(replace(tuning, gemms=tuple(choices.values())), folder)
    if not any(choice.settled for choice in choices.values()):
        raise KernelscopeError(f"no GEMM could be tuned. {failures[0]}")
    tuning = replace(tuning, gemms=tuple(choices.values()))
    write_tuning(tuning, folder)
    return tuning


def _for_this_library(tuning: HipblasltTuning, found: Found, folder: Path) -> HipblasltTuning:
    here = replace(tuning, library_version=found.version, arch=found.arch, compute_units=found.cus)
    if tuning.library_version and here != tuning:
        raise InputError(
            f"{folder} is for {tuning.setting}, and this is {here.setting}. "
            "Indices do not carry over: choose another -o"
        )
    return here


def _confirm(gemm: Gemm, found: Found, bench: Bench, repeats: int) -> Choice:
    """Time afresh, through an override file: the least of hundreds of noisy timings is biased low."""
    index = found.timing.solution
    if not index:
        return Choice(gemm=gemm, solution_index=index, note="an override file cannot name solution 0")
    trial = HipblasltTuning(library_version=found.version, gemms=(Choice(gemm=gemm, lines=found.lines),))
    override = bench.scratch / "trial.txt"
    write_atomic(override, trial.override_text)
    pairs = [
        (bench.time_choice(gemm, repeats, None), bench.time_choice(gemm, repeats, override))
        for _ in range(_PAIRS)
    ]
    default, tuned = ([timing.ns for timing in side] for side in zip(*pairs, strict=True))
    choice = Choice(gemm=gemm, solution_index=index, default_ns=statistics.median(default))
    if pairs[0][1].solution not in (None, index):
        return replace(choice, note="hipBLASLt did not take the winner from an override file")
    if pairs[0][0].solution == index:
        # Its row stays, so that a similar GEMM's row does not take its place.
        return replace(choice, lines=found.lines, note="hipBLASLt's own choice is the fastest")
    speedup = compare(tuned, default)
    choice = replace(choice, time_ns=statistics.median(tuned), speedup=speedup)
    if speedup.ratio < 1:
        return replace(choice, note="the winner was slower when timed again")
    return replace(choice, lines=found.lines)
