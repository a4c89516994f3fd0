"""Making each image once. A build that fails is a result like any other."""

import time
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from kernelscope.core.errors import InputError, KernelscopeError, Progress
from kernelscope.core.programs import find_program
from kernelscope.experiment.failures import last_line
from kernelscope.experiment.hashes import digest, file_hash
from kernelscope.experiment.history import History
from kernelscope.experiment.journal import LOGS, Build
from kernelscope.experiment.judge import judge
from kernelscope.experiment.matrix import Cell, Experiment, file_word
from kernelscope.experiment.outcome import Failure, Outcome, Reading
from kernelscope.experiment.output import Log
from kernelscope.experiment.process import Execution, execute
from kernelscope.experiment.runtimes import runtime_of
from kernelscope.experiment.runtimes.base import Launch, Runtime
from kernelscope.experiment.workloads.base import locate


def images(cells: Iterable[Cell]) -> list[tuple[Cell, Runtime]]:
    """Give one cell for each image, with its runtime."""
    found = {(cell.image_key, runtime): cell for cell in cells if (runtime := runtime_of(cell))}
    return [(cell, runtime) for (_, runtime), cell in found.items()]


def check_runtimes(cells: Iterable[Cell]) -> None:
    """Stop before anything runs if a container runtime is not installed."""
    for cell, runtime in images(cells):
        if not find_program(runtime.program):
            raise KernelscopeError(
                f"{cell.image} needs {runtime.program}, which is not on the PATH. "
                "Install it, or set `runtime` under [run] to podman, docker or apptainer"
            )


def making(cell: Cell, runtime: Runtime) -> Launch | None:
    """Give the command that builds or fetches a cell's image."""
    if not cell.build:
        return runtime.fetch(cell)
    file = _containerfile(cell)
    return runtime.build(
        cell, file, locate(cell.folder, cell.build.context) if cell.build.context else file.parent
    )


def build_images(
    experiment: Experiment,
    cells: Iterable[Cell],
    history: History,
    owner: str,
    progress: Progress,
    *,
    retry_failed: bool = False,
    force: bool = False,
) -> Iterator[Build]:
    """Make the images that are missing, or whose Containerfile or arguments have changed."""
    wanted = [(cell, runtime, launch) for cell, runtime in images(cells) if (launch := making(cell, runtime))]
    for done, (cell, runtime, launch) in enumerate(wanted):
        recipe = digest([cell.image_key, cell.build and file_hash(_containerfile(cell))])
        earlier, image_id = history.builds.get(cell.image_key), runtime.image_id(cell)
        record = partial(Build, key=cell.image_key, image=cell.image, recipe=recipe, started=time.time())
        if image_id and not cell.build and not force:
            if earlier and earlier.outcome.failure:
                yield record(outcome=Outcome("ok"), image_id=image_id)
            continue
        is_known = earlier and earlier.recipe == recipe and not force
        if earlier and is_known and (not retry_failed if earlier.outcome.failure else image_id):
            continue
        progress(f"{'Building' if cell.build else 'Fetching'} {cell.image}", done, len(wanted))
        log = f"{LOGS}/{file_word(cell.image)[:200]}_build.log"
        # Only podman itself knows which of the store's working containers belongs to this build.
        tidies_up, limit = bool(cell.build) and runtime.program == "podman", experiment.spec.build_timeout
        with Log(cell.folder, log) as output:
            ending = execute(launch, cell.folder, output, limit, owner, tidies_up=tidies_up)
        yield record(
            outcome=_outcome(experiment, cell, ending),
            image_id=runtime.image_id(cell) if ending.code == 0 else None,
            seconds=ending.seconds,
            command=str(launch),
            log=log,
        )


def _containerfile(cell: Cell) -> Path:
    assert cell.build
    file = locate(cell.folder, cell.build.file)
    if not file.is_file():
        raise InputError(f"`build.file`: {file} does not exist")
    return file


def _outcome(experiment: Experiment, cell: Cell, ending: Execution) -> Outcome:
    if ending.code == 0:
        return Outcome("ok")
    found = judge(
        ending.text, Reading(), experiment.signatures, exit_code=ending.code, timed_out=ending.timed_out
    )
    theirs = {row.name for row in experiment.spec.signature}
    if found.failure and found.failure.name in {"timeout", "disk_full", "build_failed", *theirs}:
        return Outcome("failed", found.failure)
    return Outcome(
        "failed", Failure("build_failed" if cell.build else "image_missing", last_line(ending.text))
    )
