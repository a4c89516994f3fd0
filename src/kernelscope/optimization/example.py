"""The program that `demo` optimizes."""

from pathlib import Path

from kernelscope.core.outputs import Folder
from kernelscope.launch.build import compile_c

METRIC = r"([0-9.]+) ms a request"
RECORDED = Path(__file__).parent / "demo" / "recorded"
_PROGRAM = "toy-model"


def build_example(folder: Path, cublas: Path) -> Path:
    """Compile the example against a libcublas, and return the program."""
    managed = Folder(folder, trusted=True)
    managed.check(_PROGRAM, rb"\x7fELF.* ms a request")
    with managed.writing(_PROGRAM) as draft:
        source = Path(__file__).parent / "demo" / "toy_model.c"
        compile_c([str(source), str(cublas), f"-Wl,-rpath,{cublas.parent}"], draft)
    return folder.absolute() / _PROGRAM
