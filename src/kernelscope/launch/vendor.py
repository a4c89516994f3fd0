"""The one rule that picks a machine's vendor."""

from typing import Literal

from kernelscope.core.environment import Environment, nvidia_gpus, this_machine
from kernelscope.core.errors import KernelscopeError
from kernelscope.gemm.amd_gpus import amd_gpus, find_rocm_program

Vendor = Literal["NVIDIA", "AMD"]


def choose_vendor() -> Vendor | None:
    """Give NVIDIA where CUDA finds a GPU, else AMD where ROCm's tools or GPUs are found."""
    if nvidia_gpus():
        return "NVIDIA"
    return "AMD" if any(map(find_rocm_program, ("rocprofv3", "hipblaslt-bench"))) or amd_gpus() else None


def require_nvidia_gpu(purpose: str) -> Environment:
    """Describe this machine, which must have an NVIDIA GPU."""
    machine = this_machine()
    if not machine.gpus:
        raise KernelscopeError(
            f"{purpose} needs an NVIDIA GPU, and CUDA finds none here. "
            "Check the driver with nvidia-smi, and CUDA_VISIBLE_DEVICES"
        )
    return machine
