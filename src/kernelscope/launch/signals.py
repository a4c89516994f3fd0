"""Forwards each signal that we receive to the user's program, exactly once."""

import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path

from kernelscope.core.inherited import inheritance, signal_set
from kernelscope.core.programs import find_program, handling_signals, start

_TERMINATING = {signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP}
# These are forwarded even where a Python caller has a handler. Schedulers ask for a checkpoint with USR1.
_ALWAYS_FORWARDED = {*_TERMINATING, signal.SIGUSR1, signal.SIGUSR2}
# Not forwarded: those that cannot be caught, and those that this process causes itself.
_FAULTS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGTRAP, signal.SIGSYS}
_IO_SIGNALS = {signal.SIGPIPE, signal.SIGXFSZ, signal.SIGTTIN, signal.SIGTTOU}
_NEVER_FORWARDED = {signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD, *_FAULTS, *_IO_SIGNALS}
# Sending either of these discards a pending one of the other.
_JOB_CONTROL = {signal.SIGTSTP, signal.SIGCONT}
# `timeout`, Slurm and systemd signal a job's processes one after another.
_SETTLE_SECONDS = 0.03
_PR_SET_PDEATHSIG = 1


class _GroupProbe:
    """An idle process beside the program, with all signals blocked. One sent to our group stays pending there.

    Nothing in a signal itself tells whether it was sent to a process or to its group.
    """

    def __init__(self) -> None:
        self._process = self._start()

    def pending(self) -> set[int]:
        return signal_set(self._process.pid, "ShdPnd")

    def take(self) -> set[int]:
        """Give its pending signals, and clear them by starting a new process."""
        fresh, pending = self._start(), self.pending()
        self.close()
        self._process = fresh
        return pending

    def close(self) -> None:
        with self._process:
            self._process.kill()

    @staticmethod
    def _start() -> subprocess.Popen[bytes]:
        # Prefer cat to Python, or `pkill python` would look like a signal to the whole group.
        cat = find_program("cat", Path("/bin"))
        command = [str(cat)] if cat else [sys.executable, "-ISc", "input()"]
        mask, quiet = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals()), subprocess.DEVNULL
        try:
            return start(command, env={"LD_PRELOAD": ""}, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)


class Relay:
    """Catches our signals for a program, so that we outlive it and can save what it left."""

    def __init__(self, probe: _GroupProbe) -> None:
        self._probe, self._parent, self._prctl = probe, os.getpid(), ctypes.CDLL(None).prctl
        self._ignored, self._blocked = inheritance().ignored, signal.pthread_sigmask(signal.SIG_BLOCK, ())
        self._stopping = False
        self.numbers = _forwarded_signals()
        self.caught: list[int] = []
        # The first signal by which the user asked us, not only the program, to end.
        self.interrupt = 0

    def prepare_child(self) -> None:
        """Between fork and exec, set the signals as they would be without us."""
        for number in self.numbers | self._ignored:
            signal.signal(number, signal.SIG_IGN if number in self._ignored else signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._blocked)
        # SIGKILL cannot be forwarded, and must not leave the program on the GPU.
        self._prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        # A signal that the group got before the fork missed this child, and `forward` would skip it.
        orphaned = os.getppid() != self._parent
        for number in [signal.SIGKILL] if orphaned else self._probe.pending() & _ALWAYS_FORWARDED:
            signal.raise_signal(number)

    def forward(self, process: subprocess.Popen[bytes]) -> None:
        """Send what has been caught, unless the program got it too: a second one would cut a clean-up short."""
        pending: set[int] = set()
        while self.caught:
            time.sleep(_SETTLE_SECONDS)
            numbers = [self.caught.pop(0) for _ in range(len(self.caught))]
            pending |= self._probe.take()
            pending |= _JOB_CONTROL if pending & _JOB_CONTROL else set()
            for number in numbers:
                if number not in pending or not _in_our_group(process.pid):
                    process.send_signal(number)
                if number in _JOB_CONTROL:
                    self._stopping = number == signal.SIGTSTP
                if number in _TERMINATING - self._ignored - self._blocked:
                    self.interrupt = self.interrupt or number
        # After Ctrl-Z the shell waits for us to stop, and the program may first tidy up, or refuse.
        if self._stopping and _is_stopped(process.pid):
            self._stopping = False
            with handling_signals([signal.SIGTSTP], signal.SIG_DFL):
                signal.raise_signal(signal.SIGTSTP)


@contextmanager
def relaying() -> Iterator[Relay | None]:
    """Give a Relay, or None outside the main thread, where Python handles no signal."""
    if not _in_main_thread():
        yield None
        return
    with closing(_GroupProbe()) as probe:
        relay = Relay(probe)
        # An ignored SIGCHLD would discard the program's exit code.
        ignored = [signal.SIGCHLD] if signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN else []
        with _catching(relay.numbers, relay.caught), handling_signals(ignored, signal.SIG_DFL):
            # A program may unblock what it inherits as blocked.
            mask = signal.pthread_sigmask(signal.SIG_UNBLOCK, relay.numbers)
            try:
                yield relay
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)


@contextmanager
def postponing_signals() -> Iterator[None]:
    """Let a signal, such as a second Ctrl-C, take effect only after work that must not be lost."""
    caught: list[int] = []
    try:
        with _catching(_forwarded_signals() - _JOB_CONTROL if _in_main_thread() else (), caught):
            yield
    finally:
        for number in caught:
            signal.raise_signal(number)


def _catching(numbers: Iterable[int], caught: list[int]) -> AbstractContextManager[None]:
    return handling_signals(numbers, lambda number, _: caught.append(number))


def _forwarded_signals() -> set[int]:
    # A Python caller keeps its timers, its profiler and the like. A handler set outside Python cannot be put back.
    callers = signal_set(os.getpid(), "SigCgt") - _ALWAYS_FORWARDED
    return {n for n in signal.valid_signals() - _NEVER_FORWARDED - callers if signal.getsignal(n) is not None}


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _in_our_group(pid: int) -> bool:
    with suppress(ProcessLookupError):
        return os.getpgid(pid) == os.getpgrp()
    return False


def _is_stopped(child: int) -> bool:
    with suppress(ChildProcessError):
        return bool(os.waitid(os.P_PID, child, os.WSTOPPED | os.WNOHANG | os.WNOWAIT))
    return False
