"""The kernel behind one GEMM call."""

import msgspec

from kernelscope.core.gemm import Gemm
from kernelscope.core.kernel import Kernel
from kernelscope.core.stored import StoredFormat
from kernelscope.gemm.tensile.selection.launches import Tiling
from kernelscope.gemm.tensile.selection.walk import TunedSize


class Helper(msgspec.Struct, frozen=True, kw_only=True):
    """Another kernel that the same call launches, `before` or `after` the main one."""

    kernel: str
    when: str
    file: str | None = None
    dispatch: int | None = None


class Alternative(msgspec.Struct, frozen=True):
    """Another solution that the library may take."""

    kernel: str
    solution_index: int


class Call(msgspec.Struct, frozen=True, kw_only=True):
    """What one call runs, and why. Where that cannot be told, `kernel` is None and `doubts` says why not."""

    kernel: str | None = None
    file: str | None = None
    gemm: Gemm | None = None
    # Where the answer comes from: "selection", "index", "log" or "capture".
    source: str
    uncertain: bool = False
    doubts: tuple[str, ...] = ()
    # More than 1 for a line that `uniq -c` has counted.
    count: int = 1
    dispatch: int | None = None
    solution: str | None = None
    solution_index: int | None = None
    logic_index: int | None = None
    # The branches of the library's logic that were taken.
    path: tuple[str, ...] = ()
    row: TunedSize | None = None
    tiling: Tiling | None = None
    helpers: tuple[Helper, ...] = ()
    alternatives: tuple[Alternative, ...] = ()
    # The kernel's entry in its file, which `asm` takes.
    code: Kernel | None = None


class Calls(msgspec.Struct, frozen=True, kw_only=True):
    """The calls in their order, with the GPU and the library folders that the answers are for."""

    arch: str | None
    compute_units: int | None
    libraries: list[str]
    calls: list[Call]


# Where `optimize` on AMD stores the kernels that it found behind the GEMMs.
KERNELS_FILE = "kernels.json"
KERNELS_FORMAT = StoredFormat("gemm-kernels", 1, Calls)
