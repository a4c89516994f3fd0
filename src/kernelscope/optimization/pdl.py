"""Tries PDL on top of the other speed-ups, and keeps it only if it gains.

It comes after their comparison, and is never timed in recorded runs: a kernel that waits on the GPU counts as busy.
"""

from functools import partial

import msgspec

from kernelscope.optimization.figure import Figure
from kernelscope.optimization.paired_runs import compare_total
from kernelscope.optimization.result import Optimization
from kernelscope.optimization.trial import ProgramFailed, Trial
from kernelscope.profile.capture import Capture
from kernelscope.speedups.speedup import SearchContext
from kernelscope.speedups.table import PDL, find_speedups


def try_pdl(
    result: Optimization, job: SearchContext, capture: Capture, trial: Trial, figure: Figure, pairs: int
) -> Optimization:
    """Give the result with notes on what became of PDL. If it gains, it is left in the tuning."""
    found, is_kept = PDL.search(job, capture), False
    try:
        is_kept, why = _gains(job, trial, figure, pairs) if found.has_winners else (False, found.notes[0])
    finally:
        if not is_kept:
            PDL.discard(job.tuning)
    if not is_kept:
        return msgspec.structs.replace(result, notes=(*result.notes, f"PDL was not kept: {why}"))
    summary, check = found.notes
    notes = *result.notes, f"PDL was kept: {why}", check
    return msgspec.structs.replace(result, notes=notes, took_effect={**result.took_effect, "pdl": summary})


def _gains(job: SearchContext, trial: Trial, figure: Figure, pairs: int) -> tuple[bool, str]:
    parts = {speedup: speedup.open(file) for speedup, file in find_speedups(job.tuning)}
    pdl = parts.pop(PDL)
    others = [*parts.values()]
    plain, changed = partial(trial.time, tuned=others), partial(trial.time, tuned=[*others, pdl])
    try:
        gain = compare_total(plain, changed, "pdl", figure, pairs, False, job.progress)[0]
    except ProgramFailed as failure:
        return False, failure.brief
    verdict, hint = gain.speedup.verdict, ""
    if verdict != "better" and not figure.metric and not figure.unit:
        hint = ". With --metric, the program's start would not count"
    return (
        verdict == "better",
        f"its own speed-up by {gain.name} was {gain.speedup.ratio:.3f} ({verdict}){hint}",
    )
