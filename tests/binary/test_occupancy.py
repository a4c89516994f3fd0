"""Our occupancy beside that of NVIDIA's own calculator, cuda_occupancy.h."""

import itertools
import subprocess

import pytest

from kernelscope import Kernel
from kernelscope.binary.elf import Elf
from kernelscope.binary.occupancy import LaunchConfig, occupancy
from kernelscope.core.programs import package_folders

from support.gpu_code import compile_cuda

CALCULATOR = r"""
#include <cstdio>
#include "cuda_occupancy.h"
int main() {
    cudaOccDeviceProp gpu; cudaOccFuncAttributes kernel; cudaOccDeviceState state; cudaOccResult result;
    int kib, threads, shared;
    while (scanf("%d %d %d %d %d %d %d", &gpu.computeMajor, &gpu.computeMinor, &gpu.maxThreadsPerMultiprocessor,
                 &kib, &kernel.numRegs, &threads, &shared) == 7) {
        gpu.maxThreadsPerBlock = kernel.maxThreadsPerBlock = 1024;
        gpu.regsPerBlock = gpu.regsPerMultiprocessor = 65536;
        gpu.warpSize = 32; gpu.numSms = 1; gpu.sharedMemPerBlock = 48 << 10;
        gpu.sharedMemPerMultiprocessor = kib << 10;
        gpu.reservedSharedMemPerBlock = gpu.computeMajor >= 8 ? 1024 : 0;
        kernel.maxDynamicSharedSizeBytes = gpu.sharedMemPerBlockOptin = (kib << 10) - gpu.reservedSharedMemPerBlock;
        kernel.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN;
        if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &gpu, &kernel, &state, threads, shared)) return 1;
        printf("%d\n", result.activeBlocksPerMultiprocessor);
    }
}
"""
# Threads and KiB of shared memory on an SM, from the CUDA programming guide.
GPUS = {
    75: (1024, 64),
    80: (2048, 164),
    86: (1536, 100),
    89: (1536, 100),
    90: (2048, 228),
    100: (2048, 228),
    120: (1536, 100),
}


@pytest.fixture(scope="module")
def calculator(program, tmp_path_factory):
    path = tmp_path_factory.mktemp("occupancy") / "calculator"
    includes = [f"-I{folder}/cu13/include" for folder in package_folders("nvidia")]
    subprocess.run(
        [program("c++"), "-xc++", "-", *includes, "-o", path], input=CALCULATOR.encode(), check=True
    )
    return path


@pytest.mark.parametrize("sm", GPUS)
def test_blocks_on_an_sm(calculator, sm):
    cases = list(
        itertools.product((16, 33, 72, 168, 255), (32, 96, 256, 384, 1000), (0, 5000, 33_000, 60_000))
    )
    lines = "".join(f"{sm // 10} {sm % 10} {GPUS[sm][0]} {GPUS[sm][1]} {r} {t} {s}\n" for r, t, s in cases)
    theirs = subprocess.run([calculator], input=lines, capture_output=True, text=True, check=True).stdout
    code = Elf(compile_cuda())
    ours = [
        occupancy(Kernel(name="rows", arch=f"sm_{sm}", file="", registers=r), code, LaunchConfig(t, s)).blocks
        for r, t, s in cases
    ]
    assert ours == list(map(int, theirs.split()))
