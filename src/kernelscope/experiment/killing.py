"""Finding and ending what a run has left, also after its runner's death."""

import os
import signal
import time
from collections.abc import Set
from pathlib import Path

# Every process of a run inherits this variable, so that even a later runner can find it.
MARK = "KERNELSCOPE_RUNNER"
# A process inside a hung driver cannot be killed. After this long we go on without it.
PATIENCE = 10


def kill_marked(owner: str, *, session: int | None = None, spared: Set[int] = frozenset()) -> None:
    """Kill the processes whose mark starts with `owner`, those of their sessions, and all their children."""
    _kill_families("environ", f"\0{MARK}={owner}".encode(), session, spared)


def kill_monitors(owner: str) -> None:
    """Kill podman's monitors of the owner's containers, and what they started. They inherit no variable."""
    _kill_families("cmdline", f"\0-n\0{owner}".encode(), None, frozenset())


def process_ids() -> set[int]:
    """List the processes of the machine."""
    return {int(name) for name in os.listdir("/proc") if name.isdigit()}  # noqa: PTH208 (several times faster)


def _kill_families(file: str, sign: bytes, session: int | None, spared: Set[int]) -> None:
    sessions, doomed, deadline = {session}, set(), time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        family = {
            pid: kin for pid in process_ids() - spared - {os.getpid()} if (kin := _parent_and_session(pid))
        }
        doomed = {pid for pid in family if pid in doomed or sign in b"\0" + _proc(pid, file)}
        while True:
            sessions |= {pid for pid in doomed if family[pid][1] == pid}
            kin_of_doomed = {
                pid for pid, (parent, led) in family.items() if parent in doomed or led in sessions
            }
            if kin_of_doomed <= doomed:
                break
            doomed |= kin_of_doomed
        # A shell that saw its child die would go on to its next command.
        stopped = [pid for pid in doomed if _send(pid, signal.SIGSTOP)]
        if not [pid for pid in stopped if _send(pid, signal.SIGKILL)]:
            return
        time.sleep(0.002)


def _send(pid: int, number: int) -> bool:
    try:
        os.kill(pid, number)
    except OSError:
        return False
    return True


def _parent_and_session(pid: int) -> tuple[int, int] | None:
    fields = _proc(pid, "stat").rpartition(b")")[2].split()
    return (int(fields[1]), int(fields[3])) if fields and fields[0] not in b"ZX" else None


def _proc(pid: int, name: str) -> bytes:
    try:
        return Path(f"/proc/{pid}/{name}").read_bytes()
    except OSError:
        return b""
