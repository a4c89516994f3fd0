"""Finds NVIDIA's libraries on disk."""

import os
import re
import sys
from pathlib import Path

from kernelscope.core.environment import driver_cuda_version
from kernelscope.core.programs import package_folders

MAJOR_VERSIONS = (13, 12)


def find_cuda_library(stem: str) -> Path | None:
    """Look for `libSTEM.so.13` or `.12` in this Python's environment, on LD_LIBRARY_PATH and in the toolkit.

    Where there are both, take the one that the driver supports, then the one of this environment's PyTorch, which
    is what a program here loads. No program shares our NVRTC, so of that the newer is better.
    """
    driver, pytorch = driver_cuda_version(), None if stem == "nvrtc" else _pytorch_major()
    majors = sorted(MAJOR_VERSIONS, key=lambda major: (bool(driver and major > driver[0]), major != pytorch))
    paths = (folder / f"lib{stem}.so.{major}" for major in majors for folder in _folders())
    return next((path for path in paths if path.is_file()), None)


def major_version(library: Path) -> int:
    """Give the CUDA of a library that `find_cuda_library` found."""
    return int(library.suffix[1:])


def _folders() -> list[Path]:
    folders = [folder for root in package_folders("nvidia") for folder in sorted(root.glob("*/lib"))]
    folders += [Path(sys.prefix, "lib")]  # conda's
    folders += [Path(folder) for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder]
    for toolkit in (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"):
        if toolkit:
            folders += [Path(toolkit, "lib64"), Path(toolkit, "lib"), Path(toolkit, "extras/CUPTI/lib64")]
    folders += [Path("/usr/lib64"), *Path("/usr/lib").glob("*-linux-gnu")]
    return folders


def _pytorch_major() -> int | None:
    """Read which CUDA this environment's PyTorch was built for, without importing it."""
    files = (folder / "version.py" for folder in package_folders("torch"))
    text = "".join(file.read_text() for file in files if file.is_file())
    found = re.search(r"^cuda\b.*= *['\"](\d+)\.", text, re.MULTILINE)
    return int(found[1]) if found else None


def version_text(version: int) -> str:
    """Write a version number of cuBLASLt, cuDNN or NCCL, such as 130102, as 13.1.2."""
    return f"{version // 10000}.{version // 100 % 100}.{version % 100}"
