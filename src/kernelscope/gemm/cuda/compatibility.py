"""Whether this machine's driver can load our cubins.

By NVIDIA's minor version compatibility, a driver loads the cubins of its own major version of CUDA, whatever their
minor version, and of older ones. Only PTX would need more, and we give it none.
"""

from collections.abc import Iterable
from pathlib import Path

from kernelscope.binary.cubin import INFO, attributes, open_cubin
from kernelscope.core.environment import driver_cuda_version, nvidia_driver
from kernelscope.core.errors import KernelscopeError, install_hint
from kernelscope.gemm.cuda.libraries import MAJOR_VERSIONS, find_cuda_library, major_version
from kernelscope.gemm.cuda.tuning import Tuning, stored_code

_FIRST_DRIVERS = {12: 525, 13: 580}
_EIATTR_CUDA_API_VERSION = 0x37  # 128 for CUDA 12.8


def library_hint() -> str:
    """Say how to install the CUDA libraries that suit the driver."""
    driver = driver_cuda_version()
    return install_hint("cuda12" if driver and driver[0] == 12 else "nvidia")


def too_old_for_library(path: Path) -> str | None:
    """Say why the driver cannot serve one of CUDA's libraries, and what to do. None where it can."""
    problem, driver = _too_old(major_version(path), path.name), driver_cuda_version()
    if problem and driver and driver[0] in MAJOR_VERSIONS:
        return f"{problem}, or install the libraries of CUDA {driver[0]}. {library_hint()}"
    return problem


def too_old_for_cubins(cubins: Iterable[bytes], what: str) -> str | None:
    """Say why the driver cannot load all of these cubins, which `what` names. None where it can."""
    return _too_old(max(map(_built_with, cubins), default=0), what)


def too_old_for_tuning(tuning: Tuning, folder: Path) -> str | None:
    """Say why the driver cannot load the cubins of the tuning in `folder`. None where it can."""
    if not driver_cuda_version():
        return None
    digests = {digest for _, plan in tuning.plans for digest in plan.codes}
    problem = too_old_for_cubins((stored_code(folder, digest) for digest in digests), "this tuning's kernels")
    return problem and f"{problem}, or tune again on this machine, into a new folder"


def require_nvrtc(purpose: str) -> Path:
    """Find an NVRTC whose cubins the driver can load, or stop with the reason."""
    path = find_cuda_library("nvrtc")
    if not path:
        raise KernelscopeError(f"{purpose} needs NVRTC, and none was found. {library_hint()}")
    if problem := too_old_for_library(path):
        raise KernelscopeError(f"{purpose} cannot load its kernels: {problem}")
    return path


def _too_old(major: int, what: str) -> str | None:
    driver = driver_cuda_version()
    if not driver or driver[0] >= major:
        return None
    release = f" {version}" if (version := nvidia_driver()) else ""
    wanted = f"{_FIRST_DRIVERS[major]} or later" if major in _FIRST_DRIVERS else f"one for CUDA {major}"
    return (
        f"the NVIDIA driver{release} is too old for {what}: it supports CUDA {driver[0]}.{driver[1]}, "
        f"and CUDA {major} is needed. Update the driver to {wanted}"
    )


def _built_with(code: bytes) -> int:
    """Give the major version of the CUDA that made a cubin, or 0 if it does not say."""
    cubin = open_cubin(code)
    found = (pair for index in cubin.of_type(INFO) for pair in attributes(cubin.contents(index)))
    return next(
        (int.from_bytes(v, "little") // 10 for kind, v in found if kind == _EIATTR_CUDA_API_VERSION), 0
    )
