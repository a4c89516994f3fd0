"""Search hipBLASLt's own kernels for faster ways to run a program's GEMMs."""

import tempfile
from pathlib import Path

from kernelscope.core.environment import nvidia_gpus
from kernelscope.core.errors import KernelscopeError, Progress, silent
from kernelscope.core.files import StrPath
from kernelscope.gemm.amd_gpus import amd_gpus
from kernelscope.gemm.hipblaslt.bench import Bench, find_bench
from kernelscope.gemm.hipblaslt.tuner import tune
from kernelscope.gemm.hipblaslt.tuning import HipblasltTuning, check_output
from kernelscope.gemm.inputs import read_workload
from kernelscope.gemm.ranking import rank
from kernelscope.gemm.tuning_folder import tuning_folder


def tune_hipblaslt(
    *paths: StrPath,
    output: StrPath,
    budget: float | None = None,
    bench: StrPath | None = None,
    progress: Progress = silent,
) -> HipblasltTuning:
    """Tune the GEMMs of logs into the folder `output`, or go on with the tuning that is there.

    No further GEMM is begun after `budget` seconds. `bench` is hipblaslt-bench, by default ROCm's.
    """
    workload = read_workload([Path(path) for path in paths])
    check_output(folder := tuning_folder(output))
    program = Path(bench).absolute() if bench else find_bench()
    if not program:
        raise KernelscopeError(
            "gemm tune on AMD needs hipblaslt-bench, which is neither on the PATH nor in ROCm's folder. "
            "Install hipBLASLt's clients, or name it with --bench"
        )
    with tempfile.TemporaryDirectory(prefix="kernelscope-") as scratch:
        return tune(rank(workload).gemms, Bench(program, Path(scratch)), folder, budget, progress)


def is_amd_machine() -> bool:
    """Tell whether `gemm tune` should go by hipblaslt-bench here."""
    return not nvidia_gpus() and bool(find_bench() or amd_gpus())
