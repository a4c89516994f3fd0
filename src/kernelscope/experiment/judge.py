"""The verdict on a run. Our own runs and imported logs get it the same way."""

import re
from typing import Literal

from kernelscope.core.programs import describe_exit
from kernelscope.experiment.failures import Signatures, last_line
from kernelscope.experiment.outcome import Failure, Reading, RunOutcome

# What a run is meant to compute on. `software` is Vulkan on any device, lavapipe too.
IntendedDevice = Literal["gpu", "software", "cpu", "unknown"]

_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_NO_GPU_FOUND = re.compile(r"ggml_vulkan: No devices found.*|ggml_cuda_init: failed to initialize.*")
_GPU_FOUND = re.compile(r"ggml_\w+: [Ff]ound [1-9]\d* \w+ devices")
_GFX = re.compile(r"(?:Device \d+: .*, |GPU arch ?: )(gfx[0-9a-f]+)")


def clean(text: str) -> str:
    """Take colours and carriage returns out of a log."""
    return _ESCAPES.sub("", text).replace("\r\n", "\n").replace("\r", "\n")


def judge(
    text: str,
    reading: Reading,
    signatures: Signatures,
    *,
    exit_code: int | None = None,
    timed_out: float | None = None,
    device: IntendedDevice = "unknown",
) -> RunOutcome:
    """Weigh a log, what was read from it and how the run ended. `timed_out` is the limit that it passed."""
    warnings = signatures.warnings(text)
    survived = exit_code == 0 or (exit_code is None and reading.finished is True)
    survived = survived and not reading.fault and timed_out is None
    failure = signatures.failure(text, survived=survived or timed_out is not None)
    failure = failure or _from_exit(text, reading, exit_code, timed_out)
    if (reading.metrics or not failure) and (sign := _cpu_sign(text, reading, warnings, device)):
        failure = Failure("cpu_fallback", sign)
    facts = reading.facts | ({"gfx": gfx[1]} if (gfx := _GFX.search(text)) else {})
    if not failure:
        return RunOutcome("ok", None, reading.metrics, list(warnings), facts)
    # Figures from the wrong device, or beside a wrong answer, are no part of a result.
    usable = reading.metrics and failure.name not in ("cpu_fallback", "wrong_result", "bad_input")
    return RunOutcome("partial" if usable else "failed", failure, reading.metrics, list(warnings), facts)


def _from_exit(text: str, reading: Reading, code: int | None, timed_out: float | None) -> Failure | None:
    if timed_out is not None:
        how, name = f"still running after {timed_out:g} s", "timeout"
    elif code:
        how = describe_exit(code)
        name = {137: "killed", -9: "killed", 127: "command_missing"}.get(code, "no_result")
    else:
        return reading.fault
    said = last_line(text)
    return Failure(name, f"{how}; last line: {said}" if said else how)


def _cpu_sign(text: str, reading: Reading, warnings: dict[str, str], device: IntendedDevice) -> str | None:
    if device == "cpu":
        return None
    if (looked := _NO_GPU_FOUND.search(text)) and not _GPU_FOUND.search(text):
        return looked[0]
    if device == "unknown":
        return None
    return reading.on_cpu or (warnings.get("software_device") if device == "gpu" else None)
