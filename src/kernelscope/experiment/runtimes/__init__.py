"""Where cells run. A new runtime is a file here and a row in `RUNTIMES`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import msgspec

from kernelscope.core.programs import find_program
from kernelscope.experiment.matrix import Cell
from kernelscope.experiment.runtimes.apptainer import Apptainer
from kernelscope.experiment.runtimes.base import HostCommand, Runtime
from kernelscope.experiment.runtimes.oci import Docker, Podman
from kernelscope.experiment.workloads.base import CellStep

RUNTIMES: dict[str, Runtime] = {"podman": Podman(), "docker": Docker(), "apptainer": Apptainer()}


def runtime_of(cell: Cell) -> Runtime | None:
    """Give a cell's container runtime, or None for the host."""
    if not cell.image:
        return None
    return RUNTIMES[cell.run.runtime or ("apptainer" if cell.image.endswith(".sif") else _usual())]


def launch(cell: Cell, step: CellStep, owner: str) -> HostCommand:
    """Give the command that runs a step, from the experiment's folder."""
    if runtime := runtime_of(cell):
        return runtime.launch(cell, step, owner)
    return HostCommand([*cell.run.unsetting(), *step.argv], step.env | cell.run.variables())


def equipped(cell: Cell, variables: Mapping[str, str], shared: Sequence[Path] = ()) -> Cell:
    """Give a cell the variables of a recorder or a tuning. A container also gets `shared`, and the files they name."""
    ours = dict(variables)
    if preload := ours.get("LD_PRELOAD"):
        # Ours follow what this process preloads, which is not for the cell.
        ours["LD_PRELOAD"] = preload.removeprefix(os.environ.get("LD_PRELOAD", "").strip()).strip()
    if python_path := ours.get("PYTHONPATH"):
        ours["PYTHONPATH"] = python_path.split(os.pathsep)[0]
    values = [*ours.values(), *ours.get("LD_PRELOAD", "").split()]
    paths = [*shared, *(Path(value) for value in values if value[:1] == "/" and Path(value).exists())]
    # The interposer's name is a link to the file beside it, and must stay one.
    places = {path: path.parent if ".so" in path.suffixes and path.is_symlink() else path for path in paths}
    mounts = [f"{at}:{at}:{'ro' if '.so' in path.suffixes else 'rw'}" for path, at in places.items()]

    def theirs(name: str) -> str:
        inherited = {} if cell.image or name in cell.run.env else os.environ
        return cell.run.variables().get(name, inherited.get(name, ""))

    if preload:
        ours["LD_PRELOAD"] = f"{theirs('LD_PRELOAD')} {ours['LD_PRELOAD']}".strip()
    if python_path and theirs("PYTHONPATH"):
        ours["PYTHONPATH"] += os.pathsep + theirs("PYTHONPATH")
    return replace(
        cell, run=msgspec.structs.replace(cell.run, env=cell.run.env | ours, mounts=cell.run.mounts + mounts)
    )


@cache
def _usual() -> str:
    return "docker" if find_program("docker") and not find_program("podman") else "podman"
