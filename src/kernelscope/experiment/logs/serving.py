"""A server under load: `vllm bench serve`, benchmark_serving.py, SGLang's bench_serving, and our own client."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from kernelscope.experiment.logs.requests import Work, length, metrics_of, options_in, positive, texts
from kernelscope.experiment.logs.values import json_records
from kernelscope.experiment.outcome import Failure, Reading

_TITLE = "Serving Benchmark Result"
# From the labels of the tables to the keys of the saved results.
_KEYS = {
    "backend": "backend",
    "successful requests": "completed",
    "failed requests": "failed",
    "maximum request concurrency": "max_concurrency",
    "max request concurrency": "max_concurrency",
    "traffic request rate": "request_rate",
    "request rate configured (rps)": "request_rate",
    "total input tokens": "total_input_tokens",
    "total generated tokens": "total_output_tokens",
    "request throughput (req/s)": "request_throughput",
    "request goodput (req/s)": "request_goodput",
    "peak output token throughput (tok/s)": "max_output_tokens_per_s",
    "output token throughput (tok/s)": "output_throughput",
    "total token throughput (tok/s)": "total_throughput",
}
_SPAN = r"(mean|median|p[\d.]{1,6}) (ttft|tpot|itl|e2el|e2e latency) \(ms\)"
# A figure has two decimals, which tells a whole one at the end of a log from one that is cut short.
_ROW = re.compile(
    rf"(?:({'|'.join(map(re.escape, _KEYS))})|{_SPAN}):[^\S\n]*(?:(\S{{1,40}})(?=\s)|(\d{{1,30}}\.\d\d)\Z)"
)
_LOAD = re.compile(r"(Traffic request rate|Maximum request concurrency): (\S{1,40})")
_END = re.compile(r"^[^=\n]{0,200}={20}=*[^\S\n]*$", re.MULTILINE)
_STARTED = "Starting main benchmark run"
_RENAMED = {"total_token_throughput": "total_throughput", "request_goodput:": "request_goodput"}
# Other data sets bring their own number of requests, whatever `num_prompts` says.
_COUNTED = ("random", "random-ids", "sharegpt", "sonnet")


def read(text: str) -> Reading | None:
    """Read each table, or else each saved result."""
    if _TITLE in text:
        runs = list(tables(text, _TITLE))
        is_cut = _STARTED in text[text.rfind(_TITLE) :]
    elif '"completed"' in text and '"request_throughput"' in text:
        runs = [record for record in json_records(text) if {"completed", "request_throughput"} <= {*record}]
        last = text.rstrip().rpartition("\n")[2]
        is_cut = bool(runs) and last.startswith('{"') and not any(json_records(last))
    elif _STARTED in text:
        runs, is_cut = [], True
    else:
        return None
    reading = Reading(fault=Failure("no_result", "the benchmark ends before its result") if is_cut else None)
    for run in runs:
        add_run(reading, run)
    reading.finished = not reading.fault
    return reading if runs or is_cut else None


def tables(text: str, title: str) -> Iterator[dict[str, Any]]:
    """Give each table under `title` as a saved result would be, with the arguments that stand before it."""
    before, *parts = text.split(title)
    for part in parts:
        body = part.partition("\n")[2]
        end = found.start() if (found := _END.search(body)) else len(body)
        run: dict[str, Any] = options_in(before)
        run |= {_KEYS[label.lower()]: value for label, value in _LOAD.findall(before)}
        rows: dict[str, str] = {}
        for label, statistic, span, value, last in _ROW.findall(body[:end].lower()):
            rows.setdefault(
                _KEYS[label] if label else f"{statistic}_{span.replace(' ', '_')}_ms", value or last
            )
        yield run | rows
        before = body[end:]


def add_run(reading: Reading, run: Mapping[str, Any]) -> None:
    """Take one result's figures, and its failed requests."""
    done, errors = positive(run.get("completed")) or 0, run.get("errors")
    errors = [error for error in errors if error] if isinstance(errors, list) else []
    is_counted = "failed" not in run and run.get("dataset_name", "random") in _COUNTED
    asked = (positive(run.get("num_prompts")) or 0) if is_counted else 0
    failed = positive(run.get("failed")) or max(len(errors), asked - done)
    figures = {re.sub(r"_e2e(l|_latency)$", "_e2e", k.removesuffix("_ms")): v for k, v in run.items()}
    figures |= {ours: run[theirs] for theirs, ours in _RENAMED.items() if theirs in run}
    settings = _work(run, done, done + failed).settings()
    settings |= texts({"backend": run.get("backend"), "label": run.get("label") or run.get("tag")})
    metrics = metrics_of(figures, settings) if done else []
    reading.metrics += metrics
    if failed:
        why = texts({"why": errors[0] if errors else ""}).get("why", "").strip().rpartition("\n")[2]
        said = f"{failed:.0f} of {done + failed:.0f} requests failed"
        reading.fault = Failure("no_result", f"{said}: {why}" if why else said)
    elif not metrics:
        reading.fault = Failure("no_result", "the result holds no successful request with a figure")


def _work(run: Mapping[str, Any], done: float, prompts: float) -> Work:
    server = run["server_info"] if isinstance(run.get("server_info"), dict) else {}
    is_random = str(run.get("dataset_name", "random")).startswith("random")
    lengths = [
        length(
            (run.get(f"{side}_len") or run.get(f"random_{side}_len")) if is_random else None,
            run.get(f"total_{side}_tokens"),
            done,
        )
        for side in ("input", "output")
    ]
    model = run.get("model_id") or run.get("model") or run.get("model_path") or server.get("model_path")
    return Work(model, run.get("max_concurrency"), run.get("request_rate"), prompts, *lengths)
