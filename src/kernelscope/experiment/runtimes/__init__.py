"""Where cells run. A new runtime is a file here and a row in `RUNTIMES`."""

from functools import cache

from kernelscope.core.programs import find_program
from kernelscope.experiment.matrix import Cell
from kernelscope.experiment.runtimes.apptainer import Apptainer
from kernelscope.experiment.runtimes.base import Launch, Runtime
from kernelscope.experiment.runtimes.oci import Docker, Podman
from kernelscope.experiment.workloads.base import Step

RUNTIMES: dict[str, Runtime] = {"podman": Podman(), "docker": Docker(), "apptainer": Apptainer()}


def runtime_of(cell: Cell) -> Runtime | None:
    """Give a cell's container runtime, or None for the host."""
    if not cell.image:
        return None
    return RUNTIMES[cell.run.runtime or ("apptainer" if cell.image.endswith(".sif") else _usual())]


def launch(cell: Cell, step: Step, owner: str) -> Launch:
    """Give the command that runs a step, from the experiment's folder."""
    if runtime := runtime_of(cell):
        return runtime.launch(cell, step, owner)
    return Launch([*cell.run.unsetting(), *step.argv], step.env | cell.run.variables())


@cache
def _usual() -> str:
    return "docker" if find_program("docker") and not find_program("podman") else "podman"
