"""The program that `demo` optimizes."""

from pathlib import Path

from kernelscope.core.environment import nvidia_gpus
from kernelscope.core.errors import KernelscopeError
from kernelscope.core.outputs import Folder
from kernelscope.gemm.cuda.compatibility import library_hint, too_old_for_library
from kernelscope.gemm.cuda.libraries import find_cuda_library
from kernelscope.launch.build import compile_c, find_compiler

METRIC = r"([0-9.]+) ms a request"
RECORDED = Path(__file__).parent / "demo" / "recorded"
_PROGRAM = "toy-model"


def find_cublas() -> Path:
    """Give the libcublas to build the example with, or say why it cannot run here."""
    cublas, nvrtc = find_cuda_library("cublas"), find_cuda_library("nvrtc")
    if not nvidia_gpus():
        raise KernelscopeError("This machine has no NVIDIA GPU")
    if not cublas or not nvrtc:
        raise KernelscopeError(f"cuBLAS or NVRTC is missing ({library_hint()})")
    if problem := too_old_for_library(nvrtc) or too_old_for_library(cublas):
        raise KernelscopeError(f"The example cannot start ({problem})")
    if not find_compiler():
        raise KernelscopeError("This machine has no C compiler")
    return cublas


def build_example(folder: Path, cublas: Path) -> Path:
    """Compile the example against a libcublas, and return the program."""
    managed = Folder(folder, trusted=True)
    managed.check(_PROGRAM, rb"\x7fELF.* ms a request")
    with managed.writing(_PROGRAM) as draft:
        source = Path(__file__).parent / "demo" / "toy_model.c"
        compile_c([str(source), str(cublas), f"-Wl,-rpath,{cublas.parent}"], draft)
    return folder.absolute() / _PROGRAM
