"""Which counters a recording is to collect, and for which launches."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CounterRequest:
    """`names` are counters, or panels on AMD, or `full` on NVIDIA. None of them means the usual choice."""

    names: tuple[str, ...] = ()
    # A regular expression.
    kernel: str | None = None
    launch_count: int | None = None
