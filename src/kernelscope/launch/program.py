"""Runs the user's program in the foreground, as a shell would."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from kernelscope.core.errors import InputError
from kernelscope.core.programs import Stream, find_program, start

_POLL_SECONDS = 0.05
_STOP_GRACE_SECONDS = 10
_USER_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2)


@dataclass(frozen=True)
class Ending:
    """How a run ended. `code` is negative for a signal; `stopped` means that we ended it."""

    code: int
    wall_ns: int
    stopped: bool = False
    # The user asked us, not only the program, to end.
    interrupted: bool = False

    @property
    def shell_code(self) -> int:
        """The code that a shell would report, or 0 where we ended the program on purpose."""
        return 0 if self.stopped else self.code if self.code >= 0 else 128 - self.code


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
    sys.stdout.flush()
    began = time.monotonic_ns()
    process = start(command, env=variables, stdin=stdin, stdout=stdout, stderr=stderr, inherit_files=True)
    stopped = False
    try:
        with _signals_go_to(process) as received:
            while should_stop and process.poll() is None and not stopped:
                time.sleep(_POLL_SECONDS)
                stopped = should_stop() and process.poll() is None
            if stopped:
                _stop(process)
            process.wait()
    finally:
        if process.poll() is None:
            _stop(process)
    return Ending(process.returncode, time.monotonic_ns() - began, stopped, bool(received))


@contextmanager
def _signals_go_to(process: subprocess.Popen[bytes]) -> Iterator[list[int]]:
    """Outlive the program, so that what it left can be saved."""
    received: list[int] = []

    def forward(number: int, _frame: object) -> None:
        # Schedulers ask for a checkpoint with the user's signals.
        if number not in _USER_SIGNALS:
            received.append(number)
        # A terminal sends Ctrl-C to the whole foreground group, and a second one would cut a clean-up short.
        if number not in (signal.SIGINT, signal.SIGQUIT) or not _in_foreground():
            process.send_signal(number)

    numbers = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP, *_USER_SIGNALS)
    allowed = threading.current_thread() is threading.main_thread()
    before = {
        n: signal.signal(n, forward) for n in numbers if allowed and signal.getsignal(n) != signal.SIG_IGN
    }
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _in_foreground() -> bool:
    status = _status(os.getpid())
    return bool(status) and status[2] == status[5]


def _status(pid: int) -> list[str]:
    """Give a process's state, parent, group, session, terminal and that terminal's foreground group."""
    try:
        return Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")[2].split()[:6]
    except OSError:
        return []


def _stop(process: subprocess.Popen[bytes]) -> None:
    """Ask the program and its descendants to end, then insist."""
    statuses = {int(entry.name): _status(int(entry.name)) for entry in Path("/proc").glob("[0-9]*")}
    family = [process.pid]
    for parent in family:
        family += [pid for pid, status in statuses.items() if status and int(status[1]) == parent]
    for number in (signal.SIGTERM, signal.SIGKILL):
        for pid in family:
            with suppress(OSError):
                os.kill(pid, number)
        deadline = time.monotonic() + _STOP_GRACE_SECONDS
        while family and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            family = [pid for pid in family if _status(pid)[:1] not in ([], ["Z"])]
    process.wait()
