"""Any command, with patterns for its figures."""

import re
import shlex
from functools import partial
from pathlib import Path
from typing import ClassVar

from kernelscope.core.comparison import Better
from kernelscope.experiment.failures import compile_pattern, last_line
from kernelscope.experiment.logs.values import number
from kernelscope.experiment.outcome import Failure, Metric, Reading
from kernelscope.experiment.workloads.base import CellStep, Extended, Settings, Workload, locate

WALL_TIME = "wall_time"
_INTERPRETER = re.compile(r"(.*/)?((ba|da|z)?sh|python[\d.]*|perl)")
_LAUNCHER = re.compile(
    r"(.*/)?(taskset|numactl|env|(io)?nice|chrt|setarch|stdbuf|timeout|nohup|mpi(run|exec)|srun)"
)
# The flags of launchers that take a path.
_PATH_FLAG = re.compile(r"-[oefCD]|--?(output|error|(host|machine|rank)file|chdir|wdir)")
_EXPONENT = re.compile(r"[eE][+-]?\d+\b")


class MetricPattern(Settings, frozen=True, kw_only=True):
    """The figure is the first group of the pattern's last match."""

    name: str
    pattern: str
    better: Better = "higher"
    unit: str = ""

    def __post_init__(self) -> None:
        if not compile_pattern(self.pattern, f"metric {self.name}").groups:
            raise ValueError("`pattern` needs a group in brackets around the number")


class CommandExtended(Extended, frozen=True, kw_only=True):
    """More commands by name, whose output the same patterns read."""

    commands: dict[str, list[str]] = {}


class Command(Workload, frozen=True, kw_only=True):
    """`simple` must exit with 0 and print `expect`. Without `metrics`, the wall time of `bench` counts."""

    simple: list[str] = []
    bench: list[str] = []
    expect: str = ""
    metrics: list[MetricPattern] = []
    inputs: list[str] = []
    fixed_time: bool = False
    extended: CommandExtended = CommandExtended()

    wants_gpu: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if not self.simple and not self.bench:
            raise ValueError(
                "it needs `simple` or `bench`, or a `kind`: pytorch, llama, whisper, vllm, sglang or server"
            )
        if self.expect and not self.simple:
            raise ValueError("`expect` checks the output of `simple`, which is missing")
        if self.fixed_time and not self.metrics:
            raise ValueError("`fixed_time` needs `metrics`, since the wall time of such a bench says nothing")
        if len({metric.name for metric in self.metrics}) < len(self.metrics):
            raise ValueError("two `metrics` have the same name")
        if not all(self.extended.commands.values()):
            raise ValueError("one of `extended.commands` is empty")

    @property
    def runs_for_a_time(self) -> bool:
        return self.fixed_time

    def steps(self, folder: Path, on_gpu: bool) -> list[CellStep]:
        inputs = tuple(locate(folder, path) for path in self.inputs)
        step = partial(CellStep, inputs=inputs)
        steps = [step("simple", "simple", self.simple), step("bench", "bench", self.bench)]
        steps += [step("extended", name, argv) for name, argv in self.extended.commands.items()]
        if self.extended.stress:
            steps.append(step("extended", "stress", self.bench, stress=self.extended.stress))
        return [step for step in steps if step.argv]

    def read(self, step: CellStep, stdout: str, text: str, seconds: float | None) -> Reading:
        if step.stage == "simple":
            said = f"expected {self.expect!r}, but the output ends: {last_line(text)}"
            return Reading(fault=None if self.expect in text else Failure("wrong_result", said))
        if not self.metrics:
            return Reading([] if seconds is None else [Metric(WALL_TIME, seconds, "s", "lower")])
        reading = Reading()
        for metric in self.metrics:
            matches = list(compile_pattern(metric.pattern, metric.name).finditer(text))
            if matches and (value := _figure(matches[-1])) is not None:
                reading.metrics.append(Metric(metric.name, value, metric.unit, metric.better))
            else:
                reading.fault = Failure("no_result", f"no number for {metric.name}: {metric.pattern}")
        if step.stage == "extended" and reading.metrics:
            reading.fault = None
        return reading

    def recipe(self, step: CellStep) -> str:
        return super().recipe(step) or (shlex.join(step.argv) if step.stage == "extended" else "")

    def host_programs(self) -> list[str]:
        return [name for argv in (self.simple, self.bench) if argv for name in programs_of(argv)]


def programs_of(argv: list[str]) -> list[str]:
    """Name a command's program if it is a path, also behind a launcher, and the script behind an interpreter."""
    if _LAUNCHER.fullmatch(argv[0]):
        for at, word in enumerate(argv[1:], 1):
            is_path = "/" in word and "=" not in word and not _PATH_FLAG.fullmatch(argv[at - 1])
            if is_path or _INTERPRETER.fullmatch(word):
                return programs_of(argv[at:])
        return []
    scripts = argv[1:2] if _INTERPRETER.fullmatch(argv[0]) else []
    return ([argv[0]] if "/" in argv[0] else []) + [
        script if "/" in script else f"./{script}" for script in scripts if not script.startswith("-")
    ]


def _figure(match: re.Match[str]) -> float | None:
    if not match[1]:
        return None
    # The usual [0-9.]+ stops short of an exponent, and takes in the full stop of a sentence.
    exponent = _EXPONENT.match(match.string, match.end(1))
    return number(match[1] + exponent[0] if exponent else match[1].removesuffix("."))
