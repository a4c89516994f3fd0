"""The Tensile libraries and the AMD GPU of this machine."""

import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from kernelscope.binary.amdgpu import is_rdna, rocm_folders
from kernelscope.core.errors import InputError
from kernelscope.gemm.tensile.selection.library import Library, masters_in
from kernelscope.gemm.tensile.selection.problem import Machine

TOPOLOGY = Path("/sys/class/kfd/kfd/topology/nodes")

# Where a library's files lie below a prefix, in the layouts of ROCm, Debian, Fedora and PyTorch's wheels.
_BELOW = tuple(
    f"{lib}{name}/{version}library"
    for lib in (
        "",
        "lib/",
        "lib64/",
        "lib/*-linux-gnu/",
        "usr/lib/*-linux-gnu/",
        "usr/lib64/",
        "opt/rocm*/lib/",
    )
    for name in ("rocblas", "hipblaslt")
    for version in ("", "*/")
)


def libraries_at(path: Path) -> list[Library]:
    """Find the libraries in a folder or below a prefix, or beside a file such as librocblas.so."""
    if not path.exists():
        raise InputError(f"{path} does not exist")
    folder = path if path.is_dir() else path.parent
    found = _libraries([folder]) or _libraries(_below(folder, ("library", "*/library", *_BELOW)))
    if not found:
        as_yaml = any(folder.glob("TensileLibrary*.yaml"))
        raise InputError(
            f"{path} holds a Tensile library in YAML. Only the usual msgpack form (.dat) can be read"
            if as_yaml
            else f"{path} holds no Tensile library. Name the folder with TensileLibrary*.dat, such as "
            "/opt/rocm/lib/rocblas/library"
        )
    return found


def installed_libraries(hints: Iterable[Path] = ()) -> list[Library]:
    """Find the libraries in the folders `hints`, then those that a program on this machine would load."""
    named = [
        Path(value)
        for name in ("ROCBLAS", "HIPBLASLT")
        if (value := os.environ.get(f"{name}_TENSILE_LIBPATH"))
    ]
    loaded = [Path(folder) for folder in os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep) if folder]
    prefixes = [*loaded, *rocm_folders(), Path("/usr"), *(Path(entry) / "torch" for entry in sys.path)]
    return _libraries([*hints, *named, *(folder for prefix in prefixes for folder in _below(prefix, _BELOW))])


def local_gpu(topology: Path = TOPOLOGY) -> Machine | None:
    """Describe the AMD GPU with the most compute units, as the kernel's driver lists it."""
    found = []
    for path in sorted(topology.glob("*/properties")):
        try:
            facts = {name: int(value) for name, value in map(str.split, path.read_text().splitlines())}
            version, units = facts["gfx_target_version"], facts["simd_count"] // facts["simd_per_cu"]
        except (OSError, ValueError, KeyError, ZeroDivisionError):  # a CPU, or a GPU that we may not use
            continue
        arch = f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}"
        if version and units:
            found.append(
                Machine(arch, units // 2 if is_rdna(arch) else units, chip_id=facts.get("device_id"))
            )
    return max(found, key=lambda gpu: gpu.compute_units or 0, default=None)


def _below(prefix: Path, patterns: Iterable[str]) -> Iterator[Path]:
    return (folder for pattern in patterns for folder in sorted(prefix.glob(pattern), reverse=True))


def _libraries(folders: Iterable[Path]) -> list[Library]:
    distinct: dict[Path, Path] = {}
    for folder in folders:
        distinct.setdefault(folder.resolve(), folder)
    return [Library(folder) for folder in distinct.values() if masters_in(folder)]
