"""Fixtures that run programs with the loader, on a stand-in driver that has modules and graphs."""

import os
import subprocess
import sys
import zlib
from pathlib import Path

import pytest

from kernelscope.binary.cubin import kernel_span
from kernelscope.core.programs import package_folders
from kernelscope.isa.original import split_original, with_original
from kernelscope.speedups.table import applying

HERE = Path(__file__).parent / "standin"
CLIENT = [sys.executable, "-S", str(HERE / "client.py")]
SOURCE = r"""
__device__ int offset = 5;
extern "C" __global__ void first(float* x) { x[threadIdx.x] = x[threadIdx.x] * SCALE + offset; }
extern "C" __global__ void second(float* x) { x[threadIdx.x] += 3; }
extern "C" __global__ void third(float* x) { x[threadIdx.x] = 0; }
"""


def checksum(cubin):
    """Give what the stand-in prints for an image."""
    return zlib.adler32(split_original(cubin)[0])


def edited(cubin, *kernels):
    """Give a file as `isa assemble` writes it, with one bit of each kernel's padding changed."""
    changed = bytearray(cubin)
    for kernel in kernels:
        changed[kernel_span(cubin, kernel).stop - 3] ^= 2
    return with_original(bytes(changed), cubin)


@pytest.fixture(scope="session")
def cuda_folder(missing):
    found = [path.parents[1] for root in package_folders("nvidia") for path in root.glob("*/include/cuda.h")]
    return found[0] if found else missing("needs the nvidia-cuda-runtime package")


@pytest.fixture(scope="session")
def module_driver(tmp_path_factory, program, link, cuda_folder):
    """A folder with the stand-ins for the driver and CUPTI."""
    folder, headers = tmp_path_factory.mktemp("modules"), f"-I{cuda_folder}/include"
    given_up = [
        f"-D{name}=old_{name}"
        for name in ("cuLibraryLoadData", "cuLibraryGetKernel", "cuLaunchKernelEx", "cuCtxGetId")
    ]
    base = link(folder / "driver.o", "-c", "-fPIC", *given_up, HERE / "driver.c")
    # NVIDIA's driver binds its own calls to itself, too.
    driver = link(folder / "libcuda.so.1", headers, HERE / "modules.c", base, "-Wl,-Bsymbolic-functions")
    link(folder / "libcupti.so.13", "-DCUPTI", HERE / "driver.c", driver)
    return folder


@pytest.fixture
def run_with(module_driver, tmp_path):
    """Run a script of client.py, or a command, with some speed-ups. Give its lines, and their effects."""

    def run(parts, script, **variables):
        with applying(parts) as use:
            done = subprocess.run(
                [*CLIENT, script] if isinstance(script, str) else script,
                env={**os.environ, "LD_LIBRARY_PATH": str(module_driver), **use.variables, **variables},
                cwd=tmp_path,
                capture_output=True,
                text=True,
                timeout=60,
            )
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines(), *use.effects()

    return run
