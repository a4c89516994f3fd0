"""A cell's extra run under a recorder. Its figures are dropped, and its failure is not the cell's."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from kernelscope.core.errors import KernelscopeError
from kernelscope.core.outputs import Folder
from kernelscope.core.programs import find_program
from kernelscope.experiment.attempts import Attempt, Starter
from kernelscope.experiment.matrix import Cell
from kernelscope.experiment.outcome import Failure, RunOutcome
from kernelscope.experiment.process import Execution
from kernelscope.launch.program import ExitStatus
from kernelscope.profile.capture import write_capture
from kernelscope.recording.choice import choose_recorder

_NOT_RECORDED = "not_recorded"


def record_cell(starter: Starter, name: str) -> Attempt:
    """Run the cell's main step once more, and store its capture in the experiment's folder `name`."""
    cell, managed = starter.cell, Folder(starter.cell.folder)
    scratch = (cell.folder / name).with_name(f".{Path(name).name}")
    last = Attempt(Execution(None, None, 0, "", ""), RunOutcome("failed"))

    def start(argv: Sequence[str], variables: Mapping[str, str], _: object) -> ExitStatus:
        nonlocal last
        last = starter.once(replace(cell.main_step, argv=list(argv)), variables, [scratch])
        if failure := last.outcome.failure:
            raise KernelscopeError(f"the recorded run failed: {failure.line}")
        return ExitStatus(0, round(last.execution.seconds * 1e9))

    try:
        folder = managed.place(name)
        # A runner that was killed may have left a large spool.
        managed.scratch(str(scratch.relative_to(cell.folder)))
        recorder = choose_recorder(vendor=cell.vendor, rocprofv3=_own_rocprofv3(cell))
        with recorder.record(cell.main_step.argv, start, scratch) as capture:
            if not len(capture.dispatches):
                why = "; ".join(note.removesuffix(".") for note in capture.info.notes)
                doubt = ", or the recorder could not load in its container" if cell.image else ""
                raise KernelscopeError(f"no kernel was recorded: {why}{doubt}")
            write_capture(capture, folder)
    except (KernelscopeError, OSError) as error:
        starter.log.write(f"\nnot recorded: {error}\n".encode(errors="replace"))
        return replace(last, outcome=RunOutcome("failed", Failure(_NOT_RECORDED, str(error))))
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    effects = last.use.effects(capture) if last.use and cell.needs_recording else []
    return replace(last, outcome=RunOutcome("ok")).with_effects(effects, "record")


def _own_rocprofv3(cell: Cell) -> Path | None:
    """Give the rocprofv3 of the cell's own ROCm, if it has one."""
    if cell.image:
        return Path("rocprofv3")
    own = cell.run.variables()
    folders = [f"{own['ROCM_PATH']}/bin"] if "ROCM_PATH" in own else []
    folders += own["PATH"].split(":") if "PATH" in own else []
    return find_program("rocprofv3", *(cell.folder / name for name in folders))
