"""How the copy engine reaches a Gemm's operands, aligned or not. kernels/wgmma.cu explains the classes."""

import math
from enum import IntEnum
from typing import Literal, NamedTuple

from kernelscope.core.gemm import Gemm
from kernelscope.gemm.cuda.layout import Matrix, ceil_div, matrices
from kernelscope.gemm.cuda.plan import TensorMap


class Skew(IntEnum):
    """The operand whose columns are misaligned, by the kernel's numbers. B_T is a transposed B."""

    NONE = 0
    D = 1
    B = 2
    B_T = 3


class Access(NamedTuple):
    """A way to reach the operands. Each class of a skewed one starts on a multiple of `grain` elements."""

    skew: Skew = Skew.NONE
    grain: int = 1
    # The skewed operand's leading dimension, modulo the grain.
    excess: int = 0
    # Whether the copy engine can write D.
    maps_d: bool = True

    @property
    def classes(self) -> int:
        """After so many columns, the misalignment repeats."""
        return self.grain // math.gcd(self.excess, self.grain)

    @property
    def classes_along_n(self) -> int:
        """Into how many classes the columns of D fall."""
        return 1 if self.skew is Skew.B_T else self.classes


def accesses(gemm: Gemm, *, elastic: bool) -> list[Access]:
    """List the ways that suit a Gemm."""
    a, b, d = (matrices(gemm)[name] for name in ("a", "b", "d"))
    found = [Access(maps_d=d.aligned)] if a.aligned and b.aligned else []
    if elastic or gemm.batch > 1 or not a.aligned or min(b.alignment, d.alignment) < 16:
        return found
    if b.aligned and not d.aligned and a.axes[0] == b.axes[0] == "k":
        skew, ld = Skew.D, d.ld
    elif not b.aligned and a.axes[0] == "m":
        skew, ld = Skew.B if b.axes[0] == "k" else Skew.B_T, b.ld
    else:
        return found
    skewed = (Access(skew, grain, ld % grain, d.aligned or skew is Skew.D) for grain in (8, 16, 32))
    return found + [x for x in skewed if b.columns >= x.classes * (64 if skew is Skew.B_T else 16)]


def tensor_maps(
    gemm: Gemm, access: Access, boxes: tuple[int, int, int], *, elastic: bool
) -> tuple[TensorMap, ...]:
    """Make the kernel's `Maps`. `boxes` has the columns of a box of A, B and D."""
    stored, classes = matrices(gemm), access.classes
    along_k = access.skew is Skew.B_T
    # The sums can only move towards the first column, so the largest shift goes first.
    order = sorted(range(classes), key=lambda kind: -(kind * access.excess % access.grain) * along_k)

    def of(name: Literal["a", "b", "d"], x: Matrix, box: int, count: int) -> list[TensorMap]:
        # An aligned operand may lie off a coarser grain too, and is not shifted for that.
        grain = access.grain if access.skew.name[0].lower() == name else 1
        return [
            TensorMap(
                start=(name, (kind * x.ld - shift) * x.unit),
                rows=x.rows + shift,
                columns=("n", 0)
                if elastic and x.axes[1] == "n"
                else ("literal", ceil_div(x.columns - kind, count)),
                items=x.batch,
                pitch=count * x.ld * x.unit,
                stride=(x.stride if x.batch > 1 else count * x.ld * x.columns) * x.unit,
                box_columns=box,
            )
            for kind in (order if count > 1 else [0])
            for shift in [kind * x.ld % grain]
        ]

    return (
        *of("a", stored["a"], boxes[0], classes if along_k else 1),
        *of("b", stored["b"], boxes[1], classes),
        *(of("d", stored["d"], boxes[2], access.classes_along_n) if access.maps_d else ()),
    )
