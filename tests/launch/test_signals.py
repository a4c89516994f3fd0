"""A program gets the signals that it would get without us, and we end as it did."""

import fcntl
import json
import os
import resource
import signal
import sys
import termios
import time
from signal import SIGHUP, SIGINT, SIGTERM

import pytest

from kernelscope import open_capture

from support.command_lines import APPLY, RECORD, shell, state, wait_for, wrappers  # noqa: F401 (a fixture)

# ruff: noqa: F811
# Notes each signal that it gets, until there is a file `done`. Python's own handlers would merge two.
LISTENER = f"""#!{sys.executable}
import os, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
if "apart" in sys.argv:
    os.setpgid(0, 0)
print(os.getpid(), file=open("ready", "w"), flush=True)
while not os.path.exists("done"):
    if got := signal.sigtimedwait(signal.valid_signals(), 0.02):
        print(got.si_signo, file=open("heard", "a"), flush=True)
"""
SLEEPER = "sh -c 'program launch a; echo $$ >>ready; exec sleep 20'"


def listen(shell, line, send, numbers, **options):
    """Send signals one by one, and give those that the listener has heard."""
    shell.script("listener", LISTENER)
    process = shell.start(line, **options)
    shell.ready()
    try:
        for count, number in enumerate(numbers, 1):
            send(process.pid, number)
            wait_for(lambda count=count: len(shell.lines("heard")) >= count or process.poll() is not None)
            time.sleep(0.25)
    finally:
        (shell.folder / "done").touch()
    assert process.wait(30) == 0
    return [int(line) for line in shell.lines("heard")]


@pytest.fixture
def terminal():
    """Give the keyboard of a terminal, and the options that start a shell on it."""
    keyboard, device = os.openpty()
    yield keyboard, {"stdin": device, "prepare": lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)}
    os.close(device)
    os.close(keyboard)


@pytest.mark.parametrize("wrapper", [APPLY, RECORD, "kernelscope optimize --"])
def test_ctrl_c_ends_a_shell_loop(shell, terminal, wrapper):
    keyboard, options = terminal
    loop = shell.start(f"for n in 1 2; do {wrapper} {SLEEPER}; echo went on; exit; done", **options)
    shell.ready()
    os.write(keyboard, b"\x03")
    assert (loop.communicate(timeout=30)[0], loop.returncode) == ("", -SIGINT)
    assert wrapper != RECORD or len(open_capture(shell.folder / "capture").dispatches) == 1
    assert not list(shell.folder.glob("**/.kernelscope-spool-*"))


@pytest.mark.parametrize("command", ["apply tuning", "record -o capture"])
@pytest.mark.parametrize("number", [SIGINT, signal.SIGKILL, signal.SIGPIPE, signal.SIGRTMIN + 1])
def test_a_signal_death_is_told_from_an_exit_with_its_code(shell, command, number):
    for script, code in ((f"raise {number:d}", -number), (f"exit {128 + number}", 128 + number)):
        done = shell(f"exec kernelscope {command} --json -- program {script}")
        assert (done.returncode, json.loads(done.stdout)["exit_code"]) == (code, 128 + number)


@wrappers
def test_we_dump_no_core(shell, wrapper):
    most = resource.getrlimit(resource.RLIMIT_CORE)[1]
    process = shell.start(
        f"exec {wrapper} sh -c 'ulimit -c 0; kill -ABRT $$'",
        prepare=lambda: resource.setrlimit(resource.RLIMIT_CORE, (most, most)),
    )
    ending = os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
    assert (ending.si_code, ending.si_status) == (os.CLD_KILLED, signal.SIGABRT)


def test_ctrl_c_that_leaves_no_trace_on_amd_is_still_a_signal_death(shell):
    shell.script("rocprofv3", "#!/bin/sh\nkill -INT $$")
    done = shell(f"STANDIN_NO_GPU=1 exec {RECORD} true")
    assert (done.returncode, "wrote no trace" in done.stderr) == (-SIGINT, True)


@pytest.mark.parametrize("number", [SIGINT, SIGTERM, SIGHUP])
@pytest.mark.parametrize(
    "command", [f"optimize -- {SLEEPER}", "experiment run ."], ids=["optimize", "experiment"]
)
def test_our_own_commands_die_of_their_interruption(shell, command, number):
    bench = '["sh", "-c", "echo $$ >ready; exec sleep 20"]'
    shell.script("experiment.toml", f'[[workload]]\nname = "w"\nsimple = {bench}')
    process = shell.start(f"exec kernelscope {command}")
    program = shell.ready()
    process.send_signal(number)
    assert process.communicate(timeout=30)[1].endswith("interrupted\n")
    assert (process.returncode, state(program)) == (-number, "Z")


@pytest.mark.parametrize("number", [SIGINT, SIGTERM])
def test_a_signal_while_the_capture_is_saved_waits_for_that(shell, number):
    shell.script(
        "sitecustomize.py",
        "import os, sys\n"
        "def hook(event, details):\n"
        "    if event == 'open' and str(details[0]).endswith('/events'):\n"
        f"        os.kill(os.getpid(), {number:d})\n"
        "sys.addaudithook(hook)",
    )
    assert shell(f"PYTHONPATH=.:$PYTHONPATH exec {RECORD} program launch a").returncode == -number
    assert len(open_capture(shell.folder / "capture").dispatches) == 1
    assert not list(shell.folder.glob(".kernelscope-spool-*"))


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_each_signal_arrives_once(shell, send):
    names = [
        "INT",
        "TERM",
        "TERM",
        "HUP",
        "QUIT",
        "USR2",
        "ALRM",
        "XCPU",
        "ABRT",
        "WINCH",
        "TSTP",
        "CONT",
        "RTMIN",
    ]
    numbers = [signal.Signals[f"SIG{name}"] for name in names]
    assert listen(shell, f"exec {APPLY} listener", send, numbers) == numbers


def test_a_signal_to_us_arrives_after_one_to_the_group_and_on_a_terminal(shell, terminal):
    keyboard, options = terminal
    senders = iter([lambda *_: os.write(keyboard, b"\x03"), os.kill, os.killpg, os.kill])
    heard = listen(shell, f"exec {RECORD} listener", lambda *to: next(senders)(*to), [SIGINT] * 4, **options)
    assert heard == [SIGINT] * 4


def test_a_signal_to_our_group_reaches_a_program_that_left_it(shell):
    assert listen(shell, f"exec {APPLY} listener apart", os.killpg, [SIGTERM]) == [SIGTERM]


def test_a_program_may_heed_what_its_parent_ignores_or_blocks(shell):
    line = f"exec env --ignore-signal=HUP --block-signal=TERM {APPLY} listener"
    assert listen(shell, line, os.kill, [SIGHUP, SIGTERM]) == [SIGHUP, SIGTERM]


@wrappers
@pytest.mark.parametrize(
    "parent",
    ["", "nohup", "env --ignore-signal=CHLD,INT,TTOU --block-signal=TERM,USR1,CHLD", "trap '' PIPE XFSZ;"],
)
def test_ignored_and_blocked_signals_are_inherited(shell, wrapper, parent):
    probe = "sed -n '/^Sig[BI]/p; $q7' /proc/self/status; echo $?"
    assert shell(f"{parent} {wrapper} {probe}").stdout == shell(f"{parent} {probe}").stdout


def test_an_experiment_sees_a_failure_where_sigchld_is_ignored(shell):
    shell.script("experiment.toml", '[[workload]]\nname = "w"\nsimple = ["false"]')
    done = shell("env --ignore-signal=CHLD kernelscope experiment run . --json")
    assert json.loads(done.stdout)["cells"][0]["status"] == "failed"


def test_sigkill_leaves_no_program_behind(shell):
    process = shell.start(f"TMPDIR=. exec {APPLY} sh -c 'echo $$ >ready; exec sleep 60'")
    program = shell.ready()
    process.kill()
    wait_for(lambda: state(program) == "Z")


@pytest.mark.parametrize("by_keyboard", [True, False])
def test_ctrl_z_and_fg(shell, terminal, by_keyboard):
    keyboard, options = terminal
    shell.script("reader", "#!/bin/sh\necho $PPID >us; echo $$ >ready; read line; echo $line; exit 6")
    job = shell.start(
        f"set -m; {APPLY} reader; echo $? >stopped; read; fg", stderr=options["stdin"], **options
    )
    program, us = shell.ready(), int(shell.lines("us")[0])
    os.write(keyboard, b"\x1a") if by_keyboard else os.kill(us, signal.SIGTSTP)
    wait_for(lambda: shell.lines("stopped"))
    states = state(us), state(program)
    os.write(keyboard, b"\ntyped\n")
    assert (job.communicate(timeout=30)[0].splitlines()[-1], job.returncode) == ("typed", 6)
    assert (shell.lines("stopped"), states) == ([str(128 + signal.SIGTSTP)], ("T", "T"))


def test_a_python_caller_lives_and_keeps_its_signals(shell):
    shell.script(
        "caller",
        f"""#!{sys.executable}
import kernelscope, signal
from concurrent.futures import ThreadPoolExecutor
def masks():
    return [line for line in open("/proc/thread-self/status") if line.startswith(("SigB", "SigI", "SigC"))]
def apply(script):
    return kernelscope.apply("tuning", ["sh", "-c", script]).exit_code
print(ThreadPoolExecutor().submit(apply, "kill -TERM $$").result())
print(kernelscope.record(["program", "raise", "2"], "capture").info.exit_code)
signal.signal(signal.SIGALRM, lambda *_: print("alarm"))
signal.signal(signal.SIGTERM, lambda *_: print("term"))
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
before = masks()
print(apply("kill -ALRM $PPID; sleep 0.3; exit 3"), apply("kill -TERM $PPID; exec sleep 20"), masks() == before)
""",
    )
    done = shell("./caller")
    assert (done.returncode, done.stdout.split()) == (0, ["143", "130", "alarm", "term", "3", "143", "True"])


@pytest.mark.parametrize("number", [SIGINT, SIGTERM])
@pytest.mark.parametrize("trap", ["", "trap 'exit 4' INT TERM;"])
def test_a_python_loop_of_apply_ends_unless_the_program_handles_the_signal(shell, number, trap):
    script = f"{trap} echo $$ >ready; while :; do sleep 0.1; done"
    call = f"kernelscope.apply('tuning', ['sh', '-c', {script!r}])"
    shell.script("loop.py", f"import kernelscope\nprint({call}.exit_code)")
    loop = shell.start(f"exec {sys.executable} loop.py")
    shell.ready()
    os.killpg(loop.pid, number)
    assert (loop.communicate(timeout=30)[0], loop.returncode) == (("4\n", 0) if trap else ("", -number))
