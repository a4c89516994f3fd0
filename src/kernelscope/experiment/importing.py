"""Judging logs that were made elsewhere, alone or in SoftAb's folders."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from kernelscope.core.errors import InputError
from kernelscope.core.files import read_text
from kernelscope.experiment.axes import Label
from kernelscope.experiment.failures import Signatures, last_line
from kernelscope.experiment.findings.gather import gather
from kernelscope.experiment.findings.model import Findings
from kernelscope.experiment.hashes import digest
from kernelscope.experiment.history import History
from kernelscope.experiment.journal import LOGS, Machine, Result
from kernelscope.experiment.judge import IntendedDevice, clean, judge
from kernelscope.experiment.logs import read_any
from kernelscope.experiment.machine.environment import MachineFacts
from kernelscope.experiment.machine.gpu_tools import TOOLS, Card
from kernelscope.experiment.machine.softab import read_environment
from kernelscope.experiment.matrix import Design, Point
from kernelscope.experiment.outcome import Failure, Metric, Reading, RunOutcome, Status

_LIMIT_MIB = 64
_ENVIRONMENT = "ENVIRONMENT.txt"
_SUFFIXES = (".log", ".txt", ".csv", ".json", ".jsonl", ".out", ".stderr", ".err")
_STDERR = (".stderr", ".err")
_NAME = re.compile(r"(.+)_([^_]+)_(simple|gemm|bench)(?:\.(\d+))?\.log(?:\.gz)?")
# What wrappers add. They often lose the code, and say 0.
_FAILED = re.compile(r"failed \((?:exit (-?\d{1,3})|(timeout))\)\s*$|^=== FAILED: .*", re.MULTILINE)


class LogReport(msgspec.Struct, kw_only=True):
    """The verdict on one log. `line` tells of its failure."""

    log: str
    tool: str | None
    status: Status
    failure_class: str | None
    line: str | None
    advice: str | None
    metrics: list[Metric]
    warnings: list[str]
    facts: dict[str, str]


class MachineReport(msgspec.Struct, kw_only=True):
    """A file that describes a machine, not a run."""

    log: str
    tool: str
    gpus: list[Card] = []
    environment: MachineFacts | None = None


class Imported(msgspec.Struct, kw_only=True):
    """Each file's verdict, and the findings of all together."""

    results: list[LogReport]
    machines: list[MachineReport]
    findings: Findings


def import_all(paths: Sequence[Path], signatures: Signatures, device: IntendedDevice) -> Imported:
    """Judge files and folders. The logs of each SoftAb folder stay in its environment."""
    results, machines, history, points = [], [], History(), dict[str, Point]()
    files = list({os.path.realpath(file): file for path in paths for file in _files(path)}.values())
    names = [file.name for file in files]
    names = names if len(set(names)) == len(names) else [str(file) for file in files]
    for file, name in zip(files, names, strict=True):
        text = _read(file)
        known = read_any(text)
        # A log may open with what rocminfo says, and SoftAb's record closes with TFLOPS that nobody measured.
        if (machine := _machine(file, text)) and (machine.environment or not known):
            machines.append(machine)
            continue
        tool, outcome = _judge_file(file, text, known, signatures, device)
        results.append(_report(file, tool, outcome, signatures))
        environment = _environment_of(file)
        history.add(Machine(environment=environment))
        _enter(file, name, tool, outcome, environment.id, points, history)
    design = Design(separate=["model"])
    name = paths[0].resolve().name if len(paths) == 1 else "Imported logs"
    return Imported(
        results=results,
        machines=machines,
        findings=gather(name, list(points.values()), design, history, signatures),
    )


def _files(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    # The findings of an earlier import into this folder bring a raw_results/ with no log in it.
    home = path / LOGS if any((path / LOGS).glob("[!.]*")) else path
    found = sorted(file for file in home.rglob("*") if file.is_file() and _plain(file).suffix in _SUFFIXES)
    found = [file for file in found if "slurm" not in file.relative_to(home).parts[:-1] or home == path]
    if not found:
        raise InputError(f"{home} holds no log: no name ends in {', '.join(_SUFFIXES)}")
    yield from (file for file in found if not _is_stderr(file) or not _sibling(file, stderr=False))


def _plain(file: Path) -> Path:
    return file.with_suffix("") if file.suffix == ".gz" else file


def _is_stderr(file: Path) -> bool:
    return _plain(file).suffix in _STDERR


def _sibling(file: Path, *, stderr: bool) -> Path | None:
    suffixes = (suffix for suffix in _SUFFIXES if (suffix in _STDERR) == stderr)
    candidates = (
        file.with_name(_plain(file).stem + suffix + packed) for suffix in suffixes for packed in ("", ".gz")
    )
    return next((candidate for candidate in candidates if candidate.is_file()), None)


def _read(file: Path) -> str:
    return clean(read_text(file, _LIMIT_MIB, "a log"))


def _machine(file: Path, text: str) -> MachineReport | None:
    if environment := read_environment(text):
        return MachineReport(log=str(file), tool="softab", environment=environment)
    found = ((tool, read(text)) for tool, (read, _) in TOOLS.items())
    return next((MachineReport(log=str(file), tool=tool, gpus=gpus) for tool, gpus in found if gpus), None)


def _judge_file(
    file: Path, text: str, known: tuple[str, Reading] | None, signatures: Signatures, device: IntendedDevice
) -> tuple[str | None, RunOutcome]:
    if other := _sibling(file, stderr=not _is_stderr(file)):
        text = f"{_read(other)}\n{text}"
        known = known or read_any(text)
    tool, reading = known or (None, Reading())
    if not known and (other or not _is_stderr(file)):
        reading.fault = Failure("no_result", last_line(text) or "the log is empty")
    said = _FAILED.search(text)
    if said:
        reading.fault = reading.fault or Failure("no_result", said[0].strip())
    code = int(said[1]) if said and said[1] else 0
    outcome = judge(text, reading, signatures, exit_code=code or None, device=device)
    if said and said[2] and outcome.failure and outcome.failure.name == "no_result":
        outcome = msgspec.structs.replace(outcome, failure=Failure("timeout", said[0].strip()))
    return tool, outcome


def _report(file: Path, tool: str | None, outcome: RunOutcome, signatures: Signatures) -> LogReport:
    failure = outcome.failure
    return LogReport(
        log=str(file),
        tool=tool,
        status=outcome.status,
        failure_class=failure.name if failure else None,
        line=failure.line if failure else None,
        advice=signatures.explain(failure.name).advice if failure else None,
        metrics=outcome.metrics,
        warnings=outcome.warnings,
        facts=outcome.facts,
    )


def _environment_of(file: Path) -> MachineFacts:
    folder = file.resolve().parent
    record = (folder.parent if folder.name == LOGS else folder) / _ENVIRONMENT
    found = read_environment(_read(record)) if record.is_file() else None
    return found or MachineFacts("unknown", "unknown", {})


def _enter(
    file: Path,
    name: str,
    tool: str | None,
    outcome: RunOutcome,
    place: str,
    points: dict[str, Point],
    history: History,
) -> None:
    axes: dict[str, Label]
    if parts := _NAME.fullmatch(file.name):
        # SoftAb's scripts turn a colon into one underscore, and its manual into two.
        axes, workload = {"image": re.sub("_+", "_", parts[1])}, parts[2]
    else:
        axes, workload = {"log": name}, tool or "other"
        models = {metric.settings.get("model") for metric in outcome.metrics}
        axes |= {"model": model} if len(models) == 1 and (model := models.pop()) else {}
    point = points.setdefault(id := digest([workload, axes]), Point(id, workload, axes))
    is_simple = bool(parts and parts[3] == "simple")
    step = "simple" if is_simple else "bench"
    repeat = sum(run.step == step for run in history.runs(place, point.id).values())
    history.add(
        Result(
            cell=point.id,
            environment=place,
            stage="simple" if is_simple else "bench",
            step=step,
            repeat=repeat,
            outcome=outcome,
            log=str(file.resolve()),
        )
    )
