"""Search this GPU for faster ways to run a program's GEMMs."""

import logging
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from kernelscope.core.environment import Environment
from kernelscope.core.errors import InputError, KernelscopeError, Progress, silent
from kernelscope.core.files import StrPath
from kernelscope.gemm.cuda.compatibility import require_nvrtc
from kernelscope.gemm.cuda.libraries import find_cuda_library
from kernelscope.gemm.cuda.messages import Setup
from kernelscope.gemm.cuda.ranges import Rows, check_rows, plan_tasks
from kernelscope.gemm.cuda.supervisor import Supervisor
from kernelscope.gemm.cuda.tuner import tune
from kernelscope.gemm.cuda.tuning import Tuning, check_output
from kernelscope.gemm.inputs import read_workload
from kernelscope.gemm.ranking import rank
from kernelscope.gemm.tuning_folder import tuning_folder
from kernelscope.launch.build import injectable
from kernelscope.launch.cupti import require_nvidia_gpu

_log = logging.getLogger(__name__)


def tune_gemms(
    *paths: StrPath,
    output: StrPath,
    budget: float | None = None,
    scratch_mib: int = 256,
    rows: Rows = "auto",
    library: StrPath | None = None,
    progress: Progress = silent,
) -> Tuning:
    """Tune the GEMMs of captures and logs into the folder `output`, or go on with the tuning that is there.

    `budget` is the search's time in seconds. `library` is a libcublasLt, by default the recorded one.
    `rows` is the range of n that the winners should serve, as (least, most).
    """
    check_rows(rows)
    workload = read_workload([Path(path) for path in paths])
    check_output(folder := tuning_folder(output))
    gpus = require_nvidia_gpu("gemm tune").gpus
    require_nvrtc("gemm tune")
    recorded = workload.environment.gpus[:1]
    kind = next((gpu for gpu in gpus if any(map(gpu.is_like, recorded))), gpus[0])
    if recorded and not kind.is_like(recorded[0]):
        _log.warning(
            f"the capture is of the {recorded[0].name}, but the tuning will be for the {gpus[0].name}"
        )
    setup = partial(
        Setup,
        gpu=kind,
        library=str(_choose_library(library, workload.environment)),
        interposer=str(injectable("interposer")),
        scratch_limit=scratch_mib << 20,
    )
    with ExitStack() as lifetime:
        devices = [number for number, gpu in enumerate(gpus) if gpu.is_like(kind)]
        supervisors = [lifetime.enter_context(Supervisor(setup(device=number))) for number in devices]
        return tune(plan_tasks(rank(workload).gemms, rows), supervisors, folder, budget, progress)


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
