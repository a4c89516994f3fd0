"""Which vendor's recorder serves this machine."""

from pathlib import Path

from kernelscope.core.environment import Environment, nvidia_gpus
from kernelscope.gemm.amd_gpus import find_rocm_program
from kernelscope.recording.cupti import require_nvidia_gpu


def choose_vendor(purpose: str) -> Environment | Path:
    """Give this machine if it has an NVIDIA GPU, or else the rocprofv3 that records on AMD."""
    rocprofv3 = None if nvidia_gpus() else find_rocm_program("rocprofv3")
    return rocprofv3 or require_nvidia_gpu(f"without ROCm's rocprofv3, {purpose}")
