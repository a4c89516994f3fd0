"""Rewrites of a misaligned problem into aligned ones, which the library's fast kernels can take."""

from collections.abc import Iterator
from functools import cache
from itertools import islice, product
from typing import cast

from kernelscope.core.gemm import Gemm
from kernelscope.gemm.cuda.candidates import Candidate, Source
from kernelscope.gemm.cuda.layout import matrices
from kernelscope.gemm.cuda.plan import LibraryStep, Plan, PlanStep
from kernelscope.gemm.cuda.sources.context import Context
from kernelscope.gemm.cuda.sources.library import Library, describe
from kernelscope.gemm.cuda.sources.pieces import Copy, Cut, Piece, cut_into_pieces
from kernelscope.gemm.cuda.variants import Accepted, Variant

_WORKSPACE_BYTES = 32 << 20
_MAX_PIECES, _MAX_NEIGHBOURS = 64, 40
# Pieces as large as the scratch allows, and pieces small enough for their copies to stay in the L2.
_PIECE_BYTES = (1 << 40, 128 << 20, 32 << 20, 16 << 20)


class Rewrites(Source):
    """Copies what is misaligned to scratch, piece by piece. It never cuts along k, which would round twice."""

    name = "rewrite"

    def __init__(self, gemm: Gemm, context: Context) -> None:
        self._gemm, self._context = gemm, context
        stored = matrices(gemm).values()
        misaligned = any(not x.aligned or x.rows * x.itemsize % 16 for x in stored)
        suits = misaligned and all(x.itemsize > 1 for x in stored) and gemm.c_type == gemm.d_type
        # If the library refused a later piece at some n, the call could not be redone with C overwritten.
        suits = suits and gemm.batch < 1 << 16 and (gemm.beta_zero or not context.dynamic_n)
        self._repack = context.compiler.submit("repack.cu", {}) if suits else None
        self._library = cache(lambda part: Library(part, context))
        self._pieces: dict[Cut, list[Piece]] = {}

    def essential(self) -> Iterator[Candidate]:
        if not self._repack or not self._context.built(self._repack):
            return
        axes = "m" if self._context.dynamic_n else "mn"
        for mode, axis, limit in product(("repack", "pad", "split"), axes, _PIECE_BYTES):
            room = min(
                limit, self._context.scratch_limit - min(_WORKSPACE_BYTES, self._context.scratch_limit // 8)
            )
            cut, pieces = cut_into_pieces(self._gemm, mode, axis, room)
            if 0 < len(pieces) <= _MAX_PIECES and pieces not in self._pieces.values():
                self._pieces[cut] = pieces
                yield from self._candidates(cut, iter(self._library(pieces[0].gemm).suggestions[:2]))

    def near(self, candidate: Candidate) -> Iterator[Candidate]:
        cut, variant = cast(tuple[Cut, Variant], candidate.config)
        library = self._library(self._pieces[cut][0].gemm)
        yield from self._candidates(cut, iter(library.suggestions))
        yield from self._candidates(cut, islice(library.neighbours(variant), _MAX_NEIGHBOURS))

    def _candidates(self, cut: Cut, choices: Iterator[Accepted]) -> Iterator[Candidate]:
        for chosen in choices:
            plan = self._plan(self._pieces[cut], chosen)
            if plan and plan.scratch_bytes <= self._context.scratch_limit:
                yield Candidate(
                    self.name, f"{cut}; cuBLASLt {describe(chosen.variant)}", plan, (cut, chosen.variant)
                )

    def _plan(self, pieces: list[Piece], chosen: Accepted) -> Plan | None:
        steps: list[PlanStep] = []
        scratch = 0
        for piece in pieces:
            algos = [chosen] if piece.gemm == pieces[0].gemm else self._library(piece.gemm).suggestions
            if not algos:
                return None
            gemm_step = LibraryStep(
                gemm=piece.gemm,
                algo=algos[0].algo.hex(),
                workspace_bytes=algos[0].workspace_bytes,
                arguments=(*piece.arguments, ("scratch", piece.scratch_bytes)),
            )
            steps += [*map(self._copy_step, piece.before), gemm_step, *map(self._copy_step, piece.after)]
            scratch = max(scratch, piece.scratch_bytes + algos[0].workspace_bytes)
        return Plan(tuple(steps), scratch)

    def _copy_step(self, copy: Copy) -> PlanStep:
        assert self._repack is not None
        pdl = self._context.compiler.capability >= 90
        return copy.step(self._repack.result().code, pdl=pdl, dynamic_n=self._context.dynamic_n)
