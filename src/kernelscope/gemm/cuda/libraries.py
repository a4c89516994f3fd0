"""Finds NVIDIA's libraries on disk."""

import os
from pathlib import Path

from kernelscope.core.programs import package_folders

MAJOR_VERSIONS = (13, 12)


def find_cuda_library(stem: str) -> Path | None:
    """Look for `libSTEM.so.13` or `.12` in this Python's wheels, on LD_LIBRARY_PATH and in the toolkit."""
    folders = [folder for root in package_folders("nvidia") for folder in sorted(root.glob("*/lib"))]
    folders += [Path(folder) for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder]
    for toolkit in (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"):
        if toolkit:
            folders += [Path(toolkit, "lib64"), Path(toolkit, "lib"), Path(toolkit, "extras/CUPTI/lib64")]
    folders += [Path("/usr/lib64"), *Path("/usr/lib").glob("*-linux-gnu")]
    paths = (folder / f"lib{stem}.so.{major}" for major in MAJOR_VERSIONS for folder in folders)
    return next((path for path in paths if path.is_file()), None)


def version_text(version: int) -> str:
    """Write a version number of cuBLASLt, cuDNN or NCCL, such as 130102, as 13.1.2."""
    return f"{version // 10000}.{version // 100 % 100}.{version % 100}"
