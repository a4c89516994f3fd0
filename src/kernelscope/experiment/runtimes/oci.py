"""podman and docker."""

import uuid
from pathlib import Path
from typing import ClassVar

from kernelscope.core.processes import kill_tree
from kernelscope.core.programs import run
from kernelscope.experiment.matrix import Cell
from kernelscope.experiment.runtimes.base import HostCommand, build_arguments, mounts, uses_folder, variables
from kernelscope.experiment.workloads.base import CellStep

_TIMEOUT_SECONDS = 120
_NO_LABELS = "--security-opt=label=disable"
_ROCM = [
    "--device=/dev/kfd",
    "--device=/dev/dri",
    "--ipc=host",
    "--security-opt=seccomp=unconfined",
    _NO_LABELS,
]


class Docker:
    """Containers are named after their owner: killing the client would leave them running."""

    program = "docker"
    devices: ClassVar[dict[str | None, list[str]]] = {
        "rocm": _ROCM,
        "vulkan": ["--device=/dev/dri", _NO_LABELS],
        "cuda": ["--gpus=all", "--ipc=host"],
    }
    listing: ClassVar[list[str]] = ["ps", "--all"]
    removal: ClassVar[list[str]] = ["rm", "--force"]

    def launch(self, cell: Cell, step: CellStep, owner: str) -> HostCommand:
        argv = [self.program, "run", "--rm", "--pull=never", f"--name={owner}-{uuid.uuid4().hex[:6]}"]
        # The runtime's own log of a program that prints without end would fill the disk.
        argv += ["--log-driver=none", "--entrypoint="]
        argv += self.devices.get(cell.run.gpu, []) if cell.run.device_flags is None else cell.run.device_flags
        argv += [f"--volume={mount}" for mount in mounts(cell, step)]
        argv += [f"--workdir={cell.folder}"] if uses_folder(cell, step) else []
        argv += [f"--env={name}={value}" for name, value in variables(cell, step).items()]
        return HostCommand([*argv, *cell.run.flags, cell.image, *cell.run.unsetting(), *step.argv])

    def fetch(self, cell: Cell) -> HostCommand | None:
        registry, slash, _ = cell.image.partition("/")
        # A short name would be looked up in whichever registry is configured, where anyone may hold it.
        return HostCommand([self.program, "pull", cell.image]) if slash and {".", ":"} & {*registry} else None

    def build(self, cell: Cell, file: Path, context: Path) -> HostCommand:
        argv = [self.program, "build", "--force-rm", f"--tag={cell.image}", f"--file={file}"]
        return HostCommand([*argv, *build_arguments(cell), str(context)])

    def image_id(self, cell: Cell) -> str | None:
        argv = [self.program, "image", "inspect", "--format={{.Id}}", cell.image]
        found = run(argv, timeout=_TIMEOUT_SECONDS, check=False)
        return None if found.returncode else found.stdout.strip().removeprefix("sha256:")

    def clear(self, owner: str) -> None:
        names = run(
            [self.program, *self.listing, "--format={{.Names}}"], timeout=_TIMEOUT_SECONDS, check=False
        ).stdout
        if left := [name for name in names.split() if name.startswith(owner)]:
            run([self.program, *self.removal, *left], timeout=_TIMEOUT_SECONDS, check=False)


class Podman(Docker):
    """The same command line, with other ways to pass devices."""

    program = "podman"
    devices: ClassVar[dict[str | None, list[str]]] = {
        **Docker.devices,
        "cuda": ["--device=nvidia.com/gpu=all", "--ipc=host", _NO_LABELS],
    }
    # A client that is killed early leaves a container that only the storage knows.
    listing: ClassVar[list[str]] = ["ps", "--all", "--external"]
    removal: ClassVar[list[str]] = ["rm", "--force", "--time=0"]

    def clear(self, owner: str) -> None:
        super().clear(owner)
        # Killed between making a container and noting that, podman never learns of its processes.
        # Its monitor, conmon, inherits no variable of ours, but is given the container's name.
        kill_tree(also=lambda process: f"\0-n\0{owner}" in "\0".join(process.cmdline()))
