"""The output of our PyTorch program, and of SoftAb's two."""

import re

from kernelscope.experiment.logs.values import json_objects, number
from kernelscope.experiment.outcome import Failure, Metric, Reading

_VERSION = re.compile(r"^PyTorch version: *(\S+)", re.MULTILINE)
_PASSED = re.compile(r"^SUCCESS: ", re.MULTILINE)
_PERFORMANCE = re.compile(r"^Performance: ([\d.]+) TFLOPS", re.MULTILINE)


def read(text: str) -> Reading | None:
    """Read the figures, and what PyTorch said of the device."""
    version = _VERSION.search(text)
    reading = Reading(facts={"torch": version[1]} if version else {})
    for record in json_objects(text):
        if {"test", "unit"} <= record.keys() and (value := number(record.get("value"))) is not None:
            reading.metrics.append(Metric(str(record["test"]), value, str(record["unit"])))
        elif "pytorch_version" in record and (value := number(record.get("tflops"))) is not None:
            reading.metrics.append(Metric(f"gemm {record.get('matrix_size', '')}".strip(), value, "TFLOPS"))
            reading.facts |= {
                "torch": str(record["pytorch_version"]),
                "device": str(record.get("device_name")),
            }
        elif "device" in record and version:
            reading.facts |= {key: str(value) for key, value in record.items() if value is not None}
    if not reading.facts:
        return None
    if not reading.metrics and (plain := _PERFORMANCE.search(text)) and (value := number(plain[1])):
        reading.metrics.append(Metric("gemm", value, "TFLOPS"))
    if reading.facts.get("device") == "cpu":
        reading.on_cpu = "PyTorch computed on the CPU"
    if _PASSED.search(text):
        reading.finished = True
    elif not reading.metrics:
        reading.fault = Failure("no_result", "PyTorch printed no result")
    return reading
