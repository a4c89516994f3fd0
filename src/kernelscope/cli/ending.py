"""Ending as the user's program did. A negative exit code stands for death by that signal."""

import os
import signal
from collections.abc import Callable
from contextlib import suppress

from kernelscope.core.errors import KernelscopeError

_PR_SET_DUMPABLE = 4


def like_the_program(work: Callable[[], int]) -> int:
    """Do work that gives a program's code as a shell has it, and tell a signal from an exit with that code."""
    from kernelscope.core.programs import ending_as_interrupt
    from kernelscope.launch.program import collecting_exit_statuses

    with ending_as_interrupt(), collecting_exit_statuses() as statuses:
        try:
            code = work()
        except KernelscopeError as error:
            if statuses and statuses[-1].killed:
                error.exit_code = statuses[-1].code
            raise
    # A later pass for counters does not set the exit code, unless the user ended it.
    if statuses and (last := statuses[-1]).killed and (last.shell_code == code or last.interrupted):
        return last.code
    return code


def die_of(number: int) -> None:
    """Die of a signal. A shell ends its loop for a command that died of Ctrl-C, not for one that exited 130."""
    import ctypes

    # Our core would replace the program's. RLIMIT_CORE does not hold where cores go to a pipe.
    ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, ctypes.c_ulong(0))
    with suppress(OSError):  # SIGKILL has no handler to reset.
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {number} & signal.valid_signals())
    os.kill(os.getpid(), number)
