"""What an experiment found. These are the keys of `experiment report --json`."""

import msgspec

from kernelscope.core.comparison import Better, Comparison, Verdict
from kernelscope.experiment.axes import Label, describe
from kernelscope.experiment.machine.environment import Environment
from kernelscope.experiment.outcome import Status


class Figure(msgspec.Struct, kw_only=True):
    """One metric of one cell: a sample from each repeat, and the 95% interval of their mean."""

    samples: list[float]
    mean: float
    low: float | None
    high: float | None
    unit: str
    better: Better


class StepReport(msgspec.Struct, kw_only=True):
    """One step of the extended stage."""

    name: str
    status: Status
    failure_class: str | None
    metrics: dict[str, Figure]
    peak_celsius: float | None
    peak_watts: float | None
    throttled: list[str]
    log: str


class CellReport(msgspec.Struct, kw_only=True):
    """One cell in one environment. `reason` is the telling line of a failure, or why nothing ran."""

    id: str
    workload: str
    axes: dict[str, Label]
    environment: str
    status: Status
    failure_class: str | None = None
    reason: str | None = None
    stages: dict[str, str] = {}
    metrics: dict[str, Figure] = {}
    extended: list[StepReport] = []
    facts: dict[str, str] = {}
    made_of: dict[str, str] = {}
    command: str = ""
    log: str = ""

    def __str__(self) -> str:
        return f"{self.workload} [{describe(self.axes)}]" if self.axes else self.workload


class Pair(msgspec.Struct, kw_only=True):
    """Two cells compared: the ratio is b over a, and the verdict is on b."""

    workload: str
    environment: str
    metric: str
    a: dict[str, Label]
    b: dict[str, Label]
    ratio: float
    low: float | None
    high: float | None
    verdict: Verdict


class Place(msgspec.Struct, kw_only=True):
    """A cell in a ranking."""

    axes: dict[str, Label]
    figure: Figure
    against_best: Comparison | None


class Effect(msgspec.Struct, kw_only=True):
    """An axis at b over the same at a, averaged over `pairs` of cells, whose own ratios span `least` to `most`."""

    axis: str
    a: Label
    b: Label
    comparison: Comparison
    pairs: int
    least: float
    most: float


class Ranking(msgspec.Struct, kw_only=True):
    """The rivals that work, by one metric, the best first."""

    title: str
    metric: str
    places: list[Place]
    effects: list[Effect]


class Tally(msgspec.Struct, kw_only=True):
    """How many of the cells that ran with one value of an axis work."""

    workload: str
    axis: str
    value: Label
    working: int
    ran: int


class Case(msgspec.Struct, kw_only=True):
    """One cell's failure."""

    cell: str
    stage: str
    line: str
    log: str


class Cause(msgspec.Struct, kw_only=True):
    """The failures of one class. `shared` holds the values that all their cells have, and not every cell."""

    failure_class: str
    cause: str
    advice: str
    shared: dict[str, Label]
    cases: list[Case]


class Findings(msgspec.Struct, kw_only=True):
    """What works, what is fastest, and how sure that is."""

    name: str
    question: str
    conclusion: list[str]
    environments: list[Environment]
    cells: list[CellReport]
    comparisons: list[Pair]
    rankings: list[Ranking]
    tallies: list[Tally]
    failures: list[Cause]
    anomalies: list[str]
    regressions: list[str]
    # A language model's answer.
    analysis: str | None = None
