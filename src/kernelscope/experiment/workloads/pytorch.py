"""PyTorch: a checked product, then GEMM TFLOPS."""

from pathlib import Path
from typing import ClassVar, Literal

from kernelscope.experiment.logs import pytorch
from kernelscope.experiment.outcome import Failure, Reading
from kernelscope.experiment.workloads.base import CellStep, Count, Extended, Seconds, Workload, program_in

PROGRAMS = Path(__file__).parent / "programs"
_STRESS_WINDOWS = 10


class PyTorchExtended(Extended, frozen=True, kw_only=True):
    """Other matrix sizes, and the bandwidth of a copy."""

    sizes: list[Count] = []
    bandwidth: bool = False


class PyTorch(Workload, frozen=True, kw_only=True):
    """`blas` is a name that torch.backends.cuda.preferred_blas_library takes."""

    python: str = "python3"
    dtype: Literal["float16", "bfloat16", "float32", "tf32", "float64"] = "float16"
    blas: str = ""
    size: Count = 4096
    seconds: Seconds = 1.0
    extended: PyTorchExtended = PyTorchExtended()

    bench_word: ClassVar[str] = "gemm"

    @property
    def runs_for_a_time(self) -> bool:
        return True

    def steps(self, folder: Path, on_gpu: bool) -> list[CellStep]:
        home, _, python = self.python.rpartition("/")
        start = [program_in(home, python), str(PROGRAMS / "torch_gemm.py")]
        start += ["--device", "cuda" if on_gpu else "cpu", "--dtype", self.dtype]
        start += ["--blas", self.blas] if self.blas else []

        def gemm(size: int, seconds: float = self.seconds) -> list[str]:
            return [*start, "gemm", "--size", str(size), "--seconds", f"{seconds:g}"]

        steps = [CellStep("simple", "simple", [*start, "check"]), CellStep("bench", "bench", gemm(self.size))]
        steps += [CellStep("extended", f"size {size}", gemm(size)) for size in self.extended.sizes]
        if self.extended.bandwidth:
            argv = [*start, "copy", "--seconds", f"{self.seconds:g}"]
            steps.append(CellStep("extended", "bandwidth", argv))
        if stress := self.extended.stress:
            argv = [*gemm(self.size, stress / _STRESS_WINDOWS), "--windows", str(_STRESS_WINDOWS)]
            steps.append(CellStep("extended", "stress", argv, stress=stress))
        return steps

    def read(self, step: CellStep, stdout: str, text: str, seconds: float | None) -> Reading:
        return pytorch.read(stdout) or Reading(fault=Failure("no_result", "PyTorch printed nothing"))
