"""What a log says, and the verdict on it."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

import msgspec

from kernelscope.core.comparison import Better

Status = Literal["ok", "partial", "failed", "skipped", "unknown"]
# The class of failure of a run whose tuning served no call.
TUNING_UNUSED = "tuning_unused"


class Metric(msgspec.Struct, frozen=True, omit_defaults=True):
    """One figure of one run. `settings` are those that the tool reported beside it."""

    test: str
    value: float
    unit: str = ""
    better: Better = "higher"
    stddev: float | None = None
    settings: dict[str, str] = {}


class Failure(msgspec.Struct, frozen=True):
    """A class of failure, and the line that tells of it."""

    name: str
    line: str


class RunOutcome(msgspec.Struct, frozen=True, omit_defaults=True):
    """The verdict on one run. `facts` are what the tool said of itself, such as its commit."""

    status: Status
    failure: Failure | None = None
    metrics: list[Metric] = []
    warnings: list[str] = []
    facts: dict[str, str] = {}


class Rerouted(msgspec.Struct, frozen=True, omit_defaults=True):
    """How many of a run's GEMM `calls` a tuning's winners `served`, and what its `other` speed-ups did."""

    calls: int
    served: int
    other: tuple[str, ...] = ()


@dataclass
class RowDetails:
    """What a log says beside a figure, which only `import` needs: its own samples, and its other columns."""

    samples: list[float] = field(default_factory=list)
    columns: dict[str, str] = field(default_factory=dict)
    # The columns that a script has wrapped around the tool's record, which name its author's own axes.
    labels: dict[str, str] = field(default_factory=dict)
    time: datetime | None = None


@dataclass
class Reading:
    """What a reader took from a log, before any verdict."""

    metrics: list[Metric] = field(default_factory=list)
    facts: dict[str, str] = field(default_factory=dict)
    # Whether the tool got to its end. None where the format has no closing line.
    finished: bool | None = None
    # What is wrong with the output. A signature in the log outranks it, as that names the cause.
    fault: Failure | None = None
    # A sign that the CPU did the work, which is a fault only if a GPU was meant.
    on_cpu: str | None = None
    # One for each metric, or none at all.
    details: list[RowDetails] = field(default_factory=list)
    # The labels of each wrapping record that holds no result.
    missing: list[dict[str, str]] = field(default_factory=list)
