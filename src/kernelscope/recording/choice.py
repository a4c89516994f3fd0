"""Picks the recorder for a machine and a request."""

from pathlib import Path

from kernelscope.core.environment import this_machine
from kernelscope.core.errors import InputError, KernelscopeError, Progress, silent
from kernelscope.gemm.amd_gpus import find_rocm_program
from kernelscope.launch.vendor import Vendor, choose_vendor
from kernelscope.recording.cupti import Cupti
from kernelscope.recording.ncu import Ncu
from kernelscope.recording.recorder import CounterRequest, Recorder, Window
from kernelscope.recording.rocprofv3 import Rocprofv3

_NO_ROCPROFV3 = "rocprofv3 is neither on the PATH nor in ROCm's folder"
_SAMPLING_ON_AMD = (
    "--sample works only on NVIDIA. On AMD, `asm` and `analyze` read the JSON of: rocprofv3 --kernel-trace "
    "--pc-sampling-beta-enabled --pc-sampling-method host_trap --pc-sampling-unit time "
    "--pc-sampling-interval 1000 --output-format json -- PROGRAM"
)


def choose_recorder(
    window: Window | None = None,
    counters: CounterRequest | None = None,
    progress: Progress = silent,
    *,
    vendor: Vendor | None = None,
    rocprofv3: Path | None = None,
    python: bool = False,
) -> Recorder:
    """Give the recorder of `vendor`, by default this machine's. `rocprofv3` is that of the program's own ROCm.

    With `python`, a PyTorch program's operators, modules and source lines are recorded too.
    """
    window, is_named, vendor = window or Window(), bool(vendor), vendor or choose_vendor()
    if vendor == "NVIDIA" and not counters:
        return Cupti(this_machine(), window, python)
    recorder: Recorder
    if vendor == "NVIDIA" and counters:
        recorder = Ncu(this_machine(), counters)
    elif tool := rocprofv3 or find_rocm_program("rocprofv3"):
        if counters and counters.sample:
            raise InputError(_SAMPLING_ON_AMD)
        recorder = Rocprofv3(tool, counters, progress, python and not counters)
    elif is_named:
        raise KernelscopeError(_NO_ROCPROFV3)
    else:
        raise KernelscopeError(
            f"recording needs an NVIDIA GPU or ROCm: CUDA finds no NVIDIA GPU, and {_NO_ROCPROFV3}. "
            "Check the driver with nvidia-smi, and CUDA_VISIBLE_DEVICES"
        )
    if not window.is_whole_run:
        flag = "--sample" if counters and counters.only_sample else "--counters"
        raise InputError(f"--skip and --duration work only on NVIDIA, and without {flag}")
    return recorder
