"""What `optimize` does on NVIDIA: search our candidates, and verify the winners on live data."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from kernelscope.api.gemm_tune import tune_gemms
from kernelscope.core.errors import Progress
from kernelscope.gemm.cuda.compatibility import require_nvrtc
from kernelscope.gemm.cuda.ranges import Rows
from kernelscope.gemm.cuda.tuning import MANIFEST, Tuning, check_output, write_tuning
from kernelscope.launch.outcome import Search
from kernelscope.launch.trial import Run, Trial
from kernelscope.launch.trial_nvidia import NvidiaTrial
from kernelscope.launch.tuned import Routing


@dataclass(frozen=True)
class Nvidia:
    """One job's settings."""

    trial: NvidiaTrial
    folder: Path
    scratch_mib: int
    rows: Rows
    verifies = True

    def __post_init__(self) -> None:
        check_output(self.folder / "tuning")
        require_nvrtc("optimize")

    def search(self, first: Run, budget: float | None, progress: Progress) -> Search:
        """Tune the GEMMs of the recorded run."""
        folder, notes = self.folder / "tuning", []
        if first.gemm_calls:
            tuning = tune_gemms(
                self.folder / "capture",
                output=folder,
                budget=budget,
                scratch_mib=self.scratch_mib,
                rows=self.rows,
                progress=progress,
            )
        else:
            notes.append(
                "no cuBLAS GEMM call was seen. A statically linked cuBLAS, or one reached through dlsym, is hidden"
            )
            tuning = Tuning(gpu=self.trial.machine.gpus[0], library_version=0)
            if not (folder / MANIFEST).exists():
                write_tuning(tuning, folder)
        if unsettled := sum(not tuned.settled for tuned in tuning.gemms):
            notes.append(f"{unsettled} GEMMs are still to be searched. Run the same command to go on")
        if tuning.plans:
            progress("Verifying the winners on the program's own data")
            tuning = _verify(self.trial, tuning, folder, notes)
        return Search(bool(tuning.plans), notes)

    def warnings(self, routing: Routing) -> Iterator[str]:
        """Say what in a tuned run did not go as the tuning meant."""
        return routing.warnings()


def _verify(trial: Trial, tuning: Tuning, folder: Path, notes: list[str]) -> Tuning:
    routing = trial.record("verify", folder, verify=True).routing
    notes += routing.warnings(verifying=True)
    reasons = {
        "differed": "its winner differed from cuBLAS on live data",
        "failed": "its winner did not launch",
    }
    states = (use.state for use in routing.winners)
    kept = (
        msgspec.structs.replace(tuned, winner=None, note=reason)
        if tuned.winner and (reason := reasons.get(next(states)))
        else tuned
        for tuned in tuning.gemms
    )
    tuning = msgspec.structs.replace(tuning, gemms=tuple(kept))
    write_tuning(tuning, folder)
    return tuning
