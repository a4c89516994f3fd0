"""Rewrites of a misaligned problem into aligned ones, which the library's fast kernels can take."""

from collections.abc import Iterator
from functools import cache
from itertools import islice, product
from typing import cast

from kernelscope.core.gemm import Gemm
from kernelscope.gemm.cuda.candidates import Candidate
from kernelscope.gemm.cuda.layout import matrices
from kernelscope.gemm.cuda.plan import LibraryStep, Plan, Step
from kernelscope.gemm.cuda.sources.context import Context
from kernelscope.gemm.cuda.sources.library import Library, describe
from kernelscope.gemm.cuda.sources.pieces import Copy, Cut, Piece, cut_into_pieces
from kernelscope.gemm.cuda.variants import Accepted, Variant

_WORKSPACE_BYTES = 32 << 20
_MOST_PIECES = 64
# Pieces as large as the scratch allows, and pieces small enough for their copies to stay in the L2.
_PIECE_BYTES = (1 << 40, 128 << 20, 32 << 20, 16 << 20)


class Rewrites:
    """Copies what is misaligned to scratch, piece by piece. Sums along k are never split: that would round twice."""

    name = "rewrite"

    def __init__(self, gemm: Gemm, context: Context) -> None:
        self._gemm, self._context = gemm, context
        stored = matrices(gemm).values()
        ragged = any(not x.aligned or x.rows * x.unit % 16 for x in stored)
        suits = (
            ragged and all(x.unit > 1 for x in stored) and gemm.batch < 1 << 16 and gemm.c_type == gemm.d_type
        )
        # If the library refused a later piece at some n, the call could not be redone with C overwritten.
        suits = suits and (gemm.beta_zero or not context.elastic)
        self._repack = context.compiler.submit("repack.cu", {}) if suits else None
        self._library = cache(lambda part: Library(part, context))
        self._pieces: dict[Cut, list[Piece]] = {}

    def essential(self) -> Iterator[Candidate]:
        if not self._repack or not self._context.built(self._repack):
            return
        axes = "m" if self._context.elastic else "mn"
        for mode, axis, limit in product(("repack", "pad", "split"), axes, _PIECE_BYTES):
            room = min(
                limit, self._context.scratch_limit - min(_WORKSPACE_BYTES, self._context.scratch_limit // 8)
            )
            cut, pieces = cut_into_pieces(self._gemm, mode, axis, room)
            if 0 < len(pieces) <= _MOST_PIECES and pieces not in self._pieces.values():
                self._pieces[cut] = pieces
                yield from self._candidates(cut, iter(self._library(pieces[0].gemm).suggestions[:2]))

    def further(self) -> Iterator[Candidate]:
        return iter(())

    def near(self, candidate: Candidate) -> Iterator[Candidate]:
        cut, variant = cast(tuple[Cut, Variant], candidate.recipe)
        library = self._library(self._pieces[cut][0].gemm)
        yield from self._candidates(cut, iter(library.suggestions))
        yield from self._candidates(cut, islice(library.neighbours(variant), 40))

    def _candidates(self, cut: Cut, choices: Iterator[Accepted]) -> Iterator[Candidate]:
        for chosen in choices:
            plan = self._plan(self._pieces[cut], chosen)
            if plan and plan.scratch_bytes <= self._context.scratch_limit:
                yield Candidate(
                    self.name, f"{cut}; cuBLASLt {describe(chosen.variant)}", plan, (cut, chosen.variant)
                )

    def _plan(self, pieces: list[Piece], chosen: Accepted) -> Plan | None:
        steps: list[Step] = []
        scratch = 0
        for piece in pieces:
            algos = [chosen] if piece.gemm == pieces[0].gemm else self._library(piece.gemm).suggestions
            if not algos:
                return None
            product_step = LibraryStep(
                gemm=piece.gemm,
                algo=algos[0].algo.hex(),
                workspace_bytes=algos[0].workspace_bytes,
                arguments=(*piece.arguments, ("scratch", piece.scratch_bytes)),
            )
            steps += [*map(self._copy_step, piece.before), product_step, *map(self._copy_step, piece.after)]
            scratch = max(scratch, piece.scratch_bytes + algos[0].workspace_bytes)
        return Plan(tuple(steps), scratch)

    def _copy_step(self, copy: Copy) -> Step:
        assert self._repack is not None
        overlaps = self._context.compiler.capability >= 90
        return copy.step(self._repack.result().code, overlaps=overlaps, elastic=self._context.elastic)
