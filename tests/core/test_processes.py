import signal
import subprocess
import sys
import time

import psutil
import pytest

from kernelscope.core.processes import kill_tree

SLEEPER = "sh -c 'echo $$; exec sleep 60'"


@pytest.fixture
def shell():
    """Start a script in a session of its own, and give it with the processes whose ids it prints."""
    started = []

    def start(script, count):
        root = subprocess.Popen(["sh", "-c", script], stdout=subprocess.PIPE, start_new_session=True)
        started.append((root, [psutil.Process(int(root.stdout.readline())) for _ in range(count)]))
        return started[-1]

    yield start
    for root, others in started:
        for process in filter(is_alive, others):
            process.kill()
        with root:
            root.kill()


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_orphans_and_children_in_other_sessions_die_too(shell, tmp_path):
    root, others = shell(f"({SLEEPER} &); setsid {SLEEPER} & {SLEEPER}; touch {tmp_path}/next", 3)
    _, [bystander] = shell(SLEEPER, 1)
    kill_tree(root.pid)
    assert (root.wait(), list(map(is_alive, others))) == (-signal.SIGKILL, [False] * 3)
    assert is_alive(bystander)
    assert not (tmp_path / "next").exists()


def test_the_session_of_a_root_that_has_exited_dies(shell):
    root, [orphan] = shell(f"{SLEEPER} &", 1)
    root.wait()
    kill_tree(root.pid)
    assert not is_alive(orphan)


def test_a_grace_period_lets_the_root_exit_and_still_kills_what_ignores_sigterm(shell):
    stubborn = f"{sys.executable} -uc 'import os, signal as s; s.signal(15, s.SIG_IGN); print(os.getpid()); s.pause()'"
    root, [child] = shell(f"trap 'exit 3' TERM; setsid {stubborn} & wait", 1)
    kill_tree(root.pid, grace_seconds=2)
    assert (root.wait(), is_alive(child)) == (3, False)


def test_a_tree_can_be_picked_and_a_process_spared(shell):
    root, [spared, other] = shell(f"{SLEEPER} & {SLEEPER} & wait", 2)
    kill_tree(also=lambda process: process.pid == root.pid, spared={spared.pid})
    assert (root.wait(), is_alive(spared), is_alive(other)) == (-signal.SIGKILL, True, False)


def test_a_shell_never_gets_to_report_its_childs_end(monkeypatch):
    send, pids = psutil.Process.send_signal, psutil.pids
    monkeypatch.setattr(psutil, "pids", lambda: pids()[::-1])
    # Time for a parent to notice.
    monkeypatch.setattr(psutil.Process, "send_signal", lambda *given: (send(*given), time.sleep(0.05)))
    script = 'if [ $1 = 0 ]; then echo; exec sleep 60; fi; sh -c "$0" "$0" $(($1 - 1)); echo went on'
    command = ["sh", "-c", script, script, "7"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as root:
        root.stdout.readline()
        kill_tree(root.pid, grace_seconds=5)
        assert root.stdout.read() == b""
