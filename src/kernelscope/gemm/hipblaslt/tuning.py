"""The stored tuning for AMD: a folder with hipblaslt.json and the override file that hipBLASLt reads."""

from pathlib import Path

import msgspec

from kernelscope.core.comparison import Comparison
from kernelscope.core.gemm import Gemm
from kernelscope.core.outputs import Folder
from kernelscope.core.stored import StoredFormat
from kernelscope.gemm.hipblaslt.workspace import BENCH_WORKSPACE

MANIFEST = "hipblaslt.json"
OVERRIDE_FILE = "override.txt"
OVERRIDE_VARIABLE = "HIPBLASLT_TUNING_OVERRIDE_FILE"
VERSION_PREFIX = "Git Version: "


class Choice(msgspec.Struct, frozen=True, kw_only=True):
    """What the search found for one Gemm. `lines` go into the override file; without any, `note` says why."""

    gemm: Gemm
    solution_index: int | None = None
    default_ns: float | None = None
    time_ns: float | None = None
    speedup: Comparison | None = None
    lines: str = ""
    note: str = ""
    # False where the search failed or has yet to run, so that the next run resumes it.
    settled: bool = True
    # The workspace that it was searched with. Older tunings do not say, and had the bench's own.
    workspace_bytes: int = BENCH_WORKSPACE

    @property
    def wins(self) -> bool:
        """Whether the override file gives this Gemm another kernel than hipBLASLt's own choice."""
        return bool(self.lines and not self.note)


class HipblasltTuning(msgspec.Struct, frozen=True, kw_only=True):
    """Results, the costliest first. Solution indices hold for one build of hipBLASLt on one kind of GPU."""

    library_version: str = ""
    arch: str = ""
    compute_units: int | None = None
    gemms: tuple[Choice, ...] = ()

    def result_for(self, gemm: Gemm) -> Choice | None:
        """Find what the search found for a Gemm."""
        return next((choice for choice in self.gemms if choice.gemm == gemm), None)

    @property
    def setting(self) -> str:
        """What the results hold for, in words."""
        return f"hipBLASLt {self.library_version} on {self.arch} with {self.compute_units} CUs"

    @property
    def override_text(self) -> str:
        """The override file. Of rows that differ only in bias, scales or strides, hipBLASLt prefers the last."""
        return f"{VERSION_PREFIX}{self.library_version}\n" + "".join(c.lines for c in reversed(self.gemms))


_FORMAT = StoredFormat("hipblaslt-tuning", 1, HipblasltTuning)


def check_output(folder: Path) -> None:
    """Refuse, before a search, a folder that cannot hold its tuning."""
    managed = Folder(folder)
    managed.check_kind(MANIFEST, "tuning for AMD", beside="*.speedup")
    managed.place(MANIFEST)
    managed.check(OVERRIDE_FILE, VERSION_PREFIX.encode())


def write_tuning(tuning: HipblasltTuning, folder: Path) -> None:
    """Store a tuning. The manifest comes first, since the override file can be made from it."""
    managed = Folder(folder)
    managed.update(MANIFEST, _FORMAT.encode(tuning))
    managed.write(OVERRIDE_FILE, tuning.override_text)


def read_tuning(folder: Path) -> HipblasltTuning:
    """Open a tuning."""
    return _FORMAT.read(folder / MANIFEST)
