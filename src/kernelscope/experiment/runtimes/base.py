"""What every runtime is: a way to start a cell's command, to make its image, and to clear up."""

import os
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from kernelscope.experiment.matrix import Cell
from kernelscope.experiment.workloads.base import CellStep, locate
from kernelscope.experiment.workloads.pytorch import PROGRAMS

# A scheduler hands out GPUs through these, so they alone follow a command into its container.
_GPU_SELECTORS = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")


@dataclass(frozen=True)
class HostCommand:
    """A command of the host, with the variables that are added to ours."""

    argv: list[str]
    env: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return " ".join([*(f"{k}={shlex.quote(v)}" for k, v in self.env.items()), shlex.join(self.argv)])


class Runtime(Protocol):
    """`owner` marks whatever a runner starts, so that it can be found after the runner's death."""

    # The program that must be installed.
    program: str

    def launch(self, cell: Cell, step: CellStep, owner: str) -> HostCommand:
        """Give the command that runs a step."""

    def fetch(self, cell: Cell) -> HostCommand | None:
        """Give the command that fetches an image that has no [build], if it can be fetched."""

    def build(self, cell: Cell, file: Path, context: Path) -> HostCommand:
        """Give the command that builds the image."""

    def image_id(self, cell: Cell) -> str | None:
        """Identify the image's content. None means that it is not there."""

    def clear(self, owner: str) -> None:
        """Remove the containers of every owner whose mark starts so."""


def variables(cell: Cell, step: CellStep) -> dict[str, str]:
    """Give the variables of a step in a container."""
    return {k: os.environ[k] for k in _GPU_SELECTORS if k in os.environ} | step.env | cell.run.variables()


def mounts(cell: Cell, step: CellStep) -> list[str]:
    """List a step's mounts as SOURCE:TARGET[:OPTIONS]. Ours are read-only, and keep their paths."""
    # Whole folders, since a model may come in parts, or be a link into a cache.
    folders = [path.parent for file in step.inputs for path in (file, file.resolve())]
    folders += [PROGRAMS] if any(word.startswith(str(PROGRAMS)) for word in step.argv) else []
    folders += [cell.folder] if uses_folder(cell, step) else []
    by_target = {str(folder): f"{folder}:{folder}:ro" for folder in folders if folder.is_dir()}
    for mount in cell.run.mounts:
        source, _, rest = mount.partition(":")
        source = str(locate(cell.folder, source))
        by_target[rest.partition(":")[0] or source] = f"{source}:{rest or source + ':ro'}"
    return list(by_target.values())


def uses_folder(cell: Cell, step: CellStep) -> bool:
    """Tell whether a command names a file of the experiment, and so must start in its folder."""
    words = [word for argument in step.argv for word in (argument, *argument.split())]
    names = {path.name for path in cell.folder.iterdir()}
    return any(word.removeprefix("./").partition("/")[0] in names for word in words)


def build_arguments(cell: Cell) -> list[str]:
    """Give the arguments of a build, in the spelling that all runtimes share."""
    if not cell.build:
        return []
    return [*(w for k, v in cell.build.args.items() for w in ("--build-arg", f"{k}={v}")), *cell.build.flags]
