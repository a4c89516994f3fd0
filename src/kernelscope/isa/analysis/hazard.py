"""What each check reports."""

from typing import Literal, NamedTuple

Kind = Literal["write-barrier", "read-barrier", "stall", "barrier-stall", "reuse"]


class Fault(NamedTuple):
    """The instruction `at` may go wrong because of the one at `cause`, both by index. `registers` is a set.

    `barriers` has those that would cover it, as `control.waits_of` gives them. `short` is the cycles that it lacks.
    """

    at: int
    cause: int
    kind: Kind
    registers: int
    reason: str
    barriers: int = 0
    short: int = 0
