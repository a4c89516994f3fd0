"""Compares two captures, kernel by kernel."""

import math
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
from scipy import special

from kernelscope.binary.demangle import display_name
from kernelscope.core.comparison import Comparison, judge
from kernelscope.profile.analysis import Analysis, Changes, KernelAnalysis, KernelChange
from kernelscope.profile.arrays import Array
from kernelscope.profile.findings import summarise
from kernelscope.profile.selection import Filters
from kernelscope.profile.study import Study, study_profile


def compare_captures(a: Analysis, b: Analysis, study_a: Study, study_b: Study) -> Changes:
    """Match kernels by name, whichever profiler spelled it."""
    ours, theirs = _by_name(a), _by_name(b)
    changes = []
    for name in filter(theirs.__contains__, ours):
        time = compare_times(_times(study_a, ours[name].rank), _times(study_b, theirs[name].rank))
        changes.append(
            KernelChange(
                name=ours[name].display_name,
                a=ours[name],
                b=theirs[name],
                ratio=time.ratio if time else None,
                low=time.low if time else None,
                high=time.high if time else None,
                verdict=time.verdict if time else "unclear",
            )
        )
    return Changes(
        a=a.path,
        b=b.path,
        a_total_ns=a.total_ns,
        b_total_ns=b.total_ns,
        kernels=changes,
        only_in_a=[kernel.display_name for name, kernel in ours.items() if name not in theirs],
        only_in_b=[kernel.display_name for name, kernel in theirs.items() if name not in ours],
    )


def compare_times(a: Array, b: Array) -> Comparison | None:
    """Give the ratio of the mean times, with a 95% interval by the delta method.

    Equally many launches are taken in pairs, which cancels what a kernel's groups add to its spread.
    """
    if not (len(a) and len(b) and a.mean() > 0 and b.mean() > 0):
        return None
    ratio, fewest = float(b.mean() / a.mean()), min(len(a), len(b))
    if fewest < 2:
        return Comparison(ratio, None, None, "unclear")
    a, b = a / a.mean(), b / b.mean()
    variance = (
        (b - a).var(ddof=1) / fewest if len(a) == len(b) else a.var(ddof=1) / len(a) + b.var(ddof=1) / len(b)
    )
    reach = math.exp(min(float(special.stdtrit(fewest - 1, 0.975)) * math.sqrt(variance), 100))
    return Comparison(
        ratio, ratio / reach, ratio * reach, judge(ratio / reach, ratio * reach, better="lower")
    )


def _by_name(analysis: Analysis) -> dict[str, KernelAnalysis]:
    kernels: dict[str, KernelAnalysis] = {}
    for kernel in analysis.kernels:
        name = kernel.display_name.replace(" ", "")
        kernels[kernel.name + f"#{kernel.rank}" if name in kernels else name] = kernel
    return kernels


def _times(study: Study, rank: int) -> Array:
    rows = study.rows[study.ranks[study.rows] == rank]
    times: Array = study.evaluator.durations[rows[np.argsort(study.launches[rows])]]
    return times[~np.isnan(times)]


def compare_profiles(baseline: Path, path: Path, filters: Filters) -> tuple[Study, Analysis]:
    """Analyse a profile, with its changes from a baseline."""
    before = study_profile(baseline, filters)
    # A rank is the baseline's: in the other capture, the same kernel may have another.
    names = [
        display_name(before.all_kernels[int(one)].name) if str(one).isdecimal() else one
        for one in filters.kernels
    ]
    after = study_profile(path, replace(filters, kernels=names))
    a, b = summarise(before), summarise(after)
    notes = [*b.notes, *(f"{baseline}: {note}" for note in a.notes if note not in b.notes)]
    return after, msgspec.structs.replace(b, comparison=compare_captures(a, b, before, after), notes=notes)
