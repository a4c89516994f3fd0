"""The real agent and interposer, on a stand-in driver. tests/gpu repeats the main cases on a GPU."""

import signal

import numpy as np
import pytest

from kernelscope import open_capture
from kernelscope.gemm.cuda.compiler import Compiler, cached_code


@pytest.fixture
def record(on_standin, tmp_path):
    def run(script, options=""):
        words = ["program", *script.split()] if isinstance(script, str) else script
        outcome = on_standin(
            ["record", "-o", "capture", *options.split(), "--", *words], SECRET_TOKEN="hunter2"
        )
        assert "Traceback" not in outcome.err
        return outcome, open_capture(tmp_path / "capture")

    return run


def column(capture, name):
    return capture.dispatches[name].to_pylist()


def test_dispatches_know_their_gemm_calls(record, tmp_path):
    outcome, capture = record("launch copy gemm 8 gemm 8 direct beta gemm 4 exit 7")
    assert (outcome.code, outcome.out) == (7, "right\n" * 3)
    assert column(capture, "kernel") == ["copy", "slow_gemm", "reduce", "slow_gemm", "reduce", "slow_lt"]
    assert column(capture, "gemm_call") == [None, 0, 0, 1, 1, 2]
    assert np.all(np.diff(column(capture, "correlation")) > 0)
    gemms = [capture.info.gemms[index] for index in capture.gemm_calls["gemm"].to_pylist()]
    assert [(gemm.label, gemm.cublas.api) for gemm in gemms] == [
        *[("NN 8x8x8 f32", "cublas")] * 2,
        ("NN 4x4x4 f32 +beta", "cublaslt"),
    ]
    first = capture.dispatches.to_pylist()[0]
    wanted = {"end_ns": 1000, "stream": 7, "grid_z": 4, "block_x": 32, "registers": 40, "shared_bytes": 1040}
    assert {name: first[name] for name in wanted} == wanted
    assert not capture.info.partial
    assert capture.info.environment.gpus[0].arch == "sm_90"
    assert capture.info.environment.library("cuBLASLt").version == "13.1.0"
    assert "hunter2" not in (tmp_path / "capture/capture.json").read_text()
    assert [path.name for path in tmp_path.iterdir()] == ["capture"]


def test_each_replay_counts_for_the_captured_call(record):
    _, capture = record("capture gemm 8 launch relu end replay replay replay")
    assert column(capture, "gemm_call") == [0, 0, None, 1, 1, None, 2, 2, None]
    assert (len(capture.gemm_calls), capture.info.dropped_records) == (3, 0)
    first, second, third = sorted(set(column(capture, "correlation")))
    assert column(capture, "correlation") == [first] * 3 + [second] * 3 + [third] * 3


def test_children_are_followed(record):
    _, capture = record(["sh", "-c", "program gemm 8 & program gemm 4 _exit; wait"])
    assert len(set(column(capture, "process"))) == 2
    assert sorted(column(capture, "gemm_call")) == [0, 0, 1, 1]
    assert (len(capture.info.environment.gpus), capture.info.partial) == (1, False)


def test_kernels_of_one_name_keep_their_own_code(record, tmp_path):
    compiler = Compiler("sm_90")
    builds = [compiler.submit("repack.cu", {}), compiler.submit("harness.cu", {})]
    old = Compiler("sm_80")
    builds.append(old.submit("repack.cu", {}))
    codes = [cached_code(build.result().code) for build in builds]
    compiler.close()
    old.close()
    for number, code in enumerate(codes):
        (tmp_path / str(number)).write_bytes(code)
    _, capture = record("load 0 repack load 1 fill load 2 repack call 2 call 0 call 2")
    assert [capture.code[name].read_bytes() for name in column(capture, "code")] == [
        codes[2],
        codes[0],
        codes[2],
    ]
    assert len(capture.code) == 2


@pytest.mark.parametrize(
    ("script", "number"), [("", signal.SIGSEGV), ("", signal.SIGTERM), ("sleep 1000", signal.SIGKILL)]
)
def test_a_crash_leaves_a_partial_capture(record, script, number):
    outcome, capture = record(f"gemm 8 {script} raise {number:d}")
    assert outcome.code == -number
    assert (capture.info.partial, len(capture.dispatches), len(capture.gemm_calls)) == (True, 2, 1)
    assert f"signal {number:d}" in outcome.err


def test_dropped_records_are_counted(record):
    outcome, capture = record("launch lost launch kept launch lost")
    assert capture.info.dropped_records == 2
    assert "2 records dropped" in outcome.err


def test_a_window_bounds_a_server(record):
    outcome, capture = record("launch early serve", "--skip 1 --duration 0.5")
    assert set(column(capture, "kernel")) == {"request"}
    assert len(capture.dispatches) <= 500
    assert (outcome.code, capture.info.partial, capture.info.dropped_records) == (0, False, 0)


def test_the_program_may_run_on_after_the_window(record):
    outcome, capture = record("launch early sleep 2000 launch late exit 3", "--duration 1 --keep-running")
    assert (outcome.code, column(capture, "kernel")) == (3, ["early"])


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (["true"], "never touched the GPU"),
        ("", "launched no kernel"),
        ("launch a profile", "another CUPTI user"),
        ("launch a subscribe", "that one saw nothing"),
    ],
)
def test_an_empty_or_disturbed_recording_says_why(record, script, message):
    assert message in record(script)[0].err


@pytest.mark.parametrize(
    ("command", "variables", "code", "message"),
    [
        ("program", {"STANDIN_NO_GPU": "1"}, 1, "needs an NVIDIA GPU"),
        ("program", {"CC": "no-such-cc", "KERNELSCOPE_CACHE": "empty"}, 1, "no C compiler"),
        ("program", {"CUDA_INJECTION64_PATH": "nsight.so"}, 1, "another CUPTI user"),
        ("no-such-program", {}, 2, "no such program"),
        ("", {}, 2, "no program was given"),
    ],
)
def test_refusals_name_their_cause(on_standin, tmp_path, command, variables, code, message):
    outcome = on_standin(f"record -o capture -- {command}", **variables)
    assert (outcome.code, outcome.err.count("\n")) == (code, 1)
    assert message in outcome.err
    assert not (tmp_path / "capture").exists()


def test_recording_again_loses_nothing(record, tmp_path):
    record(["sh", "-c", "mkdir -p capture/mine/code; echo a > capture/mine/code/a; program launch first"])
    outcome, capture = record(["false"])
    assert (outcome.code, column(capture, "kernel")) == (1, ["first"])
    assert "stays as it was" in outcome.err
    assert column(record("launch second")[1], "kernel") == ["second"]
    assert (tmp_path / "capture/mine/code/a").read_text() == "a\n"


def test_odd_outputs_work_or_are_refused_at_once(on_standin, tmp_path):
    assert "you work in ." in on_standin("record -o . -- program launch a").err
    assert on_standin("record -o d\udcff -- program launch a").code == 0
    assert len(open_capture(tmp_path / "d\udcff").dispatches) == 1


def test_a_checkpoint_signal_reaches_the_program(record):
    script = "trap 'program launch saved; exit' USR1; sleep 0.3; kill -USR1 $PPID; sleep 3"
    assert column(record(["sh", "-c", script])[1], "kernel") == ["saved"]


def test_a_product_in_step_with_another_kernel_is_never_tuned(on_standin, tmp_path):
    on_standin("record -o c -- program direct gemm 8 counters gemm 8", STANDIN_VERSION="120400")
    assert [gemm.cublas.special for gemm in open_capture(tmp_path / "c").info.gemms] == [False, True]
