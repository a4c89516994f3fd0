"""What `optimize` does on AMD: name the kernels, search hipBLASLt's own, and write Tensile's configs."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelscope.api.gemm_tensile import tune_tensile
from kernelscope.api.which import distinct_calls
from kernelscope.core.errors import InputError, KernelscopeError, Progress
from kernelscope.core.outputs import Folder
from kernelscope.core.stored import StoredFormat
from kernelscope.gemm.amd_gpus import rocm_folder
from kernelscope.gemm.call import Call, Calls
from kernelscope.gemm.hipblaslt.bench import Bench, check_variables, find_bench
from kernelscope.gemm.hipblaslt.served import only_of_rocblas
from kernelscope.gemm.hipblaslt.tuner import tune
from kernelscope.gemm.hipblaslt.tuning import check_output, read_tuning
from kernelscope.gemm.inputs import add_capture
from kernelscope.gemm.ranking import RankedGemm, rank
from kernelscope.gemm.tensile.selection.installed import libraries_at
from kernelscope.gemm.tensile.target import Version
from kernelscope.gemm.workload import Workload
from kernelscope.launch.outcome import Search
from kernelscope.launch.trial import Run
from kernelscope.launch.trial_amd import AmdTrial
from kernelscope.launch.tuned import Routing
from kernelscope.profile.capture import Capture, read_capture

_NAMED = "kernels.json"
_FORMAT = StoredFormat("gemm-kernels", 1, Calls)


@dataclass(frozen=True)
class Amd:
    """One job's settings. A part that cannot be done leaves a note, and the others go on."""

    trial: AmdTrial
    folder: Path
    libraries: Sequence[Path]
    # Every winner is one of hipBLASLt's own kernels.
    verifies = False

    def __post_init__(self) -> None:
        if self.trial.skip or self.trial.duration is not None:
            raise InputError("--skip and --duration work only on NVIDIA")
        check_output(self.folder / "tuning")
        check_variables()
        for path in self.libraries:
            libraries_at(path)

    def search(self, first: Run, budget: float | None, progress: Progress) -> Search:
        """Look up and tune the GEMMs of the recorded run."""
        capture = read_capture(self.folder / "capture")
        notes = [note.removesuffix(".") for note in capture.info.notes if note not in first.troubles]
        if not first.gemm_calls:
            Folder(self.folder).remove(_NAMED, _FORMAT.mark)
            return Search(False, [*notes, "neither rocBLAS nor hipBLASLt logged a GEMM call"], searched=False)
        progress("Looking up the GEMMs' kernels")
        self._name_kernels(capture, notes)
        configs = self._write_configs(capture, notes, progress)
        workload, of_rocblas = Workload(), only_of_rocblas(capture)
        add_capture(capture, workload)
        rows = [row for row in rank(workload).gemms if row.gemm not in of_rocblas]
        if of_rocblas:
            notes.append(
                f"rocBLAS itself serves {len(of_rocblas):,} of the {len(workload.gemms):,} GEMMs, and only "
                "hipBLASLt's are tuned. ROCBLAS_USE_HIPBLASLT=1 asks a recent rocBLAS to hand them on"
            )
        if not rows or not self._tune(rows, budget, notes, progress):
            return Search(False, notes, searched=False, tensile_configs=configs)
        wanted = {row.gemm for row in rows}
        choices = [choice for choice in read_tuning(self.folder / "tuning").gemms if choice.gemm in wanted]
        if unsettled := sum(not choice.settled for choice in choices):
            notes.append(f"{unsettled} GEMMs are still to be searched. Run the same command to go on")
        return Search(any(choice.wins for choice in choices), notes, tensile_configs=configs)

    def warnings(self, routing: Routing) -> Iterator[str]:
        """Say what in a tuned run did not go as the tuning meant."""
        if not routing.rerouted:
            yield (
                "no call took a winner, so the runs differ only by chance. hipBLASLt ignores the override file "
                "of another build: the program must load the one that hipblaslt-bench does, and PyTorch's "
                "wheels bring their own"
            )

    def _name_kernels(self, capture: Capture, notes: list[str]) -> None:
        try:
            found = distinct_calls(capture, self.libraries)
        except KernelscopeError as error:
            notes.append(f"the kernels' files were not looked up: {error}")
            Folder(self.folder).remove(_NAMED, _FORMAT.mark)
            return
        Folder(self.folder).write(_NAMED, _FORMAT.encode(found))
        if unfound := {call.gemm for call in found.calls if not call.file}:
            notes.append(
                f"no library at hand has the kernels of {len(unfound):,} of the {len(capture.info.gemms):,} "
                "GEMMs, so their files and assembly are missing. Name the one that ran with --library"
            )

    def _write_configs(self, capture: Capture, notes: list[str], progress: Progress) -> tuple[str, ...]:
        gpu = next(iter(capture.info.environment.gpus), None)
        try:
            plan = tune_tensile(
                self.folder / "capture",
                output=Folder(self.folder).inner("tensile").path,
                arch=gpu.arch if gpu else None,
                cus=gpu.compute_units if gpu else None,
                tensile_version=_tensile_version(),
                progress=progress,
            )
        except InputError as error:
            notes.append(f"no Tensile config was written: {error}")
            return ()
        return tuple(str(config.path.relative_to(self.folder)) for config in plan.configs)

    def _tune(
        self, rows: Sequence[RankedGemm], budget: float | None, notes: list[str], progress: Progress
    ) -> bool:
        program = find_bench()
        if not program:
            notes.append(
                "hipblaslt-bench is neither on the PATH nor in ROCm's folder, so no faster kernel was "
                "searched for. Install hipBLASLt's clients"
            )
            return False
        try:
            with tempfile.TemporaryDirectory(prefix="kernelscope-") as scratch:
                tune(rows, Bench(program, Path(scratch)), self.folder / "tuning", budget, progress)
        except KernelscopeError as error:
            notes.append(str(error))
            return False
        return True


def check_named(folder: Folder) -> None:
    """Refuse a kernels.json that is not ours. A report would read it, and a job on AMD replace it."""
    folder.check(_NAMED, _FORMAT.mark)


def read_named(folder: Path) -> list[Call]:
    """Give the kernels that a job on AMD found behind its GEMMs."""
    return _FORMAT.read(folder / _NAMED).calls if (folder / _NAMED).is_file() else []


def _tensile_version() -> Version:
    release = rocm_folder().parent / ".info" / "version"
    return "6.4" if release.is_file() and release.read_bytes().startswith(b"6.") else "current"
