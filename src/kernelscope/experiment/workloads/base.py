"""What every workload is: the commands of its stages, and a way to read their output."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, ClassVar, Literal

import msgspec

from kernelscope.core.errors import InputError
from kernelscope.experiment.outcome import Reading

Stage = Literal["simple", "bench", "extended", "record"]
Count = Annotated[int, msgspec.Meta(ge=1, le=1 << 40)]
Whole = Annotated[int, msgspec.Meta(ge=0, le=1 << 40)]
Seconds = Annotated[float, msgspec.Meta(gt=0, le=1e8)]
Warmup = Annotated[int, msgspec.Meta(ge=0, le=1000)]
_MAX_NAME_LENGTH, _MAX_PATH_LENGTH = 255, 4096


@dataclass(frozen=True)
class CellStep:
    """One command. `inputs` are files that it reads, which are hashed, and mounted in a container."""

    stage: Stage
    name: str
    argv: list[str]
    env: dict[str, str] = field(default_factory=dict)
    inputs: tuple[Path, ...] = ()
    # A stress run starts its command again and again for this long.
    stress: float = 0


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """A table of experiment.toml."""


class Extended(Settings, frozen=True, kw_only=True):
    """The further runs of the `top` cells."""

    top: Count = 2
    stress: Seconds | None = None


class Reference(Settings, frozen=True, kw_only=True):
    """The figure that a metric should reach, give or take the share `tolerance`."""

    metric: str
    value: Annotated[float, msgspec.Meta(gt=0, le=1e200)]
    tolerance: Annotated[float, msgspec.Meta(ge=0, lt=1)] = 0.05


class Workload(Settings, frozen=True, kw_only=True):
    """A [[workload]] with its placeholders filled."""

    name: str
    timeout: Seconds | None = None
    warmup: Warmup | None = None
    reference: list[Reference] = []
    extended: Extended = Extended()

    # Whether it computes on a GPU unless told otherwise.
    wants_gpu: ClassVar[bool] = True
    # What SoftAb calls the bench stage in the names of logs.
    bench_word: ClassVar[str] = "bench"

    def steps(self, folder: Path, on_gpu: bool) -> list[CellStep]:
        """List the commands, stage by stage. Relative paths start at `folder`."""
        raise NotImplementedError

    def read(self, step: CellStep, stdout: str, text: str, seconds: float | None) -> Reading:
        """Read a step's output. `text` is both streams, and `seconds` is None unless it exited with 0."""
        raise NotImplementedError

    def may_have_lost_output(self, step: CellStep, text: str) -> bool:
        """Tell whether the tool may have ended before it wrote all that it had to say."""
        return False

    @property
    def runs_for_a_time(self) -> bool:
        """Whether bench runs for a set time, so that a faster cell does more work in it."""
        return False

    def recipe(self, step: CellStep) -> str:
        """Give the settings of an extended step that its name does not tell."""
        return f"{step.stress:g} s" if step.stress else ""

    def host_programs(self) -> list[str]:
        """Name the programs whose hashes identify the tool, unless they come with an image."""
        return []


def locate(folder: Path, path: str) -> Path:
    """Make a path of experiment.toml absolute."""
    located = folder / _at_home(path)
    # Asked whether such a path exists, Python raises.
    whole = os.fsencode(located)
    if len(whole) >= _MAX_PATH_LENGTH or max(map(len, whole.split(b"/"))) > _MAX_NAME_LENGTH:
        raise InputError(f"the path {path[:40]}... is too long for a file")
    return located


def program_in(folder: str, name: str) -> str:
    """Name a program in a folder, or on the PATH if the folder is empty."""
    return f"{_at_home(folder)}/{name}" if folder else name


def _at_home(path: str) -> str:
    try:
        return str(Path(path).expanduser()) if path.startswith("~/") else path
    except RuntimeError:
        raise InputError(f"{path} lies in the home folder, and this user has none. Set HOME") from None


def words(text: str) -> list[str]:
    """Split a text into words, without case or punctuation."""
    return re.findall(r"\w+", text.casefold())
