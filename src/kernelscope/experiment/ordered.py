"""Where a line of cells along an ordered axis gets slower, and where it breaks."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from kernelscope.core.comparison import Comparison
from kernelscope.experiment.design import Point
from kernelscope.experiment.history import History, all_passed, decides_status
from kernelscope.experiment.matrix import Cell
from kernelscope.experiment.statistics import Family

State = Literal["untried", "works", "broken", "untestable"]

# Builds differ by this much for no cause that a bisection could name.
MIN_LOSS = 0.02
# With no interval to say what is chance, a loss must be this large.
_UNTESTED_LOSS, _TINY = 0.1, 1e-12
# These say nothing of the version itself. 125 is the exit code with which a script makes `git bisect` skip one.
_UNTESTABLE, _SKIP_CODE = ("build_failed", "image_missing", "command_missing", "disk_full"), 125


@dataclass(frozen=True)
class Loss:
    """Places in a line: the last good one, and the first that is slower. `comparison` is None if it is broken."""

    good: int
    bad: int
    comparison: Comparison | None = None

    @property
    def size(self) -> float:
        """How much is lost, as a log ratio."""
        return abs(math.log(self.comparison.ratio)) if self.comparison else math.inf


def state_of(point: Point, history: History, environment: str) -> State:
    """Tell what a cell shows of its version."""
    runs = history.runs(environment, point.id)
    if isinstance(point, Cell) and history.failed_build(point):
        return "untestable"
    for run in runs.values():
        if (failure := run.outcome.failure) and decides_status(run):
            return "untestable" if failure.name in _UNTESTABLE or run.exit_code == _SKIP_CODE else "broken"
    stage = point.main_step.stage if isinstance(point, Cell) else "bench"
    return "works" if all_passed(runs) and any(run.stage == stage for run in runs.values()) else "untried"


def first_broken(states: Sequence[State]) -> Loss | None:
    """Find the first broken version after one that works."""
    good = None
    for at, state in enumerate(states):
        if state == "broken" and good is not None:
            return Loss(good, at)
        good = at if state == "works" else good
    return None


def slowdowns(line: Sequence[Point], family: Family, confidence: float | None = None) -> Iterator[Loss]:
    """Find each version that is worse than the best since the last such one.

    A `confidence` takes the place of the family's own, which is corrected for all its comparisons.
    """

    def compare(a: int, b: int) -> Comparison | None:
        pair = line[a], line[b]
        found = family.compare_alone(*pair, confidence) if confidence else family.compare([pair])
        return found if found and found.low is not None else _without_interval(family, *pair, found)

    since: list[int] = []
    best = 0
    for at in (at for at, point in enumerate(line) if point.id in family.values):
        found = compare(best, at) if since else None
        since.append(at)
        if found and found.verdict == "worse" and abs(math.log(found.ratio)) > MIN_LOSS:
            loss = _locate(since[since.index(best) :], compare, found)
            yield loss
            since, best = since[since.index(loss.bad) :], at
        elif len(since) == 1 or (found and (found.ratio > 1) == (family.better == "higher")):
            best = at


def _without_interval(family: Family, a: Point, b: Point, found: Comparison | None) -> Comparison:
    """Judge by the means alone, as after one run or at a figure of 0."""
    was, now = (max(family.means[point.id], _TINY) for point in (a, b))
    ratio = found.ratio if found else min(max(now / was, _TINY), 1 / _TINY)
    is_worse = (ratio < 1) == (family.better == "higher") and abs(math.log(ratio)) > _UNTESTED_LOSS
    return Comparison(ratio, None, None, "worse" if is_worse else "unclear")


def _locate(places: list[int], compare: Callable[[int, int], Comparison | None], whole: Comparison) -> Loss:
    """Find the step between the first and the last place. It may lie before the first version that proves it."""
    lost = math.log(whole.ratio)
    while (
        len(places) > 2 and (found := compare(places[0], places[-2])) and math.log(found.ratio) / lost > 0.5
    ):
        places = places[:-1]
    step = compare(places[-2], places[-1])
    return Loss(places[-2], places[-1], step if step and step.verdict == "worse" else whole)
