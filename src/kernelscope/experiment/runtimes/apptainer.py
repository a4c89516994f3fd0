"""Apptainer. An image is a .sif file, and a container is a plain tree of processes."""

from pathlib import Path

from kernelscope.experiment.hashes import file_hash
from kernelscope.experiment.matrix import Cell
from kernelscope.experiment.runtimes.base import HostCommand, build_arguments, mounts, uses_folder, variables
from kernelscope.experiment.workloads.base import CellStep, locate

# Until late 2024, --rocm bound the host's rocBLAS and HSA runtime over the image's.
_DEVICES: dict[str | None, list[str]] = {"cuda": ["--nv"]}


class Apptainer:
    """/dev is the host's, so ROCm and Vulkan need no flag."""

    program = "apptainer"

    def launch(self, cell: Cell, step: CellStep, owner: str) -> HostCommand:
        # Without --no-eval, a shell would expand `$(...)` in the variables. --env would split them at commas.
        argv = [self.program, "exec", "--cleanenv", "--no-eval"]
        argv += _DEVICES.get(cell.run.gpu, []) if cell.run.device_flags is None else cell.run.device_flags
        argv += [f"--bind={mount}" for mount in mounts(cell, step)]
        argv += [f"--pwd={cell.folder}"] if uses_folder(cell, step) else []
        env = {f"APPTAINERENV_{k}": v for k, v in variables(cell, step).items()}
        argv += [*cell.run.flags, str(locate(cell.folder, cell.image))]
        return HostCommand([*argv, *cell.run.unsetting(), *step.argv], env)

    def fetch(self, cell: Cell) -> HostCommand | None:
        return None

    def build(self, cell: Cell, file: Path, context: Path) -> HostCommand:
        image = locate(cell.folder, cell.image)
        return HostCommand([self.program, "build", "--force", *build_arguments(cell), str(image), str(file)])

    def image_id(self, cell: Cell) -> str | None:
        image = locate(cell.folder, cell.image)
        return "sandbox" if image.is_dir() else file_hash(image)

    def clear(self, owner: str) -> None:
        """Nothing outlives the processes."""
