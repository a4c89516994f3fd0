"""The logs and saved results of vLLM, SGLang and whisper-bench, and TFLOPS beside other figures."""

import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelscope import import_logs
from kernelscope.experiment.failures import Signatures
from kernelscope.experiment.judge import judge
from kernelscope.experiment.logs import read_any
from kernelscope.experiment.logs.requests import length
from kernelscope.experiment.outcome import Reading, RunOutcome

from support.engine_logs import LOGS, WORK, table

SERVED = {"output_throughput": 256, "total_throughput": 2304, "request_throughput": 2}
SERVED |= {"median_ttft": 70.5, "p99_itl": 31.25, "mean_e2e": 4000}
BATCH = {"model": "org/m", "concurrency": "8", "prompts": "8", "input_tokens": "1024", "output_tokens": "16"}
PHASES = {"prefill_throughput": 40960, "decode_throughput": 800, "total_throughput": 23771.43}
PHASES |= {"mean_ttft": 200, "median_itl": 10, "mean_e2e": 350}
LATENCY = {"mean_e2e": 1500, "median_e2e": 1400, "p90_e2e": 1700, "p99_e2e": 1900}
OFFLINE = {"output_throughput": 256, "total_throughput": 2304, "request_throughput": 2}
SIZES = {"prompts": "100", "input_tokens": "1024", "output_tokens": "128"}
EXPECTED = {
    **dict.fromkeys(("vllm", "old vllm", "sglang", "vllm json", "sglang jsonl"), ("serving", SERVED, WORK)),
    "throughput": ("batch", OFFLINE, SIZES),
    "offline": ("batch", OFFLINE, SIZES),
    "offline jsonl": ("batch", OFFLINE, SIZES),
    "throughput json": (
        "batch",
        {"total_throughput": 2304, "request_throughput": 2},
        {"model": "org/m", "prompts": "100", "input_tokens": "1152"},
    ),
    "latency": ("batch", LATENCY, BATCH),
    "latency json": ("batch", LATENCY, {"model": "org/m"}),
    "one batch": ("batch", PHASES, BATCH),
    "one batch jsonl": ("batch", PHASES, {k: v for k, v in BATCH.items() if k != "model"}),
}


def figures(reading):
    return {metric.test: metric.value for metric in reading.metrics}


@pytest.mark.parametrize("prefix", ["", "    ", "\t"])
@pytest.mark.parametrize("name", LOGS)
def test_each_format_gives_the_same_names_for_figures_and_work(name, prefix):
    tool, reading = read_any("".join(prefix + line for line in LOGS[name].splitlines(keepends=True)))
    assert (tool, figures(reading), reading.fault) == (*EXPECTED[name][:2], None)
    for metric in reading.metrics:
        assert {k: v for k, v in metric.settings.items() if k != "backend"} == EXPECTED[name][2]
        is_rate = metric.test.endswith("throughput")
        assert (metric.better, metric.unit.endswith("/s")) == ("higher" if is_rate else "lower", is_rate)


@given(st.sampled_from(sorted(LOGS)), st.floats(0, 1))
def test_a_cut_never_makes_a_wrong_figure(name, share):
    _, part = read_any(LOGS[name][: int(share * len(LOGS[name]))]) or (None, Reading())
    assert figures(part).items() <= EXPECTED[name][1].items()


@given(st.sampled_from(sorted(LOGS)), st.data())
def test_no_value_breaks_a_reader(name, data):
    words = LOGS[name].split(" ")
    odd = [
        "0",
        "0,",
        "-1,",
        "1e999,",
        "NaN,",
        "1e-320,",
        "null,",
        "[],",
        "{},",
        '"\\ud800",',
        "9" * 400,
        ".",
        "\n",
    ]
    for _ in range(3):
        words[data.draw(st.sampled_from([at for at, word in enumerate(words) if word]))] = data.draw(
            st.sampled_from(odd)
        )
    _, reading = read_any(" ".join(words)) or (None, Reading())
    outcome = judge("", reading, Signatures())
    assert msgspec.json.decode(msgspec.json.encode(outcome), type=RunOutcome) == outcome


@pytest.mark.parametrize(
    "text",
    [
        table({"Successful requests": 97, "Failed requests": 3, "Output token throughput (tok/s)": "9.00"}),
        LOGS["sglang"].replace("Successful requests:                     100", "Successful requests: 97"),
        LOGS["old vllm"].replace("Successful requests:                     100", "Successful requests: 97"),
        LOGS["vllm json"].replace('"completed": 100', '"completed": 97'),
        json.dumps({"completed": 97, "request_throughput": 1, "errors": [""] * 97 + ["gone"] * 3}),
    ],
)
def test_a_run_with_failed_requests_is_not_ok(tmp_path, text):
    (tmp_path / "run.log").write_text(text)
    (result,) = import_logs([tmp_path / "run.log"]).results
    assert result.status == "partial"
    assert result.line.startswith("3 of 100 requests failed")
    assert result.metrics[0].settings["prompts"] == "100"


@pytest.mark.parametrize(
    "text",
    [
        table({"Successful requests": 0, "Output token throughput (tok/s)": "0.00"}),
        LOGS["vllm"] + "Starting main benchmark run...\n",
        LOGS["sglang jsonl"] + LOGS["sglang jsonl"][:60],
        LOGS["one batch"].rpartition("Total.")[0],
    ],
)
def test_a_run_without_its_result_is_a_fault(text):
    assert read_any(text)[1].fault.name == "no_result"


def test_a_pasted_throughput_keeps_its_work():
    _, reading = read_any(LOGS["throughput"].replace(":  ", ":\u00a0 ").strip())
    assert reading.metrics[0].settings == SIZES


def test_each_run_of_a_sweep_has_its_own_work():
    for name, old, new in (("vllm", "16", "32"), ("sglang jsonl", ": 16", ": 32")):
        _, reading = read_any(LOGS[name] + LOGS[name].replace(old, new))
        assert [m.settings["concurrency"] for m in reading.metrics if m.test == "median_ttft"] == ["16", "32"]


@pytest.mark.parametrize(
    ("total", "rounded"),
    [
        (102_300, 1024),
        (102_211, 1024),
        (99_712, 1000),
        (12_745, 128),
        (21_537, 200),
        (700, 7),
        (34_971, 350),
        (76_755, 768),
    ],
)
def test_a_mean_length_that_is_a_little_off_is_the_same_work(total, rounded):
    assert length(None, total, 100) == rounded


@pytest.mark.parametrize(
    ("line", "name"),
    [
        (
            " > Perf (m=  128, n= 4096): {t:4.0f} us | throughput: {f:4.0f} TFLOPS, 9 GB/s",
            "Perf (m=128, n=4096) throughput",
        ),
        (
            " > Perf (m=  128, BF16): {t:7.1f} us | {f:4.0f} GB/s | {t:.2f}x | {f} TFLOPS",
            "Perf (m=128, BF16)",
        ),
        ("M=4096 N=512: time={t}ms, {f} TFLOPS", "M=4096 N=512"),
        ("4096x4096 took {t} s ({f} TFLOPS)", "4096x4096"),
        ("cublas, avg time (ms): {t}, max_err={t:e}, MFU {t}%, {f} TFLOPS", "cublas"),
        ("| 4096 | {t:.3f} | {f} TFLOPS |", "| 4096"),
        ("[12:01:{t}] runtime 7.2, sparsity 50%: {f} TFLOPS", "runtime 7.2, sparsity 50%"),
    ],
)
def test_a_label_holds_no_measured_value(line, name):
    for time, tflops in ((12, 358), (24, 179)):
        assert figures(read_any(line.format(t=time, f=tflops))[1]) == {name: tflops}


def test_whisper_bench_without_a_model(tmp_path):
    (tmp_path / "bench.log").write_text(
        "  64 x   64: Q4_0     3.0 GFLOPS (128 runs) | Q4_1     4.0 GFLOPS (128 runs)\n"
        "ggml_mul_mat:  4096 x  4096: F16   9000.0 GFLOPS ( 66 runs) / F32   7000.0 GFLOPS ( 50 runs)\n"
        "memcpy:   11.00 GB/s (heat-up)\nmemcpy:   12.50 GB/s ( 2 thread)\n"
    )
    (result,) = import_logs([tmp_path / "bench.log"]).results
    assert (result.tool, result.status) == ("whisper", "ok")
    assert figures(result) == {
        "mul_mat 64x64 Q4_0": 3,
        "mul_mat 64x64 Q4_1": 4,
        "mul_mat 4096x4096 F16": 9000,
        "mul_mat 4096x4096 F32": 7000,
        "memcpy, threads=2": 12.5,
    }
