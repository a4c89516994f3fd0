"""The output of whisper-cli and whisper-bench."""

import re

from kernelscope.experiment.logs.values import number
from kernelscope.experiment.outcome import Failure, Metric, Reading, RowDetails

_TIMING = re.compile(r"whisper_print_timings: +(\w+) time = +([\d.,]+) ms")
_AUDIO = re.compile(r"processing '.{0,4096}' \(\d+ samples, ([\d.,]+) sec\)")
_SEGMENT = re.compile(r"^\[[\d:.]+ --> [\d:.]+\] *(.*)", re.MULTILINE)
_ON_CPU = re.compile(r"whisper_backend_init_gpu: no GPU found|whisper_\w{1,99}: use gpu += 0")
_TYPE = re.compile(r"whisper_model_load: type += \d+ \((.{1,40})\)")
_FILE = re.compile(r"loading model from '(?:.{0,4096}[/\\])?(?:ggml-)?([^/\\']{1,255}?)(?:\.bin)?'")
_PRODUCT = re.compile(r"(?<!\d)(\d{1,9}) x +(\d{1,9}): (.{1,300}GFLOPS)")
_TYPED = re.compile(r"\b([A-Z]\w{1,9}) +([\d.,]{1,30}) GFLOPS")
_COPY = re.compile(r"memcpy: +([\d.,]{1,30}) GB/s \( ?(\d+) thread\)")


def read(text: str) -> Reading | None:
    """Read the timings and the transcript. The realtime factor includes the loading of the model."""
    if "whisper_print_timings" not in text and (metrics := _without_model(text)):
        return Reading(metrics)
    if not re.search(r"whisper_(print_timings|model_load|init_\w{1,99}):", text):
        return None
    times = {name: number(value) for name, value in _TIMING.findall(text)}
    reading = Reading(finished=True, on_cpu=sign[0] if (sign := _ON_CPU.search(text)) else None)
    if not (total := times.get("total")) or not times.get("encode"):
        reading.finished, reading.fault = False, Failure("no_result", "whisper.cpp timed no encoding")
        return reading
    if audio := sum(number(seconds) or 0 for seconds in _AUDIO.findall(text)):
        reading.metrics.append(Metric("realtime_x", audio * 1000 / total, "x realtime"))
        reading.facts["audio_s"] = f"{audio:g}"
    for name in ("total", "load", "encode"):
        if (value := times.get(name)) is not None:
            reading.metrics.append(Metric(f"{name}_ms", value, "ms", "lower"))
    reading.metrics += _without_model(text)
    if model := _FILE.search(text) or _TYPE.search(text):
        reading.details = [RowDetails(columns={"model": model[1]})] * len(reading.metrics)
    if transcript := " ".join(segment.strip() for segment in _SEGMENT.findall(text)):
        reading.facts["text"] = transcript
    return reading


def _without_model(text: str) -> list[Metric]:
    """Read whisper-bench's `-w 2` and `-w 1`: matrix products by size and type, and copies by threads."""
    products = _PRODUCT.findall(text) if "GFLOPS (" in text else []
    figures = [
        (f"mul_mat {rows}x{columns} {kind}", figure, "GFLOPS")
        for rows, columns, rest in products
        for kind, figure in _TYPED.findall(rest)
    ]
    figures += [(f"memcpy, threads={threads}", figure, "GB/s") for figure, threads in _COPY.findall(text)]
    return [Metric(test, value, unit) for test, figure, unit in figures if (value := number(figure))]
