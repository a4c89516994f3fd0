"""The one way to kill a process tree. psutil is slow to load, so commands that start quickly import this late."""

import os
import signal
import time
from collections.abc import Callable, Iterable, Set
from contextlib import suppress

import psutil

# A process inside a hung driver cannot be killed. After this long it is left behind.
KILL_TIMEOUT_SECONDS = 10


def kill_tree(
    root: int | None = None,
    *,
    also: Callable[[psutil.Process], bool] = lambda process: False,
    spared: Set[int] = frozenset(),
    grace_seconds: float = 0,
) -> None:
    """Kill `root` and the processes that `also` picks, with their descendants and the sessions that they lead.

    With `grace_seconds`, SIGTERM comes that long before SIGKILL. Nothing is reaped, so a Popen keeps its exit code.
    """
    tree: set[psutil.Process] = set()
    sessions = {root}

    def survivors() -> list[psutil.Process]:
        alive = {}
        for pid in (pid for pid in psutil.pids() if pid not in spared and pid != os.getpid()):
            with suppress(psutil.Error, OSError), (process := psutil.Process(pid)).oneshot():
                if process.status() not in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD):
                    alive[process] = process.ppid(), os.getsid(pid)
                    if pid == root or also(process):
                        tree.add(process)
        while True:
            pids = {process.pid for process in alive if process in tree}
            sessions.update(session for _, session in alive.values() if session in pids)
            found = {one for one, (parent, session) in alive.items() if parent in pids or session in sessions}
            if found <= tree:
                # Parents first: a shell would report its child's end, in the midst of the program's last line.
                return sorted(filter(tree.__contains__, alive), key=lambda one: (one.create_time(), one.pid))
            tree.update(found)

    deadline = time.monotonic() + grace_seconds
    if grace_seconds and _send(survivors(), signal.SIGTERM):
        while survivors() and time.monotonic() < deadline:
            time.sleep(0.05)
    deadline = time.monotonic() + KILL_TIMEOUT_SECONDS
    # All are stopped first: a shell that saw its child die would start its next command.
    while _send(_send(survivors(), signal.SIGSTOP), signal.SIGKILL) and time.monotonic() < deadline:
        time.sleep(0.002)


def _send(processes: Iterable[psutil.Process], number: int) -> list[psutil.Process]:
    """Signal each process, and list those that it reached."""
    reached = []
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)
            reached.append(process)
    return reached
