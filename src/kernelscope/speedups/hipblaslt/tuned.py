"""Hands an override file to hipBLASLt, and reads from a capture which solutions it took."""

import logging
import re
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from kernelscope.gemm.hipblaslt.override import fits_gpus, is_override, override_variables, read_override
from kernelscope.gemm.hipblaslt.tuning import MANIFEST, HipblasltTuning, read_tuning
from kernelscope.launch.vendor import Vendor
from kernelscope.speedups.routing import Routing
from kernelscope.speedups.speedup import RunSetup, SearchContext, SearchResult, SpeedupEffect

if TYPE_CHECKING:
    from kernelscope.profile.capture import Capture

# A row of an override file ends in its solution, which newer builds follow with the target and its CUs.
_SOLUTION = re.compile(r",(\d+)(?:,gfx[^,\n]*,\d+)?[ \t]*$", re.MULTILINE)
_UNUSED = (
    "no call took a winner, so the runs differ only by chance. hipBLASLt ignores the override file of another "
    "build: the program must load the one that hipblaslt-bench does, and PyTorch's wheels bring their own"
)


@dataclass(frozen=True)
class HipblasltTuned:
    """An override file's text, with the tuning behind it unless it is a bare file of hipblaslt-bench."""

    text: str
    tuning: HipblasltTuning | None = None

    def applied(self, *, verify: bool, check_machine: bool) -> AbstractContextManager[RunSetup]:
        """Name the override file, unless its indices mean other kernels here."""
        if verify:
            logging.getLogger(__name__).warning(
                "--verify does nothing on AMD, where every winner is one of hipBLASLt's own kernels"
            )
        fits = not self.tuning or fits_gpus(self.tuning)
        return nullcontext(
            RunSetup(override_variables(self.text) if fits else {}, partial(self._effect, fits))
        )

    def _effect(self, fits: bool, capture: "Capture | None") -> SpeedupEffect | None:
        if not capture:
            return None if fits else Routing(mismatched=True).effect()
        from kernelscope.gemm.hipblaslt.served import bench_calls, count_overridden

        if self.tuning:
            served = count_overridden(capture, self.tuning)
        else:
            solutions = set(map(int, _SOLUTION.findall(self.text)))
            calls = (call for _, call in bench_calls(capture) if call.library == "hipblaslt")
            served = sum(call.count for call in calls if call.solution_index in solutions)
        routing = Routing(calls=len(capture.gemm_calls), rerouted=served, mismatched=not fits)
        return routing.effect([] if served else [_UNUSED])


class HipblasltSpeedup:
    """hipBLASLt's own kernels against its choice. It counts nothing, so only its log tells which it took."""

    vendor: Vendor | None = "AMD"
    search_runs = 0
    needs_recording = True

    def check(self, job: SearchContext) -> None:
        # `apply` must start quickly, so it does not load the tuner.
        from kernelscope.speedups.hipblaslt.search import check

        check(job)

    def search(self, job: SearchContext, capture: "Capture") -> SearchResult:
        from kernelscope.speedups.hipblaslt.search import search

        return search(job, capture)

    def find(self, tuning: Path) -> Path | None:
        return (tuning if tuning.is_file() else tuning / MANIFEST) if is_override(tuning) else None

    def open(self, file: Path) -> HipblasltTuned:
        if file.name != MANIFEST:
            return HipblasltTuned(read_override(file))
        tuning = read_tuning(file.parent)
        return HipblasltTuned(tuning.override_text, tuning)
