"""What the tunings of both vendors share: how one is named, and how its writers keep each other out."""

from contextlib import AbstractContextManager
from pathlib import Path

from kernelscope.core.files import StrPath
from kernelscope.core.locks import lock
from kernelscope.core.outputs import LOCK, Folder
from kernelscope.gemm.cuda import tuning as cuda
from kernelscope.gemm.hipblaslt import tuning as hipblaslt

GemmTuning = cuda.Tuning | hipblaslt.HipblasltTuning


def tuning_folder(given: StrPath) -> Path:
    """Find a tuning, which is named by its folder or by one of its files."""
    path = Path(given)
    is_manifest = path.name in (cuda.MANIFEST, hipblaslt.MANIFEST)
    is_override = path.name == hipblaslt.OVERRIDE_FILE and is_for_amd(path.parent)
    return path.parent if (is_manifest or is_override) and not path.is_dir() else path


def is_for_amd(folder: Path) -> bool:
    """Tell whether a folder is a tuning for AMD."""
    return (folder / hipblaslt.MANIFEST).is_file()


def is_tuning(folder: Path) -> bool:
    """Tell whether a folder is a tuning of either vendor."""
    return is_for_amd(folder) or (folder / cuda.MANIFEST).is_file()


def locked(folder: Path, patience: float = 0) -> AbstractContextManager[None]:
    """Keep other writers out of a tuning."""
    busy = f"another search is writing {folder}. Wait for it, or choose another output"
    return lock(Folder(folder).place(LOCK), busy, patience=patience, tidy=True)
