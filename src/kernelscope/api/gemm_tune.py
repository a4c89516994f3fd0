"""Search this GPU for faster ways to run a program's GEMMs."""

import logging
from pathlib import Path

from kernelscope.core.environment import Environment
from kernelscope.core.errors import InputError, KernelscopeError, require_extra
from kernelscope.core.files import StrPath, check_replaceable
from kernelscope.core.progress import Progress, silent
from kernelscope.gemm.cuda.libraries import find_cuda_library
from kernelscope.gemm.cuda.messages import Setup
from kernelscope.gemm.cuda.supervisor import Supervisor
from kernelscope.gemm.cuda.tuner import tune
from kernelscope.gemm.cuda.tuning import MANIFEST, Tuning
from kernelscope.gemm.inputs import read_workload
from kernelscope.gemm.ranking import rank
from kernelscope.launch.build import native_library
from kernelscope.launch.cupti import require_nvidia_gpu

_log = logging.getLogger(__name__)


def tune_gemms(
    *paths: StrPath,
    output: StrPath,
    budget: float | None = None,
    scratch_mib: int = 256,
    library: StrPath | None = None,
    progress: Progress = silent,
) -> Tuning:
    """Tune the GEMMs of captures and logs into the folder `output`, or go on with the tuning that is there.

    `budget` is the search's time in seconds. `library` is a libcublasLt, by default the recorded one.
    """
    workload = read_workload([Path(path) for path in paths])
    if workload.unread_count:
        _log.warning(workload.describe_unread())
    check_replaceable(Path(output), MANIFEST, "tuning")
    gpus = require_nvidia_gpu("gemm tune").gpus
    require_extra("nvidia", "cuda.bindings", "gemm tune")
    recorded = workload.environment.gpus[:1]
    device = next((number for number, gpu in enumerate(gpus) if any(map(gpu.is_like, recorded))), 0)
    if recorded and not gpus[device].is_like(recorded[0]):
        _log.warning(
            f"the capture is of the {recorded[0].name}, but the tuning will be for the {gpus[0].name}"
        )
    setup = Setup(
        device=device,
        gpu=gpus[device],
        library=str(_choose_library(library, workload.environment)),
        interposer=str(native_library("interposer")),
        scratch_limit=scratch_mib << 20,
    )
    with Supervisor(setup) as supervisor:
        return tune(rank(workload).gemms, supervisor, Path(output), budget, progress)


def _choose_library(named: StrPath | None, recorded: Environment) -> Path:
    if named:
        if not Path(named).is_file():
            raise InputError(f"{named} is not a file. --library takes the path of a libcublasLt.so")
        return Path(named).absolute()
    loaded = recorded.library("cuBLASLt")
    if loaded and loaded.path and Path(loaded.path).is_file():
        return Path(loaded.path)
    found = find_cuda_library("cublasLt")
    if not found:
        raise KernelscopeError(
            "no libcublasLt was found. Name the one that your program loads with --library"
        )
    _log.warning(f"tuning against {found}. If your program loads another cuBLASLt, name it with --library")
    return found
