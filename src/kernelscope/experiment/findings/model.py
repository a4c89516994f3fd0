"""What an experiment found. These are the keys of `experiment report --json`."""

from typing import Literal

import msgspec

from kernelscope.core.comparison import Better, Comparison, Verdict
from kernelscope.experiment.axes import Label, name_cell
from kernelscope.experiment.machine.environment import MachineFacts
from kernelscope.experiment.matrix import Exclusion
from kernelscope.experiment.outcome import Rerouted, Status

PartChange = Literal["same_kernel", "replaced", "only_a", "only_b"]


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


class Recording(msgspec.Struct, kw_only=True):
    """A cell's untimed run: the folder of its `capture`, or the `reason` why there is none."""

    capture: str | None = None
    reason: str | None = None
    log: str = ""


class CellReport(msgspec.Struct, kw_only=True):
    """One cell in one environment. `reason` is the log line that shows a failure, or why nothing ran."""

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
    recording: Recording | None = None
    tuning: str | None = None
    # Of the run of bench in which the tuning served least.
    rerouted: Rerouted | None = None

    def __str__(self) -> str:
        return name_cell(self.workload, self.axes)


class Launches(msgspec.Struct, kw_only=True):
    """One side of a Part. `calls` are the GEMMs', else launches. `dispatch` and `code` are the first kernel's."""

    gemms: list[str]
    # As in the symbol table, the costliest first.
    kernels: list[str]
    calls: int
    ns: float
    dispatch: int
    code: str | None


class Part(msgspec.Struct, kw_only=True):
    """A GEMM or a kernel. It took `difference_ns` longer in b, `from_calls_ns` of that by being called more often."""

    name: str
    change: PartChange
    a: Launches | None
    b: Launches | None
    difference_ns: float
    from_calls_ns: float
    # The page of its assembly, or of the difference between the two sides'.
    assembly: str | None = None


class Breakdown(msgspec.Struct, kw_only=True):
    """Two captures' kernel times. The `parts` and `other_ns` add up to `b_ns` less `a_ns`."""

    a_capture: str = ""
    b_capture: str = ""
    a_ns: float
    b_ns: float
    # What b's totals and differences were multiplied by, to stand for as much work as a did.
    scale: float
    parts: list[Part]
    other_parts: int
    other_ns: float
    notes: list[str]


class Explained(msgspec.Struct, kw_only=True):
    """The share of a measured difference that kernels make, if its metric times the whole run, or only them."""

    of_whole_run: float
    # None for the wall time, which is known to time the whole run.
    of_kernels_alone: float | None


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
    breakdown: Breakdown | None = None
    explained: Explained | None = None
    # A sentence on how much the kernels explain, or on why two recorded cells have no breakdown.
    explanation: str | None = None
    # Where a ran, if not in `environment`. The interval is then unpaired, and allows for drift.
    a_environment: str | None = None
    # Whether the interval rests on samples from within one run, and so misses the noise between runs.
    within_run: bool = False

    @property
    def differs(self) -> bool:
        """Whether b is known to be better or worse."""
        return self.verdict in ("better", "worse")


class Place(msgspec.Struct, kw_only=True):
    """A cell in a ranking."""

    axes: dict[str, Label]
    figure: Figure
    against_best: Comparison | None


class Effect(msgspec.Struct, kw_only=True):
    """An axis at b over the same at a, averaged over `pairs` of cells, whose own ratios span `least` to `most`.

    An effect that depends on other axes is not averaged over them: there is one for each of their values, `given`.
    """

    axis: str
    a: Label
    b: Label
    comparison: Comparison
    pairs: int
    least: float
    most: float
    given: dict[str, Label] = {}


class Ranking(msgspec.Struct, kw_only=True):
    """The rivals that work, by one metric, the best first. `work` holds the axes that all rivals must share."""

    title: str
    metric: str
    places: list[Place]
    effects: list[Effect]
    workload: str
    environment: str
    work: dict[str, Label]
    within_run: bool = False
    # Why each of the other rivals has no place, by its name.
    left_out: dict[str, str] = {}


class GridEntry(msgspec.Struct, kw_only=True):
    """One rival's figure, or its class of failure. `verdict` is against the row's winner."""

    column: int
    mean: float | None = None
    verdict: Verdict | None = None
    failure_class: str | None = None


class GridRow(msgspec.Struct, kw_only=True):
    """One piece of work, such as a model. `winner` is the column with the best figure."""

    axes: dict[str, Label]
    winner: int | None
    entries: list[GridEntry]


class Wins(msgspec.Struct, kw_only=True):
    """Of the rows in which a column has a figure and a rival, it won `wins`, and `ties` were too close to call."""

    workload: str
    axes: dict[str, Label]
    wins: int = 0
    ties: int = 0
    entered: int = 0


class Grid(msgspec.Struct, kw_only=True):
    """All rankings by one metric, as a table of work by rivals. `columns` also hold the tally of its wins."""

    workload: str
    metric: str
    unit: str
    better: Better
    columns: list[Wins]
    rows: list[GridRow]


class FirstBad(msgspec.Struct, kw_only=True):
    """The first `value` of an ordered axis that is slower or broken, with the other axes at `given`.

    Any of the values `between` it and `last_good` may be the true one, as they gave no result.
    """

    axis: str
    value: Label
    what: Literal["slower", "broken"]
    workload: str
    environment: str
    given: dict[str, Label]
    last_good: Label
    between: list[Label]
    metric: str | None = None
    # Against the last good value that shows the loss beyond chance.
    comparison: Comparison | None = None
    failure_class: str | None = None
    # The values at which the metric loses again.
    later: list[Label] = []


class ReferenceCheck(msgspec.Struct, kw_only=True):
    """A cell's `mean` against its reference `value`. It is `same` within the `tolerance`."""

    workload: str
    axes: dict[str, Label]
    environment: str
    metric: str
    value: float
    tolerance: float
    mean: float | None
    verdict: Verdict


class StatusChange(msgspec.Struct, kw_only=True):
    """A cell that broke or was mended. The failure is the new one, or the one that is gone."""

    workload: str
    axes: dict[str, Label]
    what: Literal["broke", "mended"]
    old: Status
    new: Status
    failure_class: str | None
    reason: str | None


class Upgrade(msgspec.Struct, kw_only=True):
    """What differs between an environment and one that has replaced it.

    Where `old` and `new` are the same, an image, program, model or tuning has changed in it.
    """

    old: str
    new: str
    differences: list[str]
    comparisons: list[Pair]
    status_changes: list[StatusChange]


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
    environments: list[MachineFacts]
    cells: list[CellReport]
    comparisons: list[Pair]
    rankings: list[Ranking]
    tallies: list[Tally]
    failures: list[Cause]
    anomalies: list[str]
    regressions: list[str]
    # A language model's answer.
    analysis: str | None = None
    # The regressions that no longer fail.
    accepted: list[str] = []
    first_bad: list[FirstBad] = []
    upgrades: list[Upgrade] = []
    references: list[ReferenceCheck] = []
    excluded: list[Exclusion] = []
    grids: list[Grid] = []
    # Over all grids, the most wins first.
    wins: list[Wins] = []

    @property
    def has_grid_of_several_rows(self) -> bool:
        """Whether some grid says more than a single ranking does."""
        return any(grid.rows[1:] for grid in self.grids)

    def broken_down(self) -> list[list[Pair]]:
        """Group the explained comparisons by their two cells. Those that found a difference come first."""
        groups: dict[str, list[Pair]] = {}
        for pair in self.comparisons:
            if pair.explanation:
                groups.setdefault(repr((pair.workload, pair.environment, pair.a, pair.b)), []).append(pair)
        return sorted(groups.values(), key=lambda pairs: not any(pair.differs for pair in pairs))
