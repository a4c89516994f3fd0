"""Spends a time budget on a program's GEMMs, dealt over the GPUs, and stores each result as it comes."""

import hashlib
import logging
import math
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path

import msgspec

from kernelscope.core.errors import InputError, Progress
from kernelscope.core.gemm import Gemm
from kernelscope.gemm.cuda.compiler import cached_code
from kernelscope.gemm.cuda.messages import Job
from kernelscope.gemm.cuda.plan import LibraryStep
from kernelscope.gemm.cuda.ranges import Task
from kernelscope.gemm.cuda.scope import why_not_tunable
from kernelscope.gemm.cuda.supervisor import Supervisor
from kernelscope.gemm.cuda.tuning import MANIFEST, TunedGemm, Tuning, read_tuning, write_tuning
from kernelscope.gemm.tuning_folder import locked

_DEFAULT_SECONDS_EACH = 3
_DEFAULT_SECONDS_AT_MOST = 600
_LEAST_SHARE = 0.5
_MOST_SECONDS = 60
_HINTS = 6


def allot(costs: Sequence[float], seconds: float) -> float:
    """Give the first of these GEMMs its part of the time left.

    Half of the time is shared evenly and half by the square root of cost: a search's returns diminish, and
    a cheap GEMM needs as many trials as a costly one to find anything. No GEMM gets less than a second, so
    a short budget goes to the costliest.
    """
    weights = [math.sqrt(cost) for cost in costs]
    part = _LEAST_SHARE / len(costs) + (1 - _LEAST_SHARE) * weights[0] / (sum(weights) or 1)
    return min(max(seconds * part, 1), _MOST_SECONDS)


def nearby_algos(gemm: Gemm, known: Iterable[TunedGemm]) -> tuple[str, ...]:
    """List the cuBLASLt algorithms that won on products of the same kind, the nearest in size first."""

    def kind(one: Gemm) -> tuple[str, ...]:
        return one.trans_a, one.trans_b, one.a_type, one.b_type, one.d_type, one.compute_type

    steps = [
        step
        for tuned in known
        for step in (tuned.winner.plan.steps if tuned.winner else ())
        if isinstance(step, LibraryStep) and kind(step.gemm) == kind(gemm)
    ]
    steps.sort(key=lambda step: sum(math.log(getattr(step.gemm, x) / getattr(gemm, x)) ** 2 for x in "mnk"))
    return tuple(dict.fromkeys(step.algo for step in steps))[:_HINTS]


def tune(
    tasks: Sequence[Task],
    supervisors: Sequence[Supervisor],
    folder: Path,
    budget: float | None,
    progress: Progress,
) -> Tuning:
    """Do the searches that the tuning in `folder` has not settled, in order. Each supervisor has a GPU."""
    fresh = Tuning(gpu=supervisors[0].setup.gpu, library_version=supervisors[0].library_version())
    with locked(folder):
        if not (folder / MANIFEST).exists():
            write_tuning(fresh, folder)
        tuning = _resume(folder, fresh, supervisors[0].setup.scratch_limit)
        return _Search(tuning, tasks, folder).run(supervisors, budget, progress)


def _resume(folder: Path, fresh: Tuning, scratch_limit: int) -> Tuning:
    tuning = read_tuning(folder)
    if not tuning.gemms:
        return fresh
    if not tuning.is_like(fresh):
        raise InputError(
            f"{folder} is a tuning for {tuning.setting}, and this is {fresh.setting}. "
            "Choose another output, or remove it"
        )
    fitting = (
        msgspec.structs.replace(
            tuned, winner=None, note="its winner needed more than --scratch", settled=False
        )
        if tuned.winner and tuned.winner.plan.scratch_bytes > scratch_limit
        else tuned
        for tuned in tuning.gemms
    )
    return msgspec.structs.replace(tuning, gemms=tuple(fitting))


class _Search:
    """The results so far, and the searches still to do."""

    def __init__(self, tuning: Tuning, tasks: Sequence[Task], folder: Path) -> None:
        self._tuning, self._folder = tuning, folder
        self._results = {tuned.identity: tuned for tuned in tuning.gemms}
        waiting: dict[object, tuple[TunedGemm, float]] = {}
        for task in tasks:
            reason = why_not_tunable(task.gemm)
            note = reason or "the budget ran out first"
            unsearched = TunedGemm(gemm=task.gemm, least_n=task.least_n, note=note, settled=bool(reason))
            if not self._results.setdefault(unsearched.identity, unsearched).settled:
                waiting.setdefault(unsearched.identity, (unsearched, task.cost))
        self._waiting = list(waiting.values())

    def run(self, supervisors: Sequence[Supervisor], budget: float | None, progress: Progress) -> Tuning:
        total = len(self._waiting)
        deadline = time.monotonic() + (_DEFAULT_SECONDS_AT_MOST if budget is None else budget)
        # Without a stated budget, a search that overruns its share does not shorten the others.
        rounds = math.ceil(total / len(supervisors))
        unshared: float = min(_DEFAULT_SECONDS_EACH * rounds, _DEFAULT_SECONDS_AT_MOST) * len(supervisors)
        idle = list(supervisors)
        busy: dict[Future[TunedGemm], Supervisor] = {}
        with ThreadPoolExecutor(len(supervisors)) as threads:
            try:
                while True:
                    while idle and self._waiting and (left := deadline - time.monotonic()) > 0:
                        free = unshared if budget is None else left * len(supervisors)
                        seconds = allot([cost for _, cost in self._waiting], free)
                        unshared -= seconds
                        wanted, supervisor = self._waiting.pop(0)[0], idle.pop(0)
                        number = total - len(self._waiting)
                        progress(f"Tuning {number} of {total}: {wanted.label}", number - 1, total)
                        job = self._job(wanted, min(seconds, max(left, 1)))
                        busy[threads.submit(supervisor.search, job, self._journal(wanted))] = supervisor
                    if not busy:
                        break
                    for search in wait(busy, return_when=FIRST_COMPLETED).done:
                        idle.append(busy.pop(search))
                        self._results[search.result().identity] = search.result()
                        self._save()
            finally:
                for supervisor in busy.values():
                    supervisor.abort()
        if self._waiting:
            logging.getLogger(__name__).warning(
                f"the budget ran out with {len(self._waiting)} GEMMs left. Run the same command to go on"
            )
        return self._save()

    def _job(self, wanted: TunedGemm, seconds: float) -> Job:
        hints = nearby_algos(wanted.gemm, self._results.values())
        return Job(gemm=wanted.gemm, least_n=wanted.least_n, seconds=seconds, hints=hints)

    def _journal(self, wanted: TunedGemm) -> Path:
        digest = hashlib.sha256(msgspec.json.encode(wanted.identity)).hexdigest()[:16]
        return self._folder / "search" / f"{wanted.gemm.m}x{wanted.gemm.n}x{wanted.gemm.k}-{digest}.jsonl"

    def _save(self) -> Tuning:
        saved = msgspec.structs.replace(self._tuning, gemms=tuple(self._results.values()))
        write_tuning(saved, self._folder, cached_code)
        return saved
