"""The distinct GEMMs of captures and logs, costliest first."""

from pathlib import Path

from kernelscope.core.files import StrPath
from kernelscope.core.targets import device_for
from kernelscope.gemm.inputs import read_workload
from kernelscope.gemm.ranking import Ranking, rank


def list_gemms(*paths: StrPath, arch: str | None = None) -> Ranking:
    """Rank GEMMs by measured time, else by their time on the roofline of `arch`."""
    device = device_for(arch) if arch else None
    workload = read_workload([Path(path) for path in paths])
    return rank(workload, device)
