"""The GEMM calls found in a program's captures and logs."""

from dataclasses import dataclass, field

from kernelscope.core.environment import Environment
from kernelscope.core.gemm import Gemm

_UNREAD_SHOWN = 5


@dataclass
class Usage:
    """How often one Gemm was called, and how long the calls that were timed took."""

    calls: int = 0
    timed_calls: int = 0
    timed_ns: float = 0


@dataclass
class Workload:
    """Distinct GEMMs in order of first call, and the lines that looked like GEMMs but were not understood."""

    gemms: dict[Gemm, Usage] = field(default_factory=dict)
    environment: Environment = field(default_factory=Environment)
    unread_count: int = 0
    unread: list[str] = field(default_factory=list)

    def add(self, gemm: Gemm, calls: int = 1, total_ns: float | None = None) -> None:
        """Count calls of a Gemm, which took `total_ns` together if that is known."""
        usage = self.gemms.setdefault(gemm, Usage())
        usage.calls += calls
        if total_ns is not None:
            usage.timed_calls += calls
            usage.timed_ns += total_ns

    def add_unread(self, place: str, why: str) -> None:
        """Count a line that was not understood."""
        self.unread_count += 1
        if len(self.unread) < _UNREAD_SHOWN:
            self.unread.append(f"{place}: {why}")

    def describe_unread(self) -> str:
        """Say which lines were not understood."""
        heading = f"lines that look like GEMMs but were not understood: {self.unread_count}"
        return "\n  ".join([heading, *self.unread])
