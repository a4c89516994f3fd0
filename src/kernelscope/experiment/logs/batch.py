"""An engine on one batch: `vllm bench throughput` and `latency`, bench_one_batch and bench_offline_throughput."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from kernelscope.experiment.logs import serving
from kernelscope.experiment.logs.requests import Work, length, metrics_of, options_in, positive, rounded
from kernelscope.experiment.logs.values import json_records
from kernelscope.experiment.outcome import Failure, Reading

Run = tuple[Mapping[str, object], Work]

_OFFLINE = "Offline Throughput Benchmark Result"
_FIGURE = r" *([\d.]{1,30})"
_THROUGHPUT = re.compile(
    rf"Throughput:{_FIGURE} requests/s,{_FIGURE} (?:total )?tokens/s(?:,{_FIGURE} output tokens/s)?"
    r"(?:\s.{0,200}?Total num prompt tokens:\s+(\d+)\s.{0,200}?Total num output tokens:\s+(\d+))?",
    re.DOTALL,
)
_MEAN_LATENCY = re.compile(rf"Avg latency:{_FIGURE} seconds")
_PERCENTILE = re.compile(rf"(\d\d)% percentile latency:{_FIGURE} seconds")
_PHASE = re.compile(
    rf"(Prefill|Decode|Total)\. +(?:median )?latency:{_FIGURE} s, (median )?throughput:{_FIGURE} token/s"
)
_BATCH_SIZE = re.compile(r"Batch size: (\d+), latency")
_SAVED = ('"requests_per_second"', '"avg_latency"', '"overall_throughput"', '"successful_requests"')
_PERCENTILES = {"50": "median", "90": "p90", "99": "p99"}


def read(text: str) -> Reading | None:
    """Read each run but the warm-up."""
    reading, runs = Reading(), list[Run]()
    if _OFFLINE in text:
        for table in serving.tables(text, _OFFLINE):
            serving.add_run(reading, table)
    elif " requests/s, " in text and _THROUGHPUT.search(text):
        runs += _throughputs(text)
    elif "Avg latency:" in text and "% percentile latency:" in text:
        runs += _latencies(text)
    elif "Prefill. latency:" in text:
        timed = [part.partition("Warmup ...")[0] for part in text.split("Benchmark ...")]
        model = options_in(text).get("model_path")
        runs += (run for part in timed for run in _batches(part, model))
        if not runs or text.rfind("Total. latency:") < text.rfind("Prefill. latency:"):
            reading.fault = Failure("no_result", "the benchmark ends before a batch's total")
    elif any(key in text for key in _SAVED):
        for record in json_records(text):
            if {"successful_requests", "request_throughput"} <= {*record}:
                serving.add_run(reading, record | {"completed": record["successful_requests"]})
            runs += _saved(record)
    reading.metrics += [metric for figures, work in runs for metric in metrics_of(figures, work.settings())]
    reading.finished = not reading.fault
    return reading if reading.metrics or reading.fault else None


def _throughputs(text: str) -> Iterator[Run]:
    start = 0
    for match in _THROUGHPUT.finditer(text):
        asked, start = options_in(text[start : match.start()]), match.end()
        requests, total, output, read, written = map(positive, match.groups())
        work = Work(asked.get("model"), prompts=asked.get("num_prompts"))
        if requests and output and written:
            # The rate has two decimals, so the count that follows from it may be off.
            count = written / output * requests
            work.prompts = work.prompts or (round(count) if written / output < 100 else rounded(count))
        if not (read and written) and requests and total and output:
            work.input_tokens, work.output_tokens = (rounded(n / requests) for n in (total - output, output))
        work.input_tokens = length(asked.get("input_len"), read, work.prompts) or work.input_tokens
        work.output_tokens = length(asked.get("output_len"), written, work.prompts) or work.output_tokens
        yield {"output_throughput": output, "total_throughput": total, "request_throughput": requests}, work


def _latencies(text: str) -> Iterator[Run]:
    pieces = _MEAN_LATENCY.split(text)
    for before, mean, after in zip(pieces[::2], pieces[1::2], pieces[2::2], strict=False):
        asked = options_in(before)
        work = _batch(asked.get("model"), asked)
        yield _end_to_end(mean, dict(_PERCENTILE.findall(after))), work


def _batches(text: str, model: str | None) -> Iterator[Run]:
    for part in text.split("Prefill. ")[1:]:
        phases = {
            phase: (positive(seconds) or 0, positive(rate) or 0)
            for phase, seconds, median, rate in _PHASE.findall(f"Prefill. {part}")
            if phase != "Decode" or median
        }
        (prefill, reading), (step, writing), (total, overall) = (
            phases.get(phase, (0, 0)) for phase in ("Prefill", "Decode", "Total")
        )
        if not prefill or not total:
            continue
        # The log states no lengths, but they follow from each time and its throughput.
        size = positive(stated[1]) if (stated := _BATCH_SIZE.search(part)) else round(step * writing)
        work = Work(model, size, prompts=size)
        if size:
            inputs = prefill * reading / size
            outputs = total * overall / size - inputs
            if step and overall * 0.0005 / size > 0.02 * outputs:
                outputs = (total - prefill) / step + 1
            work.input_tokens, work.output_tokens = rounded(inputs), rounded(outputs)
        yield _phases(prefill, reading, step, writing, total, overall), work


def _saved(record: Mapping[str, Any]) -> Iterator[Run]:
    get, model = record.get, record.get("model_id")
    if "requests_per_second" in record and "total_num_tokens" in record:
        rates = {
            "total_throughput": get("tokens_per_second"),
            "request_throughput": get("requests_per_second"),
        }
        # It saves only the sum of both lengths, which still keeps other work apart.
        both = length(None, get("total_num_tokens"), get("num_requests"))
        yield rates, Work(model, prompts=get("num_requests"), input_tokens=both)
    elif "avg_latency" in record and isinstance(get("percentiles"), dict):
        yield _end_to_end(get("avg_latency"), record["percentiles"]), Work(model)
    elif "overall_throughput" in record and "prefill_latency" in record:
        phases = (
            f"{phase}_{kind}" for phase in ("prefill", "median_decode") for kind in ("latency", "throughput")
        )
        yield _phases(*map(get, (*phases, "total_latency", "overall_throughput"))), _batch(model, record)


def _batch(model: object, sizes: Mapping[str, object]) -> Work:
    size = sizes.get("batch_size")
    return Work(model, size, None, size, sizes.get("input_len"), sizes.get("output_len"))


def _end_to_end(mean: object, percentiles: Mapping[str, object]) -> dict[str, object]:
    spread = {f"{name}_e2e": _ms(percentiles.get(key)) for key, name in _PERCENTILES.items()}
    return {"mean_e2e": _ms(mean), **spread}


def _phases(*figures: object) -> dict[str, object]:
    """Name the time and the throughput of prefill, of a decode step, and of the whole."""
    rates = zip(("prefill_throughput", "decode_throughput", "total_throughput"), figures[1::2], strict=True)
    return dict(rates) | dict(
        zip(("mean_ttft", "median_itl", "mean_e2e"), map(_ms, figures[::2]), strict=True)
    )


def _ms(seconds: object) -> float:
    return round((positive(seconds) or 0) * 1000, 6)
