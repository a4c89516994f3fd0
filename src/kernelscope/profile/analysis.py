"""What `analyze` returns. These are also its JSON keys."""

import msgspec

from kernelscope.core.environment import Gpu
from kernelscope.profile.budget.results import Collective, OperatorShare, Rank, Share, TimeBudget
from kernelscope.profile.groups.factors import Cause
from kernelscope.profile.metrics.aggregate import Figure
from kernelscope.profile.metrics.catalog import Aggregation, ChartBox, Panel


class MetricInfo(msgspec.Struct, frozen=True, kw_only=True):
    """What a metric means. With `mixed_replays`, its counters come from different runs of the program."""

    title: str
    unit: str
    formula: str
    aggregation: Aggregation
    peak: float | None = None
    poolable: bool = True
    mixed_replays: bool = False


class Group(msgspec.Struct, frozen=True, kw_only=True):
    """Dispatches of one kernel that behave alike. No `causes` means that nothing recorded sets them apart."""

    number: int
    dispatch_count: int
    total_ns: float
    description: str
    causes: list[Cause]
    differs_in: list[str]
    first_ids: list[int]
    metrics: dict[str, Figure]


class KernelAnalysis(msgspec.Struct, frozen=True, kw_only=True):
    """The chosen dispatches of one kernel.

    `rank` is its place by total time in the whole capture. `exclusive_ns` leaves out the time in
    which an earlier dispatch of the same stream still ran. A kernel that is not split has one group.
    """

    rank: int
    name: str
    display_name: str
    dispatch_count: int
    total_ns: float
    exclusive_ns: float
    explanation: list[str]
    metrics: dict[str, Figure]
    groups: list[Group]
    # Pooled, for each L2 channel.
    channels: dict[str, list[float | None]] = {}


class Dispatch(msgspec.Struct, frozen=True, kw_only=True):
    """One dispatch. `launch` counts its kernel's launches from 1."""

    id: int
    kernel: str
    rank: int
    launch: int
    group: int
    start_ns: int | None
    end_ns: int | None
    duration_ns: float | None
    device: int | None
    stream: int | None


class Position(msgspec.Struct, frozen=True, kw_only=True):
    """A dispatch's value beside those of its group and its kernel. `percentile` is among the kernel's."""

    value: float | None
    percentile: float | None
    group: Figure | None
    kernel: Figure


class Standing(msgspec.Struct, frozen=True, kw_only=True):
    """Where a dispatch stands among all launches of its kernel, and why."""

    dispatch: Dispatch
    explanation: list[str]
    metrics: dict[str, Position]


class Roof(msgspec.Struct, frozen=True, kw_only=True):
    """A ceiling of the roofline: a bandwidth, named like its intensity metric, or a rate."""

    name: str
    title: str
    unit: str
    value: float
    # By a microbenchmark of the profiler. Otherwise it is the theoretical peak.
    measured: bool = False


class KernelChange(msgspec.Struct, frozen=True, kw_only=True):
    """A kernel in both captures. `ratio` is the time of a launch, b over a; `verdict` is said of b."""

    name: str
    a: KernelAnalysis
    b: KernelAnalysis
    ratio: float | None
    low: float | None
    high: float | None
    verdict: str


class ShapeChange(msgspec.Struct, frozen=True, kw_only=True):
    """The kernels' time of one shape in both captures."""

    name: str
    a_total_ns: int
    b_total_ns: int
    a_calls: int
    b_calls: int


class OperatorChange(ShapeChange, frozen=True, kw_only=True):
    """The same for an operator, whatever its kernels are called."""

    shapes: list[ShapeChange]


class Changes(msgspec.Struct, frozen=True, kw_only=True):
    """How capture b differs from the baseline a. Operators are ranked by the time gained or lost."""

    a: str
    b: str
    a_total_ns: float
    b_total_ns: float
    kernels: list[KernelChange]
    only_in_a: list[str]
    only_in_b: list[str]
    a_time_budget: list[TimeBudget] = []
    operators: list[OperatorChange] | None = None


class Advice(msgspec.Struct, frozen=True, kw_only=True):
    """Something to do. `saves_ns` is the most that it could take off the steady state, summed over the GPUs."""

    kind: str
    saves_ns: int
    title: str
    evidence: str
    rank: int | None
    line: str | None


class Analysis(msgspec.Struct, frozen=True, kw_only=True):
    """The chosen dispatches of a capture, by kernel, costliest first.

    `busy_ns` counts time in which dispatches overlap once. `dispatches` lists the first thousand.
    `time_budget` is of the whole capture, whatever was chosen. A table that was not recorded is None.
    """

    path: str
    source: str
    gpus: list[Gpu]
    dispatch_count: int
    total_ns: float
    busy_ns: float | None
    capture_total_ns: float
    partial: bool
    dropped_records: int
    notes: list[str]
    normal_unit: str
    kernels: list[KernelAnalysis]
    standings: list[Standing]
    comparison: Changes | None = None
    dispatches: list[Dispatch]
    metrics: dict[str, MetricInfo]
    panels: list[Panel]
    roofs: list[Roof]
    memory_chart: list[ChartBox]
    specs: dict[str, float]
    time_budget: list[TimeBudget] = []
    advice: list[Advice] = []
    operators: list[OperatorShare] | None = None
    unattributed_ns: int | None = None
    modules: list[Share] | None = None
    outside_modules_ns: int | None = None
    lines: list[Share] | None = None
    outside_lines_ns: int | None = None
    collectives: list[Collective] | None = None
    ranks: list[Rank] | None = None
