"""What every recorder provides, and what it can be asked for."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Protocol

from kernelscope.launch.program import ExitStatus
from kernelscope.launch.vendor import Vendor
from kernelscope.profile.capture import Capture

# Runs a command with extra variables, to its end or until the last argument, if any, says to stop it.
Start = Callable[[Sequence[str], Mapping[str, str], Callable[[], bool] | None], ExitStatus]


@dataclass(frozen=True)
class Window:
    """The seconds of a run that are recorded. The program is stopped at their end."""

    skip: float = 0
    duration: float | None = None
    # If given, this takes the capture at the window's end, and the program runs on.
    keep_running: Callable[[Capture], None] | None = None

    @property
    def is_whole_run(self) -> bool:
        """Whether nothing is left out."""
        return not self.skip and self.duration is None


@dataclass(frozen=True)
class CounterRequest:
    """`names` are counters, or panels on AMD, or `full` on NVIDIA. None of them means the usual choice."""

    names: tuple[str, ...] = ()
    # A regular expression.
    kernel: str | None = None
    launch_count: int | None = None
    # Whether to sample the program counter, and whether to do only that.
    sample: bool = False
    only_sample: bool = False


class Recorder(Protocol):
    """A tool that makes a Capture of a run."""

    vendor: ClassVar[Vendor]

    def record(
        self, command: Sequence[str], start: Start, scratch: Path, *, code: bool = True
    ) -> AbstractContextManager[Capture]:
        """Run `command` through `start`. The capture's code and counters last as long as the context.

        Temporary files, which can be large, go under `scratch`. Without `code`, no kernel's code is needed.
        """
