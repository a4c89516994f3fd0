"""The verdict on each imported file."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from kernelscope.experiment.failures import Signatures, last_line
from kernelscope.experiment.imports.files import LogFile, read_log, stem_of
from kernelscope.experiment.judge import IntendedDevice, judge
from kernelscope.experiment.logs import read_any
from kernelscope.experiment.machine.description import read_description
from kernelscope.experiment.machine.environment import MachineFacts
from kernelscope.experiment.machine.gpu_tools import TOOLS, Card
from kernelscope.experiment.machine.softab import read_environment
from kernelscope.experiment.outcome import Failure, Reading, RunOutcome

# What wrappers add. They often lose the code, and say 0.
_FAILED = re.compile(
    r"failed \((?:exit (-?\d{1,3})|(timeout))\)[ \t]*$|^=== FAILED: .*"
    r"|Process completed with exit code ([1-9]\d{0,2})\b",
    re.MULTILINE,
)
# How programs of any kind end badly.
_CRASH = re.compile(
    r"Traceback \(most recent call last\)|Segmentation fault|core dumped|terminate called|^Aborted|^Killed"
    r"|\(\+0x[0-9a-f]+\) \[0x",
    re.MULTILINE,
)
# Good runs print such lines too, so only one near the end counts. With a number after it, it is a measured error.
_LAST_ERROR = re.compile(
    r"(?m)^[ \t]*(?:[\w.]{0,99}(?:Error|Exception)|error|ERROR|FATAL|[Ff]atal(?: error)?|panic): *"
    r"(?![-+.\d ]|none|nan)\S.*"
)
_LAST_LINES = 3
# A line that is more than ggml's list of devices, which its programs print before any work.
_PAST_THE_BANNER = re.compile(r"(?m)^(?![ \t]*(?:ggml_\w+:|Device \d+:|load_backend:|$))")


class MachineReport(msgspec.Struct, kw_only=True):
    """A file that describes a machine, not a run."""

    log: str
    tool: str
    gpus: list[Card] = []
    environment: MachineFacts | None = None


@dataclass
class JudgedLog:
    """A log, what was read from it, and the verdict."""

    file: LogFile
    tool: str | None
    reading: Reading
    outcome: RunOutcome
    machine: MachineFacts | None = None

    def facts(self) -> dict[str, str]:
        """Give the run's facts together with its machine's."""
        return self.outcome.facts | (self.machine.facts() if self.machine else {})

    def machine_columns(self) -> dict[str, str]:
        """Give its machine's facts, named as columns are."""
        facts = self.machine.facts() if self.machine else {}
        return {name.lower().replace(" ", "_"): value for name, value in facts.items()}


def judge_files(
    files: Sequence[LogFile], signatures: Signatures, device: IntendedDevice
) -> tuple[list[JudgedLog], list[MachineReport]]:
    """Sort files into runs and descriptions of machines. A description belongs to the runs in and below its folder."""
    runs, machines, described = defaultdict(list), [], dict[Path, MachineFacts]()
    for file in files:
        runs[stem_of(file)].append(file)
    logs = []
    for run in runs.values():
        texts = []
        for file in run:
            text = read_log(file.path)
            known = read_any(text)
            # A log may open with what rocminfo says, and SoftAb's record closes with TFLOPS that nobody measured.
            if machine := _machine(file.path, text, is_log=bool(known)):
                machines.append(machine)
                if machine.environment and machine.tool != "softab":
                    described.setdefault(file.path.parent, machine.environment)
            else:
                texts.append((file, text, known))
        # Beside run.jsonl, a run.log in no format that we know is its stderr.
        is_read = any(known for _, _, known in texts)
        beside = [text for file, text, known in texts if is_read and not known and _is_text(file)]
        for file, text, known in texts:
            if known or not is_read or not _is_text(file):
                more = [*map(read_log, file.stderr), *beside * bool(known)]
                logs.append(_judge(file, text, more, known, signatures, device))
    for log in logs if described else ():
        log.machine = next(filter(None, map(described.get, log.file.path.parents)), None)
    order = {id(file): at for at, file in enumerate(files)}
    return sorted(logs, key=lambda log: order[id(log.file)]), machines


def _sign_of_failure(text: str) -> str | None:
    """Give the line at which a program of any kind ends badly."""
    tail = "\n".join(text.rstrip().rsplit("\n", _LAST_LINES)[-_LAST_LINES:])
    if found := _LAST_ERROR.search(tail):
        return last_line(found[0])
    return (
        last_line(text[: text.find("\n", crash.end()) % (len(text) + 1)])
        if (crash := _CRASH.search(text))
        else None
    )


def _is_text(file: LogFile) -> bool:
    return file.path.name.lower().removesuffix(".gz").endswith((".log", ".txt", ".out"))


def _machine(path: Path, text: str, *, is_log: bool) -> MachineReport | None:
    if "SoftAb" in text and (environment := read_environment(text)):
        return MachineReport(log=str(path), tool="softab", environment=environment)
    if is_log:
        return None
    for tool, (read, _) in TOOLS.items():
        if gpus := read(text):
            return MachineReport(log=str(path), tool=tool, gpus=gpus)
    if (environment := read_description(path.name, text)) and not _sign_of_failure(text):
        return MachineReport(log=str(path), tool="description", environment=environment)
    return None


def _judge(
    file: LogFile,
    text: str,
    more: Sequence[str],
    known: tuple[str, Reading] | None,
    signatures: Signatures,
    device: IntendedDevice,
) -> JudgedLog:
    if more:
        text = "\n".join([*more, text])
        known = known or read_any(text)
    tool, reading = known or (None, Reading())
    if reading.details and '"avg_ts"' in text:
        # llama-bench's records are most of such a log, and tell of no failure.
        text = "\n".join(
            line for line in text.split("\n") if '"avg_ts"' not in line or not line.endswith("}")
        )
    said, is_whole = _FAILED.search(text), bool(more) or not file.is_stderr
    if said:
        reading.fault = reading.fault or Failure("no_result", said[0].strip())
    if not known and (sign := _sign_of_failure(text)):
        reading.fault = Failure("no_result", sign)
    elif not known and is_whole and not _PAST_THE_BANNER.search(text):
        reading.fault = Failure("no_result", last_line(text) or "the log is empty")
    code = int(said[1] or said[3] or 0) if said else 0
    outcome = judge(text, reading, signatures, exit_code=code or None, device=device)
    if said and said[2] and outcome.failure and outcome.failure.name == "no_result":
        outcome = msgspec.structs.replace(outcome, failure=Failure("timeout", said[0].strip()))
    if not known and not outcome.failure:
        outcome = msgspec.structs.replace(outcome, status="unknown")
    return JudgedLog(file, tool, reading, outcome)
