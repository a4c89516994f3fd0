"""A stream that takes no more output stops no work, and hides no exit code."""

import json
import os
import signal

import pytest

from kernelscope import open_capture
from kernelscope.isa.store import write_spec

from support.command_lines import shell, wrappers  # noqa: F401 (a fixture)
from support.toy_isa import toy_spec

# ruff: noqa: F811
BREAKS = [">&$gone", "2>&$gone", ">&$gone 2>&1", ">&-", "2>&-", "<&- >&- 2>&-", ">/dev/full", "&>/dev/full"]
GATE = """
repeats = 1
[axes]
speed = [100, 50]
[[workload]]
name = "mine"
bench = ["echo", "speed: {speed}"]
metrics = [{ name = "speed", pattern = 'speed: ([0-9.]+)' }]
"""


@pytest.fixture
def broken(shell):
    """Run a line in which $gone is a pipe whose reader has left."""
    reader, writer = os.pipe()
    os.close(reader)
    yield lambda line: shell(f"gone={writer}; {line}", pass_fds=[writer])
    os.close(writer)


@pytest.mark.parametrize("flag", ["", "--json"])
def test_record_saves_and_gives_the_programs_code(broken, tmp_path, flag):
    for number, redirection in enumerate(BREAKS):
        done = broken(
            f"kernelscope record -o {number} {flag} -- program launch a launch lost exit 7 {redirection}"
        )
        assert done.returncode == 7, redirection
        assert len(open_capture(tmp_path / str(number)).dispatches) == 1


@pytest.mark.parametrize(("flag", "code"), [("", 0), ("", 7), ("--json", 7)])
def test_apply_gives_the_programs_code(broken, flag, code):
    for redirection in BREAKS:
        line = f"kernelscope apply tuning {flag} -- sh -c 'program gemm 8 >out; exit {code}' {redirection}"
        assert broken(line).returncode == code, redirection


@wrappers
def test_head_ends_a_program_as_it_would_without_us(shell, wrapper):
    done = shell(f"{wrapper} yes 2>&1 | head -1; echo ${{PIPESTATUS[0]}}")
    assert done.stdout.split() == ["y", str(128 + signal.SIGPIPE)]


@pytest.mark.parametrize("flag", ["", "--json"])
def test_a_regression_fails_the_gate_and_is_reported(broken, tmp_path, flag):
    for number, redirection in enumerate(BREAKS[::2]):
        (lab := tmp_path / str(number)).mkdir()
        (lab / "experiment.toml").write_text(GATE)
        for command in ("run", "report"):
            done = broken(f"kernelscope experiment {command} {lab} --fail-on-regression {flag} {redirection}")
            assert done.returncode == 1, redirection
            assert "regression: " in done.stderr or "2>" in redirection
            (lab / "report.html").unlink()
    assert broken(f"kernelscope experiment report {lab} {flag} >&$gone").returncode == 0


def test_optimize_goes_on_to_its_report(broken, tmp_path):
    assert broken("kernelscope optimize --runs 2 -- program gemm 8 >&$gone 2>&1").returncode == 0
    assert (tmp_path / "kernelscope-out/report.html").exists()


def test_bad_usage_is_still_2_and_its_message_stays_off_stdout(broken):
    for redirection in BREAKS:
        done = broken(f"kernelscope gemm list absent.log {redirection}")
        assert (done.returncode, done.stdout) == (2, ""), redirection


def test_a_late_refusal_of_encode_counts_and_an_endless_input_ends(broken, tmp_path):
    write_spec(tmp_path / "isa.json", toy_spec())
    (tmp_path / "lines").write_text("STIR R1, R2, 0x0\n" * 5000 + "nonsense\n")
    encode = "kernelscope isa encode --spec isa.json"
    assert broken(f"{encode} lines >&$gone").returncode == 1
    assert broken(f"yes 'STIR R1, R2, 0x0' | {encode} >&$gone").returncode == 0


@pytest.mark.parametrize("line", ["doctor", "--version", "apply tuning --json -- true"])
def test_output_that_a_full_disk_loses_is_an_error_and_a_reader_that_left_is_none(broken, line):
    full = broken(f"kernelscope {line} >/dev/full")
    assert full.returncode == 1
    assert full.stderr.endswith("error: cannot write to stdout: No space left on device\n")
    assert broken(f"kernelscope {line} >&$gone").returncode == 0


@wrappers
def test_a_closed_stream_is_closed_for_the_program_too(shell, wrapper):
    probe = "[ ! -e /proc/$$/fd/0 -a ! -e /proc/$$/fd/1 -a ! -e /proc/$$/fd/2 ] && exit 5"
    assert shell(f"{wrapper} sh -c '{probe}' <&- >&- 2>&-").returncode == 5


def test_a_pipe_that_the_program_left_full_and_non_blocking_loses_nothing(shell):
    shell.script("fill", "dd if=/dev/zero bs=4096 oflag=nonblock >&3 2>/dev/null; touch full; exit 4")
    slow = "{ until [ -e full ]; do sleep 0.05; done; sleep 1; tr -d '\\0'; }"
    done = shell(f"kernelscope apply tuning --json -- sh fill 3>&1 | {slow}")
    assert json.loads(done.stdout)["exit_code"] == 4
