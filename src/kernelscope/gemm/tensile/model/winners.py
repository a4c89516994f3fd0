"""A table of shapes with the kernels that won them, and how near each lies to a new shape."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernelscope.core.gemm import TYPE_BITS
from kernelscope.gemm.tensile.problem import Problem, Size
from kernelscope.gemm.tensile.rules import Instruction

Floats = NDArray[np.float32]
Ints = NDArray[np.int64]

_MATHS = ("f64", "f32", "tf32", "f16", "bf16", "f8", "i8")
_ARCHITECTURES = ("gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1151", "gfx1201")
_STEPS_PER_OCTAVE = 64
# What one octave of difference in m, n, batch, k and CUs adds to the distance.
_OCTAVE_COSTS = np.array([1.0, 1.0, 0.6, 0.3, 1.0], np.float32) / _STEPS_PER_OCTAVE
# And what a difference in target, arithmetic, element size, result size, A's layout and B's layout adds.
_MISMATCH_COSTS = np.array([1.0, 0.4, 1.0, 0.2, 0.4, 0.4], np.float32)
_NEIGHBOURS = 256


class Shape(NamedTuple):
    """A problem of one size on one GPU."""

    arch: str
    cus: int
    problem: Problem
    size: Size


class Winner(NamedTuple):
    """The kernel that was fastest on a shape. `split` is its GlobalSplitU."""

    shape: Shape
    instruction: Instruction
    depth: int
    split: int


class Neighbours(NamedTuple):
    """The winners nearest to a shape."""

    distance: Floats
    instruction: Ints
    depth_bytes: Ints
    split: Ints


def _position(shape: Shape) -> list[int]:
    problem = shape.problem
    return [
        *(round(math.log2(max(value, 1)) * _STEPS_PER_OCTAVE) for value in (*shape.size, shape.cus)),
        _ARCHITECTURES.index(shape.arch),
        _MATHS.index(problem.math),
        problem.element_bytes,
        TYPE_BITS[problem.d_type],
        problem.trans_a,
        problem.trans_b,
    ]


@dataclass(frozen=True)
class WinnerTable:
    """A column for each winner: 11 figures of its position, its instruction, DepthU in bytes and split."""

    columns: NDArray[np.int16]

    @classmethod
    def of(cls, winners: Iterable[Winner]) -> "WinnerTable":
        """Tabulate winners."""
        rows = [
            [*_position(w.shape), *w.instruction, w.depth * w.shape.problem.element_bytes, w.split]
            for w in winners
        ]
        return cls(np.array(rows).clip(0, 2**15 - 1).astype(np.int16).reshape(-1, 22).T.copy())

    def joined(self, other: "WinnerTable") -> "WinnerTable":
        """Add another table's winners."""
        return WinnerTable(np.hstack([self.columns, other.columns]))

    @cached_property
    def _by_kind(self) -> dict[tuple[int, ...], tuple[NDArray[np.intp], Floats, Floats]]:
        return {}

    def near(self, shape: Shape, leave_out: int | None = None) -> Neighbours:
        """Find the nearest winners. Fitting leaves out the column of the shape itself."""
        position = _position(shape)
        index, sizes, mismatch = self._comparable(position[5:])
        offsets = np.abs(sizes - np.array(position[:5], np.float32)[:, None])
        distance = mismatch + np.einsum("i,ij->j", _OCTAVE_COSTS, offsets)
        if leave_out is not None:
            distance[index == leave_out] = np.inf
        nearest = np.argpartition(distance, _NEIGHBOURS)[:_NEIGHBOURS] if len(index) > _NEIGHBOURS else ...
        found = self.columns[11:, index[nearest]].astype(np.int64)
        return Neighbours(distance[nearest], found[:9].T, found[9], found[10])

    def instructions(self, shape: Shape) -> set[Instruction]:
        """List the instructions that have won with this arithmetic on this target."""
        same = np.equal(self.columns[5:7].T, _position(shape)[5:7]).all(axis=1)
        return {Instruction(*row) for row in self.columns[11:20, same].T.tolist()}

    def _comparable(self, kind: Sequence[int]) -> tuple[NDArray[np.intp], Floats, Floats]:
        if tuple(kind) not in self._by_kind:
            # Later targets have other instructions, LDS or registers: the first two say little about them.
            alike = _ARCHITECTURES.index("gfx942")
            index = np.flatnonzero(np.maximum(self.columns[5], alike) == max(kind[0], alike))
            mismatch = np.not_equal(self.columns[5:11, index].T, kind).astype(np.float32) @ _MISMATCH_COSTS
            self._by_kind[tuple(kind)] = index, self.columns[:5, index].astype(np.float32), mismatch
        return self._by_kind[tuple(kind)]
