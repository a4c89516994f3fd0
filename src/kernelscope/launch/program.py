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
class Ending:
    """How a run ended. `code` is negative for a signal; `stopped` means that we ended it."""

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
        """Whether the program died of a signal that was not our own idea."""
        return self.code < 0 and not self.stopped

    @property
    def shell_code(self) -> int:
        """The code that a shell would report, or 0 where we ended the program on purpose."""
        return 0 if self.stopped else self.code if self.code >= 0 else 128 - self.code


_endings: ContextVar[list[Ending]] = ContextVar("endings")


@contextmanager
def noting_endings() -> Iterator[list[Ending]]:
    """Collect how programs end. A result's `exit_code` cannot tell a signal from an exit with 128 more."""
    token = _endings.set([])
    try:
        yield _endings.get()
    finally:
        _endings.reset(token)


def interrupt_caller(ending: Ending) -> None:
    """Give a Python caller back its signal if the program died of it, as a shell does, lest its loop go on."""
    # Whoever notes the endings sees to that, after its report.
    if ending.interrupted and ending.killed and _endings.get(None) is None:
        signal.raise_signal(ending.interrupt)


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
) -> Ending:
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
            users=True,
            descriptors=inheritance().descriptors,
            prepare=relay.prepare_child if relay else None,
        )
        # Only now, so that the time to fork this large process is not the program's.
        began, stopped = time.monotonic_ns(), False
        try:
            wall_ns = waiter.submit(_time_to_end, process, began)
            while not wall_ns.done():
                wait([wall_ns], _POLL_SECONDS)
                if relay:
                    relay.pass_on(process)
                if should_stop and not wall_ns.done() and should_stop() and not wall_ns.done():
                    stopped = True
                    _stop(process)
                    wait([wall_ns])
        finally:
            if process.returncode is None:
                _stop(process)
    ending = Ending(process.returncode, wall_ns.result(), stopped, relay.interrupt if relay else 0)
    _endings.get([]).append(ending)
    return ending


def _time_to_end(process: subprocess.Popen[bytes], began: int) -> int:
    process.wait()
    return time.monotonic_ns() - began


def _stop(process: subprocess.Popen[bytes]) -> None:
    from kernelscope.core.processes import kill_tree

    kill_tree(process.pid, grace_seconds=_STOP_GRACE_SECONDS)
    process.wait()
