"""Finds the GPU that a spec is for, and runs probes on it."""

from kernelscope.core.environment import nvidia_gpus
from kernelscope.core.errors import InputError, KernelscopeError
from kernelscope.gemm.cuda.compatibility import require_nvrtc
from kernelscope.gemm.cuda.device import Device
from kernelscope.isa.code import same_encodings
from kernelscope.latency.bench import KERNEL, LANES, Run

_SHARED_BYTES = 2048


def open_gpu(arch: str) -> tuple[str, Run]:
    """Give the name of the first GPU of a target, and a way to run a probe there."""
    gpus = nvidia_gpus()
    if not gpus:
        raise KernelscopeError(
            f"no NVIDIA GPU was found. Copy the spec to a machine with an {arch} GPU, and measure there"
        )
    ordinal = next((at for at, gpu in enumerate(gpus) if same_encodings(gpu.arch or "", arch)), None)
    if ordinal is None:
        found = ", ".join(sorted({f"{gpu.name} ({gpu.arch})" for gpu in gpus}))
        raise InputError(
            f"the spec is for {arch}, and this machine has {found}. Solve a spec for that target"
        )
    require_nvrtc("isa measure")
    device = Device(ordinal)

    def run(cubin: bytes, size: int) -> bytes:
        with device.memory(size) as address:
            device.set_bytes(address, 0, size)
            device.run_block(cubin, KERNEL, LANES, address, _SHARED_BYTES)
            return device.download(address, size)

    return gpus[ordinal].name or arch, run
