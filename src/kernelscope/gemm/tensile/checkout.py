"""Where things lie in a checkout of hipBLASLt."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from kernelscope.core.errors import InputError
from kernelscope.gemm.tensile.config import LibraryType
from kernelscope.gemm.tensile.target import Target, Version

_LOGIC = "library/src/amd_detail/rocblaslt/src/Tensile/Logic/asm_full"


@dataclass(frozen=True)
class Checkout:
    """The top folder of hipBLASLt's source."""

    root: Path

    @classmethod
    def at(cls, folder: Path) -> "Checkout":
        """Find hipBLASLt in its own checkout, or in one of rocm-libraries."""
        for root in (folder, folder / "projects/hipblaslt"):
            if (root / "tensilelite").is_dir():
                return cls(root.resolve())
        raise InputError(f"{folder} is not a hipBLASLt checkout: it has no tensilelite folder")

    @property
    def version(self) -> Version:
        """Tell the Tensile of ROCm 6.4 from later ones, which made a package of Common.py."""
        return "6.4" if (self.root / "tensilelite/Tensile/Common.py").is_file() else "current"

    @property
    def tensile(self) -> list[str]:
        """The command that runs Tensile. The newest versions are a package with no script."""
        script = self.root / "tensilelite/Tensile/bin/Tensile"
        return [str(script)] if script.is_file() else ["python3", "-m", "tensilelite", "run"]

    @property
    def parameters_source(self) -> Path:
        """The file that lists Tensile's parameters."""
        names = (
            "tensilelite/Common/GlobalParameters.py",
            "Tensile/Common/GlobalParameters.py",
            "Tensile/Common.py",
        )
        paths = [self.root / "tensilelite" / name for name in names]
        return next((path for path in paths if path.is_file()), paths[0])

    @property
    def runs_without_gpu(self) -> bool:
        """Whether Tensile has `--cpu-only`, which takes a config through every step with made-up timings."""
        paths = (self.root / "tensilelite" / name for name in ("tensilelite/run.py", "Tensile/Tensile.py"))
        return any(path.is_file() and b"--cpu-only" in path.read_bytes() for path in paths)

    def chip_folder(self, target: Target) -> Path | None:
        """Give the folder of a chip's own logic. Releases that do not tell chips apart have none."""
        folder = self.root / _LOGIC / target.facts.schedule / f"{target.arch}_id{target.chip}"
        return folder if folder.is_dir() else None

    def logic_folder(self, target: Target, library_type: LibraryType) -> Path:
        """Give the folder whose files serve this GPU. It may not exist yet."""
        if not (self.root / _LOGIC).is_dir():
            raise InputError(f"{self.root} has no {_LOGIC}, so there is no library to merge into")
        family = self.root / _LOGIC / target.facts.schedule
        if target.facts.wmma_inputs:
            return family / library_type
        if target.arch == "gfx90a":
            return family / f"{target.cus}CU" / library_type
        own = family / f"{target.arch}_{target.cus}cu"
        if own.is_dir() or target.logic_cus:
            return own / library_type
        if of_chip := self.chip_folder(target):
            return of_chip / library_type
        # The first releases for gfx950 had no folder for the GPU within that of its family.
        flat = (family / "GridBased").is_dir() or (family / "Equality").is_dir()
        return (
            family if flat and not (family / target.arch).is_dir() else family / target.arch
        ) / library_type

    def build_commands(self, target: Target) -> list[str]:
        """Give the commands that build and install the library."""
        return [f"cd {shlex.quote(str(self.root))}", f"./install.sh -idc -a {target.arch}"]
