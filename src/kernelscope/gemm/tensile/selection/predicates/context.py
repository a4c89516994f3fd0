"""What a predicate is asked about, and its answer where we cannot tell."""

from dataclasses import dataclass, field

from kernelscope.gemm.tensile.selection.problem import Machine, Problem
from kernelscope.gemm.tensile.selection.schema import Solution


class Unknown(Exception):
    """The choice depends on something that we do not understand. The message names it."""


@dataclass
class Context:
    """What a predicate is asked about. `doubts` gathers the assumptions that an answer rests on."""

    problem: Problem
    machine: Machine
    doubts: dict[str, None] = field(default_factory=dict)
    solution: Solution | None = None
