"""From each kernel to the GEMM calls that launched it, and to its code."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kernelscope.binary.catalog import Catalog
from kernelscope.binary.listing import Listing, make_listing
from kernelscope.core.errors import KernelscopeError
from kernelscope.gemm.cuda.tuning import TunedGemm, Tuning
from kernelscope.gemm.inputs import add_capture, gemm_of_dispatches
from kernelscope.gemm.ranking import RankedGemm, Ranking, rank
from kernelscope.gemm.workload import Workload
from kernelscope.profile.capture import durations
from kernelscope.profile.code import code_of, dispatches_at
from kernelscope.profile.study import KernelStudy, Study

MAX_LISTINGS = 12
MAX_INSTRUCTIONS = 40_000


@dataclass(frozen=True)
class GemmTrail:
    """A Gemm with what tuning found. `ranks` are the chosen kernels that ran it, the costliest first."""

    row: RankedGemm
    tuned: TunedGemm | None
    ranks: list[int]


@dataclass(frozen=True)
class Trail:
    """`code` has, for the costliest kernels by rank, the listing or the reason why there is none."""

    ranking: Ranking
    gemms: list[GemmTrail]
    code: dict[int, Listing | str]


def follow(study: Study, tuning: Tuning | None, libraries: Sequence[Path] = ()) -> Trail:
    """Follow the chosen kernels. `libraries` hold the code that the capture lacks."""
    workload = Workload()
    add_capture(study.capture, workload)
    ranking = rank(workload)
    ranks = _ranks_by_gemm(study) if ranking.gemms else {}
    gemms = [
        GemmTrail(row, tuning.result_for(row.gemm) if tuning else None, ranks[row.gemm])
        for row in ranking.gemms
        if row.gemm in ranks
    ]
    return Trail(ranking, gemms, _listings(study, libraries))


def _ranks_by_gemm(study: Study) -> dict[object, list[int]]:
    numbers = gemm_of_dispatches(study.capture)
    rows = study.rows[numbers[study.rows] >= 0]
    pairs, pair_of_row = np.unique(numbers[rows] << 32 | study.ranks[rows], return_inverse=True)
    totals = np.bincount(pair_of_row, np.nan_to_num(durations(study.capture.dispatches)[rows]))
    ranks: dict[object, list[int]] = {}
    for pair in pairs[np.argsort(-totals, kind="stable")].tolist():
        ranks.setdefault(study.capture.info.gemms[pair >> 32], []).append(pair & 0xFFFFFFFF)
    return ranks


def _listings(study: Study, libraries: Sequence[Path]) -> dict[int, Listing | str]:
    if not study.capture.code and not libraries:
        return {}
    catalog = Catalog(list(libraries)) if libraries else None

    def listing(kernel: KernelStudy) -> Listing | str:
        # Triton gives all builds of a kernel one name. The last is the one that its autotuner settled on.
        (dispatch,) = dispatches_at(study.capture, [int(kernel.rows[-1])])
        try:
            return make_listing(code_of(dispatch, study.capture, catalog), dispatch.launch)
        except KernelscopeError as error:
            return str(error)

    kernels = study.kernels[:MAX_LISTINGS]
    with ThreadPoolExecutor(1 if catalog else 4) as threads:
        code = {
            kernel.rank: found for kernel, found in zip(kernels, threads.map(listing, kernels), strict=True)
        }
    room = MAX_INSTRUCTIONS
    for number, found in code.items():
        if isinstance(found, Listing) and len(found.instructions) > room:
            code[number] = f"its {len(found.instructions):,} instructions do not fit this page"
        elif isinstance(found, Listing):
            room -= len(found.instructions)
    return code
