"""The schema of experiment.toml."""

import re
from typing import Annotated, Any, Literal

import msgspec

from kernelscope.experiment.failures import Signature
from kernelscope.experiment.workloads.base import Count, Seconds, Settings, Warmup

FILE = "experiment.toml"
VERSION = 1
# The standard deviation of a figure between days, as a share of it.
DRIFT = 0.03

GpuKind = Literal["rocm", "cuda", "vulkan", "software", "none"]
RuntimeName = Literal["host", "podman", "docker", "apptainer"]


class RunSettings(Settings, frozen=True, kw_only=True):
    """[run] with its placeholders filled: where and how a cell's commands run."""

    image: str = ""
    runtime: RuntimeName | None = None
    gpu: GpuKind | None = None
    # A list that is empty leaves the variable unset.
    env: dict[str, str | list[str]] = {}
    flags: list[str] = []
    device_flags: list[str] | None = None
    mounts: list[str] = []
    tuning: str | list[str] = ""

    def __post_init__(self) -> None:
        for name in self.env:
            if not re.fullmatch(r"[A-Za-z_]\w*", name):
                raise ValueError(f"`env` has {name!r}, which is no name for a variable")
        if self.image.startswith("-"):
            raise ValueError("`image` cannot start with a dash")
        if self.runtime not in (None, "host") and not self.image:
            raise ValueError(f"{self.runtime} needs an `image`")
        if isinstance(self.tuning, list) and self.tuning:
            raise ValueError("`tuning` is one path, or `none`")
        if self.tuning_path and not self.is_cuda_or_rocm:
            raise ValueError(f"`tuning` is for CUDA and ROCm, and `gpu` is {self.gpu}. Exclude such cells")

    @property
    def tuning_path(self) -> str:
        """The tuning as it is written, or nothing."""
        return self.tuning if isinstance(self.tuning, str) and self.tuning != "none" else ""

    @property
    def is_cuda_or_rocm(self) -> bool:
        """Whether it may compute through CUDA or ROCm, which alone can be recorded and tuned."""
        return self.gpu in (None, "cuda", "rocm")

    def variables(self) -> dict[str, str]:
        """Give the variables that are set."""
        return {k: v if isinstance(v, str) else " ".join(v) for k, v in self.env.items() if v != []}

    def unsetting(self) -> list[str]:
        """Give the words before a command that take away the variables that must not be set."""
        words = [word for name, value in self.env.items() if value == [] for word in ("-u", name)]
        return ["env", *words] if words else []


class BuildSettings(Settings, frozen=True, kw_only=True):
    """[build] with its placeholders filled: how a cell's image is made."""

    file: str
    context: str = ""
    args: dict[str, str] = {}
    flags: list[str] = []


class SlurmSettings(Settings, frozen=True, kw_only=True):
    """[slurm]. `options` are more of sbatch's, by their long names."""

    jobs: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 4
    minutes: Count = 60
    partition: str | None = None
    gres: str | None = None
    cpus: Count | None = None
    options: dict[str, str | int | bool] = {}
    setup: list[str] = []


class Spec(Settings, frozen=True, kw_only=True):
    """The file as written. Tables that may hold placeholders are checked once these are filled."""

    version: Count = VERSION
    question: str = ""
    repeats: Annotated[int, msgspec.Meta(ge=1, le=10_000)] = 5
    precision: Annotated[float, msgspec.Meta(gt=0, lt=1)] | None = None
    warmup: Warmup = 0
    drift: Annotated[float, msgspec.Meta(ge=0, lt=1)] = DRIFT
    timeout: Seconds = 600
    build_timeout: Seconds = 7200
    seed: int = 0
    record: bool = False
    baseline: dict[str, Any] = {}
    separate: list[str] = []
    ordered: list[str] = []
    exclude: list[dict[str, Any]] = []
    axes: dict[str, Any] = {}
    run: dict[str, Any] = {}
    build: dict[str, Any] = {}
    slurm: SlurmSettings = SlurmSettings()
    workload: Annotated[list[dict[str, Any]], msgspec.Meta(min_length=1)]
    signature: list[Signature] = []
