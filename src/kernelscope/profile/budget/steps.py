"""Finds a GPU's steps, and tells the warm-up from the steady state."""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np

from kernelscope.profile.arrays import Array, integers, pick, text_codes
from kernelscope.profile.budget.work import COPY, Work
from kernelscope.profile.capture import Capture
from kernelscope.profile.nesting import NO_TIME, spans

_STEP = re.compile(r"(?i)(ProfilerStep|(?:train(?:ing)?[ _]?)?(?:step|iter(?:ation)?|batch))[ _#:=]*\d*")
# A leading step that takes this much longer than the later ones is warm-up.
_WARM_UP_FACTOR = 1.25
_MIN_REPEATS = 3
_MAX_ANCHORS = 50


@dataclass(frozen=True)
class FoundSteps:
    """Step i lasts from `bounds[i]` to `bounds[i + 1]`, where its last work ends. So a wait belongs to the next."""

    found_by: Literal["ranges", "repetition"]
    bounds: Array

    @property
    def warm_up_count(self) -> int:
        """How many leading steps are slow, up to half of all."""
        times = np.diff(self.bounds)
        half = len(times) // 2
        return int(np.append(times[:half] > _WARM_UP_FACTOR * np.median(times[half:]), False).argmin())


def find_steps(capture: Capture, work: Work) -> FoundSteps | None:
    """Use the program's ranges, or else the repetition of its kernels. Steps must hold most of the work."""
    if (bounds := _by_ranges(capture, work)) is not None and _inside(work, bounds).mean() >= 0.5:
        return FoundSteps("ranges", bounds)
    if (bounds := _by_repetition(work)) is not None:
        times = work.end - work.start
        if 2 * times[_inside(work, bounds)].sum() >= times.sum():
            return FoundSteps("repetition", bounds)
    return None


def _inside(work: Work, bounds: Array) -> Array:
    inside: Array = (work.start >= bounds[0]) & (work.end <= bounds[-1])
    return inside


def _by_ranges(capture: Capture, work: Work) -> Array | None:
    if (ranges := capture.ranges) is None:
        return None
    codes, names = text_codes(ranges["name"])
    start, end = spans(ranges)
    families = np.array([found[1] if (found := _STEP.fullmatch(name)) else "" for name in names] or [""])
    chosen = (families != "")[codes] & (start != NO_TIME)
    asked = work.start
    if capture.api_calls is not None and (work.call >= 0).any():
        # Backward kernels are launched by another thread, so a step holds all that its process launches meanwhile.
        asked = pick(spans(capture.api_calls)[0], work.call, NO_TIME)
        launchers = integers(capture.api_calls["process"])[work.call[work.call >= 0]]
        chosen &= integers(ranges["process"]) == _commonest(launchers)
    if not chosen.any():
        return None
    present = families[codes[chosen]]
    chosen[chosen] = present == ("ProfilerStep" if "ProfilerStep" in present else _commonest(present))
    order = np.argsort(start[chosen])
    start, end = start[chosen][order], end[chosen][order]
    step = np.searchsorted(start, asked, "right") - 1
    return _bounds(work.start, work.end, np.where(asked < pick(end, step, NO_TIME), step, -1))


def _commonest(values: Array) -> object:
    distinct, counts = np.unique(values, return_counts=True)
    return distinct[counts.argmax()]


def _by_repetition(work: Work) -> Array | None:
    """Look for the rarest kernel that recurs after equally many others: it runs once a step, not once a layer."""
    kernels = work.kind != COPY
    codes = work.kernel[kernels]
    distinct, firsts, counts = np.unique(codes, return_index=True, return_counts=True)
    order = np.lexsort((firsts, counts))
    for anchor in distinct[order[counts[order] >= _MIN_REPEATS][:_MAX_ANCHORS]]:
        places = np.flatnonzero(codes == anchor)
        lengths = np.diff(places)
        period = int(np.bincount(lengths).argmax())
        regular = np.flatnonzero(lengths == period)
        if period < 2 or len(regular) < 2 or 2 * len(regular) * period < len(codes):
            continue
        # The anchor may lie anywhere in a step, which begins where the repetition does.
        first = places[regular[0]]
        lead = min(first, period - 1)
        same = codes[first - lead : first] == codes[first - lead + period : first + period]
        begins = np.unique((places - np.append(same[::-1], False).argmin()).clip(0))
        step = np.searchsorted(begins, np.arange(len(codes)), "right") - 1
        step[begins[-1] + period :] = -1
        return _bounds(work.start[kernels], work.end[kernels], step)
    return None


def _bounds(start: Array, end: Array, step: Array) -> Array | None:
    if not (own := step >= 0).any():
        return None
    ends = np.full(step.max() + 1, NO_TIME)
    np.maximum.at(ends, step[own], end[own])
    return np.append(start[own].min(), np.maximum.accumulate(ends[ends != NO_TIME]))
