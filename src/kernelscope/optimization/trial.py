"""Runs a program with and without a tuning, in turns, and compares the runs."""

import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import msgspec

from kernelscope.core.comparison import Better, Comparison, compare
from kernelscope.core.errors import KernelscopeError
from kernelscope.core.files import last_lines
from kernelscope.core.outputs import Folder
from kernelscope.core.programs import describe_exit
from kernelscope.launch.program import ExitStatus, run_program
from kernelscope.profile.busy import busy_time
from kernelscope.profile.capture import Capture, write_capture
from kernelscope.speedups.cublas.routing import Routing


class Measure(msgspec.Struct, frozen=True, kw_only=True):
    """One figure from each run. `speedup` is above 1 where the tuned runs are better."""

    name: str
    better: Better
    before: list[float]
    after: list[float]
    speedup: Comparison


def measure(name: str, before: Sequence[float], after: Sequence[float], better: Better = "lower") -> Measure:
    """Compare runs that were taken in pairs."""
    speedup = compare(before, after) if better == "higher" else compare(after, before)
    return Measure(name=name, better=better, before=list(before), after=list(after), speedup=speedup)


@dataclass(frozen=True)
class Run:
    """What one run took. The last three are of a recorded run; `troubles` are reasons to doubt its GPU time."""

    log: Path
    wall_ns: int
    stopped: bool
    routing: Routing
    gpu_ns: int = 0
    gemm_calls: int = 0
    troubles: tuple[str, ...] = ()


class Routes(Protocol):
    """What sends one run's calls to a tuning's winners."""

    variables: dict[str, str]

    def routing(self) -> Routing: ...


@dataclass(frozen=True)
class Trial(ABC):
    """A program, and the part of each of its runs that counts. Their output goes to files in `logs`."""

    command: Sequence[str]
    logs: Folder
    skip: float
    duration: float | None

    @abstractmethod
    def _recorded(
        self, name: str, tuning: Path | None, *, verify: bool, code: bool
    ) -> AbstractContextManager[tuple[Run, ExitStatus, Capture]]:
        """Make a recorded run. The capture's code lasts as long as the context."""

    @abstractmethod
    def _routes(self, tuning: Path, *, verify: bool) -> AbstractContextManager[Routes]:
        """Prepare a tuned run."""

    def time(self, name: str, tuning: Path | None) -> Run:
        """Run the program once as the user would, since a recorder slows its launches."""
        deadline = time.monotonic() + self.skip + (self.duration or 0)
        return self._checked(*self._run(name, self.command, tuning, {}, lambda: time.monotonic() > deadline))

    def record(
        self, name: str, tuning: Path | None = None, *, verify: bool = False, keep: Path | None = None
    ) -> Run:
        """Run the program once, recorded. `keep` is where to store the capture."""
        with self._recorded(name, tuning, verify=verify, code=bool(keep)) as (run, ending, capture):
            if keep and not ending.shell_code and len(capture.dispatches):
                write_capture(capture, keep)
        self._checked(run, ending)
        if not len(capture.dispatches):
            raise KernelscopeError(f"nothing was recorded: {'; '.join(capture.info.notes)}")
        doubtful = capture.info.partial or capture.info.dropped_records
        return replace(
            run,
            gpu_ns=busy_time(capture.dispatches),
            gemm_calls=len(capture.gemm_calls),
            troubles=capture.info.notes if doubtful else (),
        )

    def _run(
        self,
        name: str,
        command: Sequence[str],
        tuning: Path | None,
        variables: Mapping[str, str],
        is_over: Callable[[], bool],
        *,
        verify: bool = False,
    ) -> tuple[Run, ExitStatus]:
        log = self.logs.path / f"{name}.log"
        routed = self._routes(tuning, verify=verify) if tuning else nullcontext()
        # What a program still holds in its buffer is lost when we stop it.
        unbuffered = {} if self.duration is None else {"PYTHONUNBUFFERED": "1"}
        with routed as routes, self.logs.log(log.name) as output:
            ending = run_program(
                command,
                {**unbuffered, **variables, **(routes.variables if routes else {})},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                should_stop=None if self.duration is None else is_over,
            )
            return Run(log, ending.wall_ns, ending.stopped, routes.routing() if routes else Routing()), ending

    @staticmethod
    def _checked(run: Run, ending: ExitStatus) -> Run:
        if ending.interrupted:
            raise KeyboardInterrupt(ending.interrupt)
        if ending.shell_code:
            said = "".join(f"\n  {line}" for line in last_lines(run.log)[-5:])
            raise KernelscopeError(
                f"the program {describe_exit(ending.code)}. Its output is in {run.log}{said}"
            )
        return run


def compare_gpu_time(before: Sequence[Run], after: Sequence[Run]) -> Measure:
    """Compare the time that the GPUs were busy, for each GEMM call where the runs did unequal work."""
    counts = {run.gemm_calls for run in (*before, *after)}
    if len(counts) == 1 or 0 in counts:
        return measure("GPU time", [run.gpu_ns for run in before], [run.gpu_ns for run in after])
    each = [[run.gpu_ns / run.gemm_calls for run in runs] for runs in (before, after)]
    return measure("GPU time per GEMM call", each[0], each[1])
