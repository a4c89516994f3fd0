"""Running one command: a time limit, bounded output, and no process left behind."""

import os
import selectors
import subprocess
import threading
import time
from collections.abc import Callable, Set
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from kernelscope.core.errors import InputError
from kernelscope.core.processes import KILL_TIMEOUT_SECONDS, kill_tree
from kernelscope.core.programs import start
from kernelscope.experiment.judge import clean
from kernelscope.experiment.output import Log, Output
from kernelscope.experiment.runtimes.base import HostCommand

# Every process of a run inherits this variable, so that even a later runner can find it.
MARK = "KERNELSCOPE_RUNNER"
_WATCH_SECONDS = 0.25
_CANNOT_START = 127


@dataclass
class Execution:
    """How a command ended, and what it printed. `text` is both streams, and `timed_out` the limit that it passed."""

    code: int | None
    timed_out: float | None
    seconds: float
    stdout: str
    text: str


def execute(
    launch: HostCommand,
    folder: Path,
    log: Log,
    limit: float,
    owner: str,
    watch: Callable[[], None] = lambda: None,
    *,
    tidies_up: bool = False,
) -> Execution:
    """Run a command in `folder`. `watch` is called four times a second.

    A command that `tidies_up` after a child that fails gets a moment to do so, before it is killed itself.
    """
    before, stdout, both = set(psutil.pids()), Output(), Output(log)
    pipe, env, began = subprocess.PIPE, launch.env | {MARK: owner}, time.monotonic()
    try:
        process = start(
            launch.argv,
            env=env,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=pipe,
            stderr=pipe,
            new_session=True,
            user_program=True,
        )
    except InputError as error:
        both.add(f"{error}\n".encode(errors="replace"))
        return Execution(_CANNOT_START, None, 0, "", both.close())
    except KeyboardInterrupt:
        # The command may be running before Popen returns.
        kill_marked(owner, spared=before)
        raise
    assert process.stdout
    assert process.stderr
    sinks = {process.stdout.fileno(): (stdout, both), process.stderr.fileno(): (both,)}
    with process.stdout, process.stderr:
        try:
            in_time = _follow(process.pid, sinks, began + limit, watch)
            seconds = time.monotonic() - began
        finally:
            if tidies_up:
                _let_tidy_up(process.pid, owner, before)
            kill_marked(owner, process.pid, before)
            with suppress(subprocess.TimeoutExpired):
                process.wait(KILL_TIMEOUT_SECONDS)
        for descriptor, outputs in sinks.items():
            os.set_blocking(descriptor, False)
            with suppress(BlockingIOError):
                _pass_on(descriptor, outputs)
    code = process.returncode if in_time else None
    return Execution(code, None if in_time else limit, seconds, clean(stdout.close()), clean(both.close()))


def kill_marked(owner: str, root: int | None = None, spared: Set[int] = frozenset()) -> None:
    """Kill the trees of `root` and of every process whose mark starts with `owner`."""
    kill_tree(root, also=lambda process: process.environ().get(MARK, "").startswith(owner), spared=spared)


def _let_tidy_up(pid: int, owner: str, spared: set[int]) -> None:
    deadline = time.monotonic() + KILL_TIMEOUT_SECONDS
    # A second Ctrl-C only cuts the wait short.
    with suppress(KeyboardInterrupt):
        while time.monotonic() < deadline and not os.waitid(
            os.P_PID, pid, os.WEXITED | os.WNOWAIT | os.WNOHANG
        ):
            kill_marked(owner, pid, spared | {pid})
            time.sleep(0.2)


def _follow(
    pid: int, sinks: dict[int, tuple[Output, ...]], deadline: float, watch: Callable[[], None]
) -> bool:
    # The pipes do not tell when a command ends: it may close them, or a child may keep them open.
    ended, teller = os.pipe()
    threading.Thread(target=_close_at_exit, args=(pid, teller), daemon=True).start()
    with selectors.PollSelector() as selector, os.fdopen(ended, "rb"):
        for descriptor in (*sinks, ended):
            selector.register(descriptor, selectors.EVENT_READ)
        due = time.monotonic() + _WATCH_SECONDS
        while (now := time.monotonic()) < deadline:
            if now >= due:
                watch()
                due = now + _WATCH_SECONDS
            for key, _ in selector.select(min(due, deadline) - now):
                if key.fd == ended:
                    return True
                if not _pass_on(key.fd, sinks[key.fd]):
                    selector.unregister(key.fd)
    return False


def _close_at_exit(pid: int, descriptor: int) -> None:
    # The process stays unreaped, so that no other can take its number before we have killed its session.
    with suppress(ChildProcessError):
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    os.close(descriptor)


def _pass_on(descriptor: int, outputs: tuple[Output, ...]) -> bool:
    piece = os.read(descriptor, 1 << 20)
    for output in outputs:
        output.add(piece)
    return bool(piece)
