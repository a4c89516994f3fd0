"""The program that `demo` optimizes."""

from pathlib import Path

from kernelscope.launch.build import compile_c

METRIC = r"([0-9.]+) ms a request"
RECORDED = Path(__file__).parent / "demo" / "recorded"


def build_example(folder: Path, cublas: Path) -> Path:
    """Compile the example against a libcublas, and return the program."""
    program = folder.absolute() / "toy-model"
    compile_c(
        [str(Path(__file__).parent / "demo" / "toy_model.c"), str(cublas), f"-Wl,-rpath,{cublas.parent}"],
        program,
    )
    return program
