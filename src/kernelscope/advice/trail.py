"""From each kernel to the GEMM calls that launched it, and to its code."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from kernelscope.core.errors import KernelscopeError
from kernelscope.core.kernel import Kernel
from kernelscope.gemm.cuda.tuning import TunedGemm
from kernelscope.gemm.hipblaslt import tuning as hipblaslt
from kernelscope.gemm.inputs import add_capture
from kernelscope.gemm.ranking import RankedGemm, Ranking, rank
from kernelscope.gemm.tuning_folder import GemmTuning
from kernelscope.gemm.workload import Workload
from kernelscope.profile.capture import Capture, durations, gemm_of_dispatches
from kernelscope.profile.study import KernelStudy, Study

# What only a page or AMD's logs need is imported late: on a small trace, imports are most of `analyze`'s time.
if TYPE_CHECKING:
    from kernelscope.binary.listing import Listing
    from kernelscope.gemm.call import Call

MAX_LISTINGS = 12
MAX_INSTRUCTIONS = 40_000


@dataclass(frozen=True)
class GemmTrail:
    """A Gemm with what tuning found. `ranks` are the chosen kernels that ran it, the costliest first."""

    row: RankedGemm
    tuned: TunedGemm | hipblaslt.Choice | None
    ranks: list[int]
    # On AMD: its kernels as its library knows them, and whether no call of it reached hipBLASLt.
    calls: Sequence[Call] = ()
    of_rocblas: bool = False

    @property
    def gain(self) -> float | None:
        """How many times as fast its winner is: inside the program, where that was measured."""
        if isinstance(self.tuned, hipblaslt.Choice):
            return self.tuned.speedup.ratio if self.tuned.wins and self.tuned.speedup else None
        winner = self.tuned.winner if self.tuned else None
        return (winner.speedup_in_program or winner.speedup).ratio if winner else None


@dataclass(frozen=True)
class Trail:
    """`code` has, for the costliest kernels by rank, the listing or the reason why there is none."""

    ranking: Ranking
    gemms: list[GemmTrail]
    code: dict[int, Listing | str]


def follow(
    study: Study, tuning: GemmTuning | None, libraries: Sequence[Path] = (), calls: Sequence[Call] = ()
) -> Trail:
    """Follow the chosen kernels. `libraries` hold the code that the capture lacks, or `calls` say where it is."""
    capture, workload = study.capture, Workload()
    add_capture(_with_chosen_calls(study), workload)
    ranking = rank(workload, study.filters.device)
    ranks = _ranks_by_gemm(study) if ranking.gemms else {}
    logged = capture.gemm_calls["bench_line"].null_count < len(capture.gemm_calls)
    of_rocblas = set()
    if logged:
        from kernelscope.gemm.hipblaslt.served import only_of_rocblas

        of_rocblas = only_of_rocblas(capture)
    # A logged call that is tied to no dispatch belongs to no choice of kernels, only to the whole run.
    untied_too = logged and len(study.rows) == len(capture.dispatches)
    named: dict[object, dict[str | None, Call]] = {}
    for call in sorted(calls, key=lambda call: call.dispatch is None):
        named.setdefault(call.gemm, {}).setdefault(call.kernel, call)
    gemms = [
        GemmTrail(
            row,
            tuning.result_for(row.gemm) if tuning else None,
            ranks.get(row.gemm, []),
            [call for call in named.get(row.gemm, {}).values() if call.kernel],
            row.gemm in of_rocblas,
        )
        for row in ranking.gemms
        if row.gemm in ranks or untied_too
    ]
    known = {call.code.name: call.code for call in calls if call.code}
    return Trail(ranking, gemms, _listings(study, libraries, known))


def _with_chosen_calls(study: Study) -> Capture:
    """Keep the GEMM calls that launched a chosen dispatch. Each still counts with all its kernels."""
    capture = study.capture
    if len(study.rows) == len(capture.dispatches):
        return capture
    rows = np.unique(capture.call_rows[study.rows])
    return replace(capture, gemm_calls=capture.gemm_calls.take(rows[rows >= 0]))


def _ranks_by_gemm(study: Study) -> dict[object, list[int]]:
    numbers = gemm_of_dispatches(study.capture)
    rows = study.rows[numbers[study.rows] >= 0]
    pairs, pair_of_row = np.unique(numbers[rows] << 32 | study.ranks[rows], return_inverse=True)
    totals = np.bincount(pair_of_row, np.nan_to_num(durations(study.capture.dispatches)[rows]))
    ranks: dict[object, list[int]] = {}
    for pair in pairs[np.argsort(-totals, kind="stable")].tolist():
        ranks.setdefault(study.capture.info.gemms[pair >> 32], []).append(pair & 0xFFFFFFFF)
    return ranks


def _listings(
    study: Study, libraries: Sequence[Path], known: Mapping[str, Kernel]
) -> dict[int, Listing | str]:
    if not study.capture.code and not libraries and not known:
        return {}
    from concurrent.futures import ThreadPoolExecutor

    from kernelscope.advice.hot_instructions import with_samples
    from kernelscope.binary.catalog import Catalog
    from kernelscope.binary.listing import make_listing
    from kernelscope.profile.code import code_of, dispatches_at, samples_of_build

    catalog = Catalog(list(libraries)) if libraries else None

    def listing(kernel: KernelStudy) -> Listing | str:
        # Triton gives all builds of a kernel one name. The last is the one that its autotuner settled on.
        (dispatch,) = dispatches_at(study.capture, [int(kernel.rows[-1])])
        try:
            found = known.get(dispatch.kernel)
            if known and not found and not catalog:
                return "only the GEMMs' main kernels were looked up. For this one, use kernelscope asm with --library"
            plain = make_listing(found or code_of(dispatch, study.capture, catalog), dispatch.launch)
            return with_samples(plain, samples_of_build(study.capture, dispatch, kernel.rows))
        except KernelscopeError as error:
            return str(error)

    kernels = study.kernels[:MAX_LISTINGS]
    with ThreadPoolExecutor(1 if catalog or known else 4) as threads:
        code = within_limit(threads.map(listing, kernels))
    return {kernel.rank: found for kernel, found in zip(kernels, code, strict=True)}


def within_limit(listings: Iterable[Listing | str]) -> list[Listing | str]:
    """Put a reason in the place of each listing that would take a page past its limit."""
    room = MAX_INSTRUCTIONS
    kept: list[Listing | str] = []
    for found in listings:
        count = 0 if isinstance(found, str) else len(found.instructions)
        kept.append(found if count <= room else f"its {count:,} instructions do not fit this page")
        room -= count * (count <= room)
    return kept
