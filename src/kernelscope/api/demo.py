"""The main job on a bundled example."""

from pathlib import Path

from kernelscope.api.optimize import optimize, write_report
from kernelscope.core.environment import nvidia_gpus
from kernelscope.core.errors import install_hint, is_installed
from kernelscope.core.files import StrPath
from kernelscope.core.progress import Progress, silent
from kernelscope.gemm.cuda.libraries import find_cuda_library
from kernelscope.launch.build import find_compiler
from kernelscope.launch.example import METRIC, RECORDED, build_example
from kernelscope.launch.outcome import FORMAT, MANIFEST, Optimization
from kernelscope.profile.capture import read_capture


def demo(output: StrPath = "kernelscope-demo", *, progress: Progress = silent) -> Optimization:
    """Optimize the bundled example, or where it cannot run, report a bundled recording of that."""
    folder, cublas = Path(output), find_cuda_library("cublas")
    if not nvidia_gpus():
        why = "This machine has no NVIDIA GPU"
    elif not cublas or not is_installed("cuda.bindings"):
        why = f"The `nvidia` extra is missing ({install_hint('nvidia')})"
    elif not find_compiler():
        why = "This machine has no C compiler"
    else:
        return optimize(
            [str(build_example(folder, cublas))], folder, runs=3, metric=METRIC, budget=24, progress=progress
        )
    gpu = read_capture(RECORDED / "capture").info.environment.gpus[0]
    notice = (
        f"{why}, so nothing ran here. The report shows a bundled run of the same example on an {gpu.name}."
    )
    progress(notice)
    write_report(RECORDED, folder / "report.html", notice)
    return FORMAT.read(RECORDED / MANIFEST)
