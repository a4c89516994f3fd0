"""What to do about the parts of a time budget that are not compute."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from kernelscope.advice.step import Step
from kernelscope.core.words import plural
from kernelscope.profile.budget.gpus import Run
from kernelscope.profile.budget.results import Budget, IdleCause, Place

# With no calls to tell, a longer wait is taken for the program's own work, and not the cost of a launch.
_LAUNCH_GAP_NS = 100_000
# Even kernels that are queued in time start this long after one another.
_LEAST_GAP_NS = 2_000
_GRAPHS = "Launch through CUDA or HIP graphs"
_REMEDIES = {
    "synchronization": (
        "Synchronise less often",
        "The host waited for the GPU, which then ran dry {times}. Keep results on the GPU, or read them a step later.",
    ),
    "data": (
        "Load data ahead of the GPU",
        "The GPU waited for the data loader {times}. Give it more workers, or prefetch.",
    ),
    "host": (
        "Shorten the host's long pauses",
        "The host launched nothing for over 1 ms, {times}. Cache that work, or move it out of the loop.",
    ),
}


def budget_steps(run: Run) -> Iterator[Step]:
    """Give a step for each part of the steady state, summed over the GPUs."""
    budgets = [budget.steady for budget in run.budgets]
    yield from _copies(budgets)
    yield from _communication(budgets)
    yield from _launches(run, _idle(budgets, "launches"))
    for kind, (title, evidence) in _REMEDIES.items():
        if causes := _idle(budgets, kind):
            text = evidence.format(times=plural(sum(cause.count for cause in causes), "time"))
            yield _step(
                kind, title, text, _total(causes), [place for cause in causes for place in cause.places]
            )


def _idle(budgets: Sequence[Budget], kind: str) -> list[IdleCause]:
    return [cause for budget in budgets for cause in budget.idle_causes if cause.cause == kind]


def _total(causes: Sequence[IdleCause]) -> int:
    return sum(cause.total_ns for cause in causes)


def _step(kind: str, title: str, evidence: str, saving: float, places: Sequence[Place]) -> Step:
    if not places:
        return Step(kind, title, evidence, saving)
    worst = max(places, key=lambda place: place.total_ns)
    return Step(kind, title, f"{evidence} The costliest place is {worst.label}.", saving, line=worst.line)


def _copies(budgets: Sequence[Budget]) -> Iterator[Step]:
    kinds = [copies for budget in budgets for copies in budget.copies or ()]
    if not kinds:
        return
    exposed: Counter[tuple[str | None, bool | None]] = Counter()
    for one in kinds:
        exposed[one.kind, one.pageable] += one.exposed_ns
    [((kind, pageable), _)] = exposed.most_common(1)
    worst = [one for one in kinds if (one.kind, one.pageable) == (kind, pageable)]
    if pageable:
        title = "Copy through pinned memory"
        remedy = "Pageable memory is staged, and blocks the host: use pin_memory=True and non_blocking=True."
    elif kind in ("DtoD", "memset"):
        title, remedy = "Copy and clear less on the GPU", "Work in place, or fuse it into a kernel."
    else:
        title, remedy = (
            "Copy less, or overlap copies with compute",
            "Keep data on the GPU, or prefetch on another stream.",
        )
    count = sum(one.count for one in worst)
    what = (
        plural(count, "memset")
        if kind == "memset"
        else f"{count:,} {kind or 'other'} cop{'y' if count == 1 else 'ies'}"
    )
    yield _step(
        "copies",
        title,
        f"No kernel runs during these copies. The most time goes to {what}. {remedy}",
        sum(budget.copy_ns or 0 for budget in budgets) + _total(_idle(budgets, "copies")),
        [place for one in worst for place in one.places],
    )


def _communication(budgets: Sequence[Budget]) -> Iterator[Step]:
    waits = _idle(budgets, "communication")
    yield _step(
        "communication",
        "Overlap communication with compute",
        "This is the time of collectives that no compute hides. It includes the wait for the slowest rank.",
        sum(budget.communication_ns for budget in budgets) + _total(waits),
        [place for cause in waits for place in cause.places],
    )


def _launches(run: Run, causes: Sequence[IdleCause]) -> Iterator[Step]:
    gaps = np.concatenate([np.empty(0, np.int64), *run.unexplained])
    short = gaps[(gaps > _LEAST_GAP_NS) & (gaps < _LAUNCH_GAP_NS)]
    count = sum(cause.count for cause in causes) + len(short)
    how = "that the host made too late" if causes else f"for under {_LAUNCH_GAP_NS // 1000} us each"
    places = [place for cause in causes for place in cause.places]
    graphed = places and "GraphLaunch" in (max(places, key=lambda place: place.total_ns).call or "")
    yield _step(
        "launches",
        "Do less on the host between graph launches" if graphed else _GRAPHS,
        f"The GPU waited for {plural(count, 'launch', 'es')}{' ' if causes else ', '}{how}. "
        "A profiler itself adds some us to each.",
        _total(causes) + float(short.sum()),
        places,
    )
