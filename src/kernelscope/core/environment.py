"""The record of the machine that a result came from. It holds no serial, host name or variable."""

import ctypes
import platform
from contextlib import suppress

import msgspec


class Gpu(msgspec.Struct, frozen=True, kw_only=True):
    """One GPU. `compute_units` counts SMs on NVIDIA."""

    name: str
    arch: str
    compute_units: int | None = None
    memory_bytes: int | None = None

    def is_like(self, other: "Gpu") -> bool:
        """Tell whether what is fast on one is fast on the other."""
        return (self.name, self.compute_units) == (other.name, other.compute_units)


class Library(msgspec.Struct, frozen=True, kw_only=True):
    """A library that a program loaded."""

    name: str
    version: str
    path: str | None = None


class Environment(msgspec.Struct, frozen=True, kw_only=True):
    """Where something ran."""

    system: str | None = None
    gpus: tuple[Gpu, ...] = ()
    driver: str | None = None
    libraries: tuple[Library, ...] = ()

    def library(self, name: str) -> Library | None:
        """Find a library by its name."""
        return next((library for library in self.libraries if library.name == name), None)


def this_machine() -> Environment:
    """Describe this machine."""
    system = f"{platform.system()} {platform.release()} {platform.machine()}"
    return Environment(system=system, gpus=nvidia_gpus(), driver=nvidia_driver())


def nvidia_gpus() -> tuple[Gpu, ...]:
    """List the GPUs that CUDA programs started from here will see, in CUDA's order."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return ()
    count = ctypes.c_int()
    if cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
        return ()
    return tuple(_nvidia_gpu(cuda, device) for device in range(count.value))


def _nvidia_gpu(cuda: ctypes.CDLL, device: int) -> Gpu:
    def attribute(number: int) -> int:
        value = ctypes.c_int()
        cuda.cuDeviceGetAttribute(ctypes.byref(value), number, device)
        return value.value

    name, memory = ctypes.create_string_buffer(256), ctypes.c_size_t()
    cuda.cuDeviceGetName(name, len(name), device)
    cuda.cuDeviceTotalMem_v2(ctypes.byref(memory), device)
    sm_count, major, minor = attribute(16), attribute(75), attribute(76)
    return Gpu(
        name=name.value.decode(), arch=f"sm_{major}{minor}", compute_units=sm_count, memory_bytes=memory.value
    )


def driver_cuda_version() -> tuple[int, int] | None:
    """Give the newest CUDA that the driver supports, as (major, minor). A forward-compatibility package counts."""
    version = ctypes.c_int()
    with suppress(OSError, AttributeError):
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    return (version.value // 1000, version.value % 1000 // 10) if version.value else None


def nvidia_driver() -> str | None:
    """Give the release of NVIDIA's driver, such as 580.65.06."""
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return None
    if nvml.nvmlInit_v2():
        return None
    version = ctypes.create_string_buffer(96)
    nvml.nvmlSystemGetDriverVersion(version, len(version))
    nvml.nvmlShutdown()
    return version.value.decode() or None
