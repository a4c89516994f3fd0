"""Opening a stored tuning."""

from pathlib import Path

from kernelscope.advice.trail import read_any_tuning
from kernelscope.core.files import StrPath
from kernelscope.gemm.cuda.tuning import Tuning
from kernelscope.gemm.hipblaslt.tuning import HipblasltTuning


def open_tuning(folder: StrPath) -> Tuning | HipblasltTuning:
    """Open what `tune_gemms`, `tune_hipblaslt` or `optimize` found. A damaged tuning is an InputError."""
    return read_any_tuning(Path(folder))
