"""A cell's extra run under a recorder. Its figures are dropped, and its failure is not the cell's."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from kernelscope.core.environment import nvidia_gpus, this_machine
from kernelscope.core.errors import KernelscopeError
from kernelscope.core.outputs import Folder
from kernelscope.core.programs import find_program
from kernelscope.experiment.attempts import Attempt, Starter
from kernelscope.experiment.matrix import Cell
from kernelscope.experiment.outcome import Failure, RunOutcome
from kernelscope.experiment.process import Execution
from kernelscope.experiment.tunings import overridden
from kernelscope.gemm.amd_gpus import find_rocm_program
from kernelscope.launch.program import ExitStatus
from kernelscope.profile.capture import Capture, write_capture
from kernelscope.recording.cupti import recorder
from kernelscope.recording.rocprofv3 import record_amd

_NOT_RECORDED = "not_recorded"


def record_cell(starter: Starter, name: str) -> Attempt:
    """Run the cell's main step once more, and store its capture in the experiment's folder `name`."""
    cell, managed = starter.cell, Folder(starter.cell.folder)
    scratch = (cell.folder / name).with_name(f".{Path(name).name}")
    last = Attempt(Execution(None, None, 0, "", ""), RunOutcome("failed"))

    def start(argv: Sequence[str], variables: Mapping[str, str]) -> ExitStatus:
        nonlocal last
        last = starter.once(replace(cell.main_step, argv=list(argv)), variables, [scratch])
        if failure := last.outcome.failure:
            raise KernelscopeError(f"the recorded run failed: {failure.line}")
        return ExitStatus(0, round(last.execution.seconds * 1e9))

    try:
        folder = managed.place(name)
        # A runner that was killed may have left a large spool.
        managed.scratch(str(scratch.relative_to(cell.folder)))
        argv = cell.main_step.argv
        if tool := _amd_recorder(cell):
            capture = _keep(record_amd(tool, argv, None, run=start, scratch=scratch), cell, folder)
        else:
            with recorder(scratch / "spool") as recording:
                ending = start(argv, recording.variables)
                capture = _keep(recording.capture(argv, ending, this_machine()), cell, folder)
    except (KernelscopeError, OSError) as error:
        starter.log.write(f"\nnot recorded: {error}\n".encode(errors="replace"))
        return replace(last, outcome=RunOutcome("failed", Failure(_NOT_RECORDED, str(error))))
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    last = replace(last, outcome=RunOutcome("ok"))
    return (
        last.routed(overridden(cell.tuning, capture), "record") if cell.tuning and cell.has_override else last
    )


def _amd_recorder(cell: Cell) -> Path | None:
    """Give the rocprofv3 of the cell's own ROCm, or None where the cell runs on NVIDIA."""
    is_amd = cell.run.gpu == "rocm" or cell.has_override
    if not is_amd and (cell.run.gpu == "cuda" or nvidia_gpus()):
        return None
    if cell.image:
        return Path("rocprofv3")
    own = cell.run.variables()
    folders = [f"{own['ROCM_PATH']}/bin"] if "ROCM_PATH" in own else []
    folders += own["PATH"].split(":") if "PATH" in own else []
    if tool := find_program("rocprofv3", *(cell.folder / name for name in folders)) or find_rocm_program(
        "rocprofv3"
    ):
        return tool
    lack = "" if is_amd else "CUDA finds no NVIDIA GPU, and "
    raise KernelscopeError(f"{lack}rocprofv3 is neither on the PATH nor in ROCm's folder")


def _keep(capture: Capture, cell: Cell, folder: Path) -> Capture:
    if not len(capture.dispatches):
        why = "; ".join(note.removesuffix(".") for note in capture.info.notes)
        doubt = ", or the recorder could not load in its container" if cell.image else ""
        raise KernelscopeError(f"no kernel was recorded: {why}{doubt}")
    write_capture(capture, folder)
    return capture
