"""A piece of advice."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Step:
    """Something to do. `rank` is the kernel to look at, and `line` the place in the program."""

    kind: str
    title: str
    evidence: str
    saving_ns: float
    rank: int | None = None
    line: str | None = None
