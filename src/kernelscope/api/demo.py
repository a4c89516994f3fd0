"""The main job on a bundled example."""

from pathlib import Path

from kernelscope.api.optimize import PAGE, check_folder, optimize, write_report
from kernelscope.core.environment import nvidia_gpus
from kernelscope.core.errors import Progress, silent
from kernelscope.core.files import StrPath
from kernelscope.core.outputs import Folder
from kernelscope.gemm.cuda.compatibility import library_hint, too_old_for_library
from kernelscope.gemm.cuda.libraries import find_cuda_library
from kernelscope.launch.build import find_compiler
from kernelscope.launch.example import METRIC, RECORDED, build_example
from kernelscope.launch.outcome import FORMAT, MANIFEST, Optimization
from kernelscope.profile.capture import read_capture
from kernelscope.report.page import PAGE_MARK


def demo(output: StrPath = "kernelscope-demo", *, progress: Progress = silent) -> Optimization:
    """Optimize the bundled example, or where it cannot run, report a bundled recording of that."""
    folder, cublas, nvrtc = Path(output), find_cuda_library("cublas"), find_cuda_library("nvrtc")
    Folder(folder).check_writable()
    Folder(folder).check(PAGE, PAGE_MARK)
    if not nvidia_gpus():
        why = "This machine has no NVIDIA GPU"
    elif not cublas or not nvrtc:
        why = f"cuBLAS or NVRTC is missing ({library_hint()})"
    elif problem := too_old_for_library(nvrtc) or too_old_for_library(cublas):
        why = f"The example cannot start ({problem})"
    elif not find_compiler():
        why = "This machine has no C compiler"
    else:
        check_folder(folder)
        return optimize(
            [str(build_example(folder, cublas))], folder, runs=3, metric=METRIC, budget=24, progress=progress
        )
    gpu = read_capture(RECORDED / "capture").info.environment.gpus[0]
    notice = (
        f"{why}, so nothing ran here. The report shows a bundled run of the same example on an {gpu.name}."
    )
    progress(notice)
    write_report(RECORDED, folder / PAGE, notice)
    return FORMAT.read(RECORDED / MANIFEST)
