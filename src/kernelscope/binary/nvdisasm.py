"""Where NVIDIA's disassembler is installed."""

import os
from pathlib import Path

from kernelscope.core.errors import KernelscopeError, install_hint
from kernelscope.core.programs import package_folders

ADVICE = f"Install the `nvidia` extra, or a CUDA toolkit that has nvdisasm. {install_hint('nvidia')}"


def find_all_nvdisasm() -> list[Path]:
    """List every nvdisasm: the `nvidia` extra's, the toolkits', then Triton's, which knows older targets."""
    toolkits = [Path(home) for name in ("CUDA_HOME", "CUDA_PATH") if (home := os.environ.get(name))]
    folders = [
        *(
            found
            for wheels in package_folders("nvidia")
            for found in sorted(wheels.glob("*/bin"), reverse=True)
        ),
        *(toolkit / "bin" for toolkit in toolkits),
        *map(Path, os.get_exec_path()),
        *sorted(Path("/usr/local").glob("cuda*/bin"), reverse=True),
        *(triton / "backends" / "nvidia" / "bin" for triton in package_folders("triton")),
    ]
    programs = (folder / "nvdisasm" for folder in folders)
    return list(dict.fromkeys(path.resolve() for path in programs if os.access(path, os.X_OK)))


def find_nvdisasm() -> Path:
    """Return the first nvdisasm, or say how to get one."""
    found = find_all_nvdisasm()
    if not found:
        raise KernelscopeError(f"nvdisasm was not found. {ADVICE}")
    return found[0]
