"""The tuner's worker, in the tests' own process."""

from contextlib import ExitStack

import pytest

from kernelscope.core.environment import nvidia_gpus
from kernelscope.gemm.cuda.libraries import find_cuda_library
from kernelscope.gemm.cuda.messages import Setup
from kernelscope.gemm.cuda.worker import Worker
from kernelscope.launch.build import native_library


@pytest.fixture(scope="module")
def setup():
    library, interposer = str(find_cuda_library("cublasLt")), str(native_library("interposer"))
    return Setup(
        device=0, gpu=nvidia_gpus()[0], library=library, interposer=interposer, scratch_limit=4 << 20
    )


@pytest.fixture(scope="module")
def worker(setup):
    with ExitStack() as lifetime:
        yield Worker(setup, lifetime, lambda report: None)
