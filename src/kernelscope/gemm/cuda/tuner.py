"""Spends a time budget on a program's GEMMs, and stores each result as it comes."""

import hashlib
import logging
import math
import time
from collections.abc import Sequence
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from kernelscope.core.errors import InputError
from kernelscope.core.gemm import Gemm
from kernelscope.core.progress import Progress
from kernelscope.gemm.cuda.compiler import cached_code
from kernelscope.gemm.cuda.libraries import version_text
from kernelscope.gemm.cuda.scope import why_not_tunable
from kernelscope.gemm.cuda.supervisor import Supervisor
from kernelscope.gemm.cuda.tuning import MANIFEST, TunedGemm, Tuning, problem_of, read_tuning, write_tuning
from kernelscope.gemm.ranking import RankedGemm

_DEFAULT_SECONDS_EACH = 6
_DEFAULT_SECONDS_AT_MOST = 600
_LEAST_SHARE = 0.5
_MOST_SECONDS = 60


def allot(costs: Sequence[float], seconds: float) -> float:
    """Give the first of these GEMMs its part of the time left.

    Half of the time is shared evenly and half by the square root of cost: a search's returns diminish, and
    a cheap GEMM needs as many trials as a costly one to find anything. No GEMM gets less than a second, so
    a short budget goes to the costliest.
    """
    weights = [math.sqrt(cost) for cost in costs]
    part = _LEAST_SHARE / len(costs) + (1 - _LEAST_SHARE) * weights[0] / (sum(weights) or 1)
    return min(max(seconds * part, 1), _MOST_SECONDS)


def tune(
    ranked: Sequence[RankedGemm],
    supervisor: Supervisor,
    folder: Path,
    budget: float | None,
    progress: Progress,
) -> Tuning:
    """Tune the GEMMs that the tuning in `folder` has not settled, costliest first."""
    fresh = Tuning(gpu=supervisor.setup.gpu, library_version=supervisor.library_version())
    if not (folder / MANIFEST).exists():
        write_tuning(fresh, folder)
    try:
        with FileLock(folder / ".lock", blocking=False):
            return _fill(
                _resume(folder, fresh, supervisor.setup.scratch_limit),
                ranked,
                supervisor,
                folder,
                budget,
                progress,
            )
    except Timeout:
        raise InputError(
            f"another search is writing {folder}. Wait for it, or choose another output"
        ) from None


def _resume(folder: Path, fresh: Tuning, scratch_limit: int) -> Tuning:
    tuning = read_tuning(folder)
    if not tuning.gemms:
        return fresh
    if not tuning.gpu.is_like(fresh.gpu) or tuning.library_version != fresh.library_version:
        made, here = (
            f"the {t.gpu.name} with cuBLASLt {version_text(t.library_version)}" for t in (tuning, fresh)
        )
        raise InputError(
            f"{folder} is a tuning for {made}, and this is {here}. Choose another output, or remove it"
        )
    fitting = (
        TunedGemm(gemm=tuned.gemm, note="its winner needed more than --scratch", settled=False)
        if tuned.winner and tuned.winner.plan.scratch_bytes > scratch_limit
        else tuned
        for tuned in tuning.gemms
    )
    return msgspec.structs.replace(tuning, gemms=tuple(fitting))


def _fill(
    tuning: Tuning,
    ranked: Sequence[RankedGemm],
    supervisor: Supervisor,
    folder: Path,
    budget: float | None,
    progress: Progress,
) -> Tuning:
    results = {problem_of(tuned.gemm): tuned for tuned in tuning.gemms}
    waiting: dict[Gemm, RankedGemm] = {}
    for row in ranked:
        identity, reason = problem_of(row.gemm), why_not_tunable(row.gemm)
        unsearched = TunedGemm(gemm=row.gemm, note=reason or "the budget ran out first", settled=bool(reason))
        if not results.setdefault(identity, unsearched).settled:
            waiting.setdefault(identity, row)

    def save() -> Tuning:
        saved = msgspec.structs.replace(tuning, gemms=tuple(results.values()))
        write_tuning(saved, folder, cached_code)
        return saved

    if budget is None:
        budget = min(_DEFAULT_SECONDS_EACH * len(waiting), _DEFAULT_SECONDS_AT_MOST)
    deadline = time.monotonic() + budget
    costs = [row.total_ns for row in waiting.values()]
    for done, (identity, row) in enumerate(waiting.items()):
        left = deadline - time.monotonic()
        if left <= 0:
            logging.getLogger(__name__).warning(
                f"the budget ran out with {len(waiting) - done} GEMMs left. Run the same command to go on"
            )
            break
        progress(f"Tuning {done + 1} of {len(waiting)}: {row.gemm.label}", done, len(waiting))
        digest = hashlib.sha256(msgspec.json.encode(identity)).hexdigest()[:16]
        journal = folder / "search" / f"{row.gemm.m}x{row.gemm.n}x{row.gemm.k}-{digest}.jsonl"
        results[identity] = supervisor.search(row.gemm, allot(costs[done:], left), journal)
        save()
    return save()
