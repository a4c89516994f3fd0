"""The geometry of a rewrite: cuts a Gemm along m or n, and moves what is misaligned to scratch."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import msgspec

from kernelscope.core.gemm import CublasCall, Gemm
from kernelscope.gemm.cuda.layout import Matrix, Operand, ceil_div, matrices, round_up
from kernelscope.gemm.cuda.plan import Argument, KernelStep, literals

# Sizes in elements that are multiples of this suit every fast kernel.
_ALIGNED_MULTIPLE = 8
_LENGTH_STEP = 256  # a piece's length is a multiple of this, and so of the usual tiles


class Cut(NamedTuple):
    """`repack` keeps the sizes, `pad` rounds them up with zeros, and `split` gives the remainder its own call."""

    mode: str
    axis: str
    length: int

    def __str__(self) -> str:
        return f"{self.mode}, {self.axis} in pieces of {self.length}"


class View(NamedTuple):
    """A matrix, and where it starts."""

    start: Argument
    matrix: Matrix


class Copy(NamedTuple):
    """A copy that fills the rest of its target with zeros."""

    target: View
    source: View

    def step(self, code: str, *, pdl: bool, dynamic_n: bool) -> KernelStep:
        """Make the launch of kernels/repack.cu. If `dynamic_n`, columns along n are as many as the call has."""
        target = self.target.matrix
        vectors = ceil_div(target.rows * target.itemsize, 16) + 1
        log2_lanes = min(max(ceil_div(vectors, 4) - 1, 1).bit_length(), 7)
        segments = ceil_div(vectors, 4 << log2_lanes)
        arguments: list[Argument] = []
        for start, x in self:
            columns: Argument = ("n", 0) if dynamic_n and x.axes[1] == "n" else ("literal", x.columns)
            arguments += [start, *literals(*(n * x.itemsize for n in (x.ld, x.stride, x.rows))), columns]
        return KernelStep(
            code=code,
            name="repack",
            grid=(segments * ceil_div(target.columns, 128 >> log2_lanes), target.batch, 1),
            threads=128,
            overlaps=pdl,
            arguments=(*arguments, *literals(log2_lanes, segments)),
        )


@dataclass(frozen=True)
class Piece:
    """Copies in, one GEMM, and a copy out. Scratch past `scratch_bytes` is free for the GEMM's workspace."""

    before: tuple[Copy, ...]
    gemm: Gemm
    arguments: tuple[Argument, ...]
    after: tuple[Copy, ...]
    scratch_bytes: int


def cut_into_pieces(gemm: Gemm, mode: str, axis: str, scratch_limit: int) -> tuple[Cut, list[Piece]]:
    """Cut a Gemm into the fewest even pieces that fit the scratch. No pieces means that none do."""
    total: int = getattr(gemm, axis)
    body = total - total % _ALIGNED_MULTIPLE if mode == "split" else total
    length = body
    for count in range(1, ceil_div(body, _LENGTH_STEP) + 1):
        length = min(round_up(ceil_div(body, count), _LENGTH_STEP), body)
        if _piece(gemm, mode, axis, 0, length).scratch_bytes > scratch_limit:
            continue
        pieces = [
            _piece(gemm, mode, axis, start, min(length, body - start)) for start in range(0, body, length)
        ]
        if body < total:
            pieces.append(_piece(gemm, "as is", axis, body, total - body))
        if max(piece.scratch_bytes for piece in pieces) <= scratch_limit:
            return Cut(mode, axis, length), pieces
    return Cut(mode, axis, length), []


def _piece(gemm: Gemm, mode: str, axis: str, start: int, length: int) -> Piece:
    stored = matrices(gemm)
    sizes = {"m": gemm.m, "n": gemm.n, "k": gemm.k, "1": 1, axis: length}
    padded = dict(sizes)
    if mode == "pad":
        padded |= {x.axes[0]: round_up(sizes[x.axes[0]], _ALIGNED_MULTIPLE) for x in stored.values()}
    views: dict[Operand, View] = {}
    for name, x in stored.items():
        offset = start * x.stride_along(axis) * x.itemsize
        view = replace(
            x, rows=sizes[x.axes[0]], columns=sizes[x.axes[1]], alignment=math.gcd(x.alignment, offset)
        )
        views[name] = View((name, offset), view)

    def must_move(name: Operand) -> bool:
        x = views[name].matrix
        return mode != "as is" and (not x.aligned or any(padded[one] != sizes[one] for one in x.axes))

    if gemm.beta_zero:
        views["c"] = views["d"]
    moving = [name for name in views if name != "c" and (must_move(name) or (name == "d" and must_move("c")))]
    # An operand without the cut axis is shared by all pieces. It lies first in scratch, and is copied once.
    moving.sort(key=lambda name: axis in stored[name].axes)
    placed, before, after, used = dict(views), [], [], 0
    for name in moving:
        x = views[name].matrix
        rows, columns = (padded[one] for one in x.axes)
        ld = round_up(rows, 128 // x.itemsize)
        packed = replace(
            x, rows=rows, columns=columns, ld=ld, stride=ld * columns * (x.batch > 1), alignment=16
        )
        placed[name] = View(("scratch", used), packed)
        used += round_up(ld * columns * x.batch * x.itemsize, 256)
        if name == "d":
            placed["c"] = placed["d"]
            before += [] if gemm.beta_zero else [Copy(placed["d"], views["c"])]
            after.append(Copy(views["d"], placed["d"]))
        elif start == 0 or axis in x.axes:
            before.append(Copy(placed[name], views[name]))
    placed.setdefault("bias", View(("bias", 0), replace(stored["d"], alignment=16)))
    arguments = tuple(placed[name].start for name in ("a", "b", "c", "d", "bias"))
    return Piece(tuple(before), _piece_gemm(gemm, padded, placed), arguments, tuple(after), used)


def _piece_gemm(gemm: Gemm, sizes: dict[str, int], placed: dict[Operand, View]) -> Gemm:
    a, b, c, d, bias = (placed[name].matrix for name in ("a", "b", "c", "d", "bias"))
    alignment = (a.alignment, b.alignment, c.alignment, d.alignment, bias.alignment)
    return msgspec.structs.replace(
        gemm,
        **{axis: sizes[axis] for axis in "mnk"},
        **{f"ld{name}": x.ld for name, x in zip("abcd", (a, b, c, d), strict=True)},
        **{f"stride_{name}": x.stride for name, x in zip("abcd", (a, b, c, d), strict=True)},
        cublas=msgspec.structs.replace(gemm.cublas or CublasCall(), alignment=alignment),
    )
