"""Runs the user's program in the foreground, as a shell would."""

import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from kernelscope.core.errors import InputError
from kernelscope.core.inherited import inheritance
from kernelscope.core.programs import Stream, find_program, start
from kernelscope.launch.signals import relaying

_POLL_SECONDS = 0.05
_STOP_GRACE_SECONDS = 10


@dataclass(frozen=True)
class ExitStatus:
    """How a program exited. `code` is negative for a signal; `stopped` means that we terminated it."""

    code: int
    wall_ns: int
    stopped: bool = False
    # The signal by which the user asked us, not only the program, to end.
    interrupt: int = 0

    @property
    def interrupted(self) -> bool:
        """Whether there was such a signal."""
        return bool(self.interrupt)

    @property
    def killed(self) -> bool:
        """Whether the program died of a signal, unless we stopped it on purpose."""
        return self.code < 0 and not self.stopped

    @property
    def shell_code(self) -> int:
        """The code that a shell would report, or 0 where we ended the program on purpose."""
        return 0 if self.stopped else self.code if self.code >= 0 else 128 - self.code


_statuses: ContextVar[list[ExitStatus]] = ContextVar("statuses")


@contextmanager
def collecting_exit_statuses() -> Iterator[list[ExitStatus]]:
    """Collect each program's status. A result's `exit_code` cannot tell signal N from exit(128 + N)."""
    token = _statuses.set([])
    try:
        yield _statuses.get()
    finally:
        _statuses.reset(token)


def interrupt_caller(status: ExitStatus) -> None:
    """If Ctrl-C or the like killed the program, raise that signal in a Python caller too, as a shell does."""
    # The command line collects the statuses, and raises the signal itself after printing its report.
    if status.interrupted and status.killed and _statuses.get(None) is None:
        signal.raise_signal(status.interrupt)


def check_program(command: Sequence[str]) -> None:
    """Refuse a missing program before any slow preparation."""
    if isinstance(command, str):
        raise InputError(f"give the program as a list of words, not as the text {command!r}")
    if not command:
        raise InputError("no program was given. Put it after `--`, as in: -- python train.py")
    if not find_program(command[0]):
        problem = "it is not executable" if Path(command[0]).exists() else "no such program"
        raise InputError(f"cannot run {command[0]}: {problem}. Check its name and the PATH")


def run_program(
    command: Sequence[str],
    variables: Mapping[str, str],
    *,
    stdout: Stream = None,
    stderr: Stream = None,
    stdin: Stream = None,
    should_stop: Callable[[], bool] | None = None,
) -> ExitStatus:
    """Run a program to its end, or until `should_stop`, which is asked every 50 ms, says so."""
    if sys.stdout:
        sys.stdout.flush()
    with relaying() as relay, ThreadPoolExecutor(1) as waiter:
        process = start(
            command,
            env=variables,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            user_program=True,
            descriptors=inheritance().descriptors,
            prepare=relay.prepare_child if relay else None,
        )
        # Only now, so that the time to fork this large process is not the program's.
        began, stopped = time.monotonic_ns(), False
        try:
            wall_ns = waiter.submit(_wait_timed, process, began)
            while not wall_ns.done():
                wait([wall_ns], _POLL_SECONDS)
                if relay:
                    relay.forward(process)
                if should_stop and not wall_ns.done() and should_stop() and not wall_ns.done():
                    stopped = True
                    _stop(process)
                    wait([wall_ns])
        finally:
            if process.returncode is None:
                _stop(process)
    status = ExitStatus(process.returncode, wall_ns.result(), stopped, relay.interrupt if relay else 0)
    _statuses.get([]).append(status)
    return status


def _wait_timed(process: subprocess.Popen[bytes], began: int) -> int:
    process.wait()
    return time.monotonic_ns() - began


def _stop(process: subprocess.Popen[bytes]) -> None:
    from kernelscope.core.processes import kill_tree

    kill_tree(process.pid, grace_seconds=_STOP_GRACE_SECONDS)
    process.wait()
