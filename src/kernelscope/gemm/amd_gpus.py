"""The AMD GPUs of this machine, and how to give a program just one of them."""

import os
import re
from pathlib import Path

from kernelscope.core.environment import Gpu
from kernelscope.core.errors import InputError
from kernelscope.core.programs import find_program, run


def rocm_folder() -> Path:
    """Give the folder of ROCm's programs."""
    return Path(os.environ.get("ROCM_PATH") or "/opt/rocm") / "bin"


def find_rocm_program(name: str) -> Path | None:
    """Look for a program on the PATH, then in ROCm's folder."""
    return find_program(name) or find_program(name, rocm_folder())


def amd_gpus() -> list[Gpu]:
    """List the GPUs that rocminfo reports."""
    program = find_rocm_program("rocminfo")
    if not program:
        return []
    return [gpu for gpu in read_rocminfo(run([program], timeout=60, check=False).stdout) if gpu.compute_units]


def read_rocminfo(text: str) -> list[Gpu]:
    """Read what rocminfo prints. It lists CPUs as agents too."""
    gpus = []
    for agent in re.split(r"(?m)^[ \t]*Agent \d+", text)[1:]:
        # Reversed, so that an agent's own name wins over that of its instruction set.
        found = reversed(re.findall(r"(?m)^[ \t]*(Name|Marketing Name|Compute Unit):(.*)", agent))
        fields = {key: value.strip() for key, value in found}
        if (arch := fields.get("Name", "")).startswith("gfx"):
            count = re.match(r"[0-9]{1,20}", fields.get("Compute Unit", ""))
            name = fields.get("Marketing Name") or arch
            gpus.append(Gpu(name=name, arch=arch, compute_units=int(count[0]) if count else None))
    return gpus


def benchmark_variables(gpu: int) -> dict[str, str]:
    """Give the variables under which a benchmark runs on the `gpu`th of the GPUs that we may use."""
    allowed = os.environ.get("HIP_VISIBLE_DEVICES") or os.environ.get("CUDA_VISIBLE_DEVICES")
    if allowed and gpu >= len(allowed.split(",")):
        raise InputError(f"GPU number {gpu + 1} is asked for, and the visible devices are only {allowed}")
    device = allowed.split(",")[gpu].strip() if allowed else str(gpu)
    # Kernel arguments in device memory shorten each launch, so that the kernel is what gets timed.
    return {"HIP_VISIBLE_DEVICES": device, "HIP_FORCE_DEV_KERNARG": "1"}
