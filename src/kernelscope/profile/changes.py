"""Compares two captures, by kernel and by operator."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
from scipy import special

from kernelscope.binary.demangle import display_name
from kernelscope.core.comparison import Comparison, judge
from kernelscope.profile.analysis import (
    Analysis,
    Changes,
    KernelAnalysis,
    KernelChange,
    OperatorChange,
    ShapeChange,
)
from kernelscope.profile.arrays import Array, integers, row_codes
from kernelscope.profile.budget.results import OperatorShare, Shape
from kernelscope.profile.findings import summarise
from kernelscope.profile.selection import Filters
from kernelscope.profile.study import Study, study_profile


def compare_captures(a: Analysis, b: Analysis, study_a: Study, study_b: Study) -> Changes:
    """Match kernels by name, whichever profiler spelled it."""
    ours, theirs = _by_name(a), _by_name(b)
    changes = []
    for name in filter(theirs.__contains__, ours):
        time = _compare_launches(*_launches(study_a, ours[name].rank), *_launches(study_b, theirs[name].rank))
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
        a_time_budget=a.time_budget,
        operators=None
        if a.operators is None or b.operators is None
        else _operators(a.operators, b.operators),
    )


def _operators(a: list[OperatorShare], b: list[OperatorShare]) -> list[OperatorChange]:
    sides = [{one.name: one for one in side} for side in (a, b)]
    changes = []
    for change in _paired(*sides):
        shapes = (
            {s.shapes: s for s in side[change.name].shapes} if change.name in side else {} for side in sides
        )
        changes.append(OperatorChange(**msgspec.structs.asdict(change), shapes=_paired(*shapes)))
    return changes


def _paired(
    a: Mapping[str, OperatorShare | Shape], b: Mapping[str, OperatorShare | Shape]
) -> list[ShapeChange]:
    absent = Shape(shapes="", total_ns=0, calls=0)
    changes = [
        ShapeChange(
            name=name, a_total_ns=old.total_ns, b_total_ns=new.total_ns, a_calls=old.calls, b_calls=new.calls
        )
        for name in {**a, **b}
        for old, new in [(a.get(name, absent), b.get(name, absent))]
    ]
    return sorted(changes, key=lambda one: -abs(one.b_total_ns - one.a_total_ns))


def _compare_launches(a: Array, a_grids: Array, b: Array, b_grids: Array) -> Comparison | None:
    """Stratify by grid where the captures mix grids differently, and weight each grid as b does."""
    grid = row_codes(*np.concatenate((a_grids, b_grids), axis=1))
    sides = ((a, grid[: len(a)]), (b, grid[len(a) :]))
    if not len(a) or not len(b) or not grid.any() or np.array_equal(sides[0][1], sides[1][1]):
        return compare_times(a, b)
    counts = np.array([np.bincount(own, minlength=grid.max() + 1) for _, own in sides])
    sums = np.array([np.bincount(own, times, grid.max() + 1) for times, own in sides])
    shared = (sums > 0).all(axis=0)
    # A kernel whose grids changed is compared as a whole.
    if (2 * sums[:, shared].sum(axis=1) <= sums.sum(axis=1)).any():
        return compare_times(a, b)
    means = sums / counts.clip(1)
    squares = np.array(
        [np.bincount(own, (t - m[own]) ** 2, len(m)) for (t, own), m in zip(sides, means, strict=True)]
    )
    counts, means, squares = counts[:, shared], means[:, shared], squares[:, shared]
    totals = means @ counts[1]
    ratio, freedom = float(totals[1] / totals[0]), int((counts - 1).sum(axis=1).min())
    # The spread of a grid that ran once is unknown.
    if not freedom or 2 * (means[1] * counts[1])[(counts < 2).any(axis=0)].sum() > totals[1]:
        return Comparison(ratio, None, None, "unclear")
    variances = squares / (counts - 1).clip(1) / counts @ counts[1] ** 2 / totals**2
    return _judged(ratio, float(variances.sum()), freedom)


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
    return _judged(ratio, variance, fewest - 1)


def _judged(ratio: float, variance: float, freedom: int) -> Comparison:
    reach = math.exp(min(float(special.stdtrit(freedom, 0.975)) * math.sqrt(variance), 100))
    return Comparison(
        ratio, ratio / reach, ratio * reach, judge(ratio / reach, ratio * reach, better="lower")
    )


def _by_name(analysis: Analysis) -> dict[str, KernelAnalysis]:
    kernels: dict[str, KernelAnalysis] = {}
    for kernel in analysis.kernels:
        name = kernel.display_name.replace(" ", "")
        kernels[kernel.name + f"#{kernel.rank}" if name in kernels else name] = kernel
    return kernels


def _launches(study: Study, rank: int) -> tuple[Array, Array]:
    """Give a kernel's times in order, and a row for each axis of its grid."""
    rows = study.rows[study.ranks[study.rows] == rank]
    rows = rows[np.argsort(study.launches[rows])]
    rows = rows[~np.isnan(study.evaluator.durations[rows])]
    grids = study.capture.dispatches.select(["grid_x", "grid_y", "grid_z"]).take(rows)
    return study.evaluator.durations[rows], np.array([integers(column) for column in grids.columns])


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
