"""TMA's tensor maps of a Gemm's operands, aligned or not. kernels/wgmma.cu explains the residue classes."""

import math
from enum import IntEnum
from typing import Literal, NamedTuple

from kernelscope.core.gemm import Gemm
from kernelscope.gemm.cuda.layout import Matrix, ceil_div, matrices
from kernelscope.gemm.cuda.plan import TensorMap


class Misaligned(IntEnum):
    """The operand whose leading dimension is misaligned, as the kernel numbers them. B_T is a transposed B."""

    NONE = 0
    D = 1
    B = 2
    B_T = 3


class TmaAccess(NamedTuple):
    """How TMA reaches the operands. The misaligned one's maps start on multiples of `alignment` elements."""

    misaligned: Misaligned = Misaligned.NONE
    alignment: int = 1
    ld_remainder: int = 0  # that operand's leading dimension, modulo `alignment`
    tma_store: bool = True  # if not, D is stored element by element

    @property
    def classes(self) -> int:
        """The number of residue classes: the period, in columns, of the misalignment."""
        return self.alignment // math.gcd(self.ld_remainder, self.alignment)

    @property
    def n_classes(self) -> int:
        return 1 if self.misaligned is Misaligned.B_T else self.classes

    @property
    def k_classes(self) -> int:
        return self.classes // self.n_classes


def tma_accesses(gemm: Gemm, *, dynamic_n: bool) -> list[TmaAccess]:
    """List the ways in which TMA can reach this Gemm's operands."""
    a, b, d = (matrices(gemm)[name] for name in ("a", "b", "d"))
    found = [TmaAccess(tma_store=d.aligned)] if a.aligned and b.aligned else []
    if dynamic_n or gemm.batch > 1 or not a.aligned or min(b.alignment, d.alignment) < 16:
        return found
    if b.aligned and not d.aligned and a.axes[0] == b.axes[0] == "k":
        which, ld = Misaligned.D, d.ld
    elif not b.aligned and a.axes[0] == "m":
        which, ld = Misaligned.B if b.axes[0] == "k" else Misaligned.B_T, b.ld
    else:
        return found
    shifted = (TmaAccess(which, size, ld % size, d.aligned or which is Misaligned.D) for size in (8, 16, 32))
    return found + [x for x in shifted if b.columns >= x.classes * (64 if which is Misaligned.B_T else 16)]


def tensor_maps(
    gemm: Gemm, access: TmaAccess, boxes: tuple[int, int, int], *, dynamic_n: bool
) -> tuple[TensorMap, ...]:
    """Make the kernel's `TensorMaps`. `boxes` has the columns of a TMA box of A, B and D."""
    stored, along_k = matrices(gemm), access.misaligned is Misaligned.B_T
    # The accumulators can only shift towards the first column, so the largest shift goes first.
    shifts = [residue * access.ld_remainder % access.alignment for residue in range(access.classes)]
    order = sorted(range(access.classes), key=lambda residue: -shifts[residue] * along_k)

    def maps(name: Literal["a", "b", "d"], x: Matrix, box: int, classes: int) -> list[TensorMap]:
        # Only the misaligned operand is shifted, even where `alignment` exceeds that of the others.
        alignment = access.alignment if access.misaligned.name[0].lower() == name else 1
        is_dynamic = dynamic_n and x.axes[1] == "n"
        return [
            TensorMap(
                start=(name, (residue * x.ld - shift) * x.itemsize),
                rows=x.rows + shift,
                columns=("n", 0) if is_dynamic else ("literal", ceil_div(x.columns - residue, classes)),
                items=x.batch,
                pitch=classes * x.ld * x.itemsize,
                stride=(x.stride if x.batch > 1 else classes * x.ld * x.columns) * x.itemsize,
                box_columns=box,
            )
            for residue in (order if classes > 1 else [0])
            for shift in [residue * x.ld % alignment]
        ]

    return (
        *maps("a", stored["a"], boxes[0], access.k_classes),
        *maps("b", stored["b"], boxes[1], access.classes),
        *(maps("d", stored["d"], boxes[2], access.n_classes) if access.tma_store else ()),
    )
