"""The budgets and tables that `analyze` returns. These are also its JSON keys."""

from typing import Literal

import msgspec

IdleKind = Literal[
    "launches",
    "host",
    "synchronization",
    "data",
    "communication",
    "copies",
    "queued",
    "graphs",
    "profiler",
    "unknown",
]


class Place(msgspec.Struct, frozen=True, kw_only=True):
    """The part of the program that is responsible for some time. What was not recorded is None."""

    call: str | None
    operator: str | None
    line: str | None
    total_ns: int

    @property
    def label(self) -> str:
        """A name for people."""
        return ", ".join(filter(None, (self.line, self.operator, self.call)))


class IdleCause(msgspec.Struct, frozen=True, kw_only=True):
    """Idle time with one cause, in `count` gaps. `places` are the costliest."""

    cause: IdleKind
    total_ns: int
    count: int
    places: list[Place]


class Copies(msgspec.Struct, frozen=True, kw_only=True):
    """Copies of one kind. `exposed_ns` is the part of `total_ns` that no kernel hides."""

    kind: str | None
    pageable: bool | None
    count: int
    bytes: int | None
    total_ns: int
    exposed_ns: int
    places: list[Place]


class Budget(msgspec.Struct, frozen=True, kw_only=True):
    """A stretch of one GPU's time, in four parts that add up. Where copies were not recorded, they are in `idle_ns`."""

    span_ns: int
    compute_ns: int
    communication_ns: int
    copy_ns: int | None
    idle_ns: int
    idle_causes: list[IdleCause]
    copies: list[Copies] | None


class Steps(msgspec.Struct, frozen=True, kw_only=True):
    """A GPU's steps. `median_ns` and `steady` leave out the warm-up, and `durations_ns` lists the first thousand."""

    found_by: Literal["ranges", "repetition"]
    count: int
    warm_up_count: int
    median_ns: int
    durations_ns: list[int]
    steady: Budget


class TimeBudget(Budget, frozen=True, kw_only=True):
    """One GPU, from the start of its first kernel or copy to the end of its last."""

    device: int | None
    steps: Steps | None

    @property
    def steady(self) -> Budget:
        """The budget of the steady steps, or of it all where there are no steps."""
        return self.steps.steady if self.steps else self


class Share(msgspec.Struct, frozen=True, kw_only=True):
    """The kernels of one module or source line."""

    name: str
    total_ns: int
    dispatch_count: int


class Shape(msgspec.Struct, frozen=True, kw_only=True):
    """The calls of an operator that have the same input `shapes`, a JSON list."""

    shapes: str
    total_ns: int
    calls: int
    tflops: float | None = None
    roofline_distance: float | None = None


class OperatorShare(Share, frozen=True, kw_only=True):
    """The kernels that an operator launched itself. `calls` are those of its calls that launched any.

    `ranks` are those kernels, the costliest first. A GEMM, an attention or a convolution has its TFLOP/s and its
    time over its floor, both of the calls whose work is known.
    """

    calls: int
    shapes: list[Shape]
    ranks: list[int] = []
    tflops: float | None = None
    roofline_distance: float | None = None


class Collective(msgspec.Struct, frozen=True, kw_only=True):
    """The kernels of one collective and size. Their time includes the wait for other ranks."""

    name: str
    bytes: int | None
    group_size: int | None
    dispatch_count: int
    total_ns: int
    algorithm_gb_per_s: float | None
    bus_gb_per_s: float | None


class Rank(msgspec.Struct, frozen=True, kw_only=True):
    """Of the `collectives` that all ranks share: how often this one came last, and how long it waited for the last."""

    rank: int
    collectives: int | None = None
    last_count: int | None = None
    waited_ns: int | None = None
