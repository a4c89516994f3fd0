"""Runs a program with and without a tuning, recorded or plain."""

import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelscope.core.errors import KernelscopeError
from kernelscope.core.files import last_lines
from kernelscope.core.outputs import Folder
from kernelscope.core.programs import describe_exit
from kernelscope.launch.program import ExitStatus, run_program
from kernelscope.profile.busy import busy_time
from kernelscope.profile.capture import write_capture
from kernelscope.recording.recorder import Recorder, Window
from kernelscope.speedups.speedup import SpeedupEffect, Tuned
from kernelscope.speedups.table import applying


@dataclass(frozen=True)
class Run:
    """What one run took. The last four are of a recorded run; `doubts` are reasons to distrust its GPU time."""

    log: Path
    wall_ns: int
    stopped: bool
    effects: Sequence[SpeedupEffect] = ()
    gpu_ns: int = 0
    gemm_calls: int = 0
    doubts: tuple[str, ...] = ()


@dataclass(frozen=True)
class Trial:
    """A program, and the part of each of its runs that counts. Their output goes to files in `logs`."""

    command: Sequence[str]
    logs: Folder
    window: Window
    recorder: Recorder

    def time(self, name: str, tuned: Sequence[Tuned]) -> Run:
        """Run the program once as the user would, since a recorder slows its launches."""
        deadline = time.monotonic() + self.window.skip + (self.window.duration or 0)
        with applying(tuned) as use:
            return self._run(name, self.command, use.variables, lambda: time.monotonic() > deadline)[0]

    def verify(self, tuned: Tuned) -> Sequence[SpeedupEffect]:
        """Run the program once with a speed-up that checks its results."""
        return self.record("verify", [tuned], verify=True).effects

    def record(
        self, name: str, tuned: Sequence[Tuned] = (), *, verify: bool = False, keep: Path | None = None
    ) -> Run:
        """Run the program once, recorded. `keep` is where to store the capture."""
        runs = []

        def start(
            command: Sequence[str], variables: Mapping[str, str], is_over: Callable[[], bool] | None
        ) -> ExitStatus:
            runs.append(self._run(name, command, {**variables, **use.variables}, is_over))
            return runs[-1][1]

        with (
            applying(tuned, verify=verify) as use,
            self.recorder.record(self.command, start, self.logs.path, code=bool(keep)) as capture,
        ):
            if not len(capture.dispatches):
                raise KernelscopeError(f"nothing was recorded: {'; '.join(capture.info.notes)}")
            if keep:
                write_capture(capture, keep)
        run, info = runs[0][0], capture.info
        doubts = info.notes if info.partial or info.dropped_records else ()
        figures = busy_time(capture.dispatches), len(capture.gemm_calls)
        return Run(run.log, run.wall_ns, run.stopped, use.effects(capture), *figures, doubts)

    def _run(
        self,
        name: str,
        command: Sequence[str],
        variables: Mapping[str, str],
        is_over: Callable[[], bool] | None,
    ) -> tuple[Run, ExitStatus]:
        log, stops = self.logs.path / f"{name}.log", self.window.duration is not None
        # What a program still holds in its buffer is lost when we stop it.
        unbuffered = {"PYTHONUNBUFFERED": "1"} if stops else {}
        with self.logs.log(log.name) as output:
            status = run_program(
                command,
                {**unbuffered, **variables},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                should_stop=is_over if stops else None,
            )
        if status.interrupted:
            raise KeyboardInterrupt(status.interrupt)
        if status.shell_code:
            said = "".join(f"\n  {line}" for line in last_lines(log)[-5:])
            raise KernelscopeError(f"the program {describe_exit(status.code)}. Its output is in {log}{said}")
        return Run(log, status.wall_ns, status.stopped), status
