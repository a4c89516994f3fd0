"""cuBLASLt's own variants, of which it suggests eight and has tens of thousands."""

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import chain, product
from typing import cast

from kernelscope.core.gemm import TYPE_BITS, Gemm
from kernelscope.gemm.cuda.candidates import Candidate
from kernelscope.gemm.cuda.layout import ceil_div
from kernelscope.gemm.cuda.plan import OPERANDS, LibraryStep, Plan
from kernelscope.gemm.cuda.sources.context import Context
from kernelscope.gemm.cuda.sources.cublaslt_ids import CLUSTERS, TILES
from kernelscope.gemm.cuda.variants import EXACT_REDUCTION, Accepted, Family, Variant

_SPLITS = (1, 2, 3, 4, 5, 6, 8, 12, 16, 24, 32)
_CLUSTER_IDS = {size: number for number, size in CLUSTERS.items()}
_FIRST_CLUSTERS = tuple(_CLUSTER_IDS[size] for size in ((2, 1), (1, 2), (1, 1)))
_MOST_CUSTOM = 160
_NEAR_TILES = 12
_MOST_REFUSED_TILES = 24


def library_plan(gemm: Gemm, accepted: Accepted) -> Plan:
    """Make the plan of one cuBLASLt call on the caller's own operands."""
    step = LibraryStep(
        gemm=gemm,
        algo=accepted.algo.hex(),
        workspace_bytes=accepted.workspace_bytes,
        arguments=(*OPERANDS, ("scratch", 0)),
    )
    return Plan((step,), accepted.workspace_bytes)


def describe(variant: Variant) -> str:
    """Name a variant by what differs from the defaults."""
    sizes = {"tile": TILES.get(variant.tile), "cluster": CLUSTERS.get(variant.cluster)}
    words = [f"algo {variant.algo}"]
    for field, value, default in zip(Variant._fields, variant, Variant(0), strict=True):
        if value != default and field != "algo" and (field, value) != ("reduction", EXACT_REDUCTION):
            size = sizes.get(field)
            words.append(f"{field} {size[0]}x{size[1]}" if size else f"{field} {value}")
    return ", ".join(words)


def estimate_cycles(gemm: Gemm, tile: tuple[int, int], split: int, sm_count: int) -> float:
    """Guess a tile's time from whole waves of blocks, each bound by its arithmetic or its loads.

    Only the order matters: it decides what is tried first.
    """
    rows, columns = tile
    unit = TYPE_BITS[gemm.a_type] / 8
    products_a_cycle = 128 if gemm.a_type == gemm.compute_type == "f32" else 4096 / unit
    blocks = ceil_div(gemm.m, rows) * ceil_div(gemm.n, columns) * gemm.batch * split
    a_step = math.hypot(rows * columns / products_a_cycle, (rows + columns) * unit / 96)
    waves = ceil_div(blocks, sm_count) * (gemm.k / split * a_step + rows * columns / 24 + 300)
    memory = gemm.bytes_moved / (24 * min(blocks, 0.55 * sm_count))
    reduction = (split > 1) * (3000 + gemm.m * gemm.n * gemm.batch * split / 300)
    return float((waves**3 + memory**3) ** (1 / 3) + reduction)


class Library:
    """The suggestions and hints, then tiles in the order of an estimate, then one change at a time to the fastest."""

    name = "cublaslt"

    def __init__(self, gemm: Gemm, context: Context) -> None:
        self._gemm, self._context = gemm, context
        self._variants = context.variants(gemm)
        self._clusters = _FIRST_CLUSTERS if context.compiler.capability >= 90 else ()
        self._seen: set[Variant] = set()

    @cached_property
    def suggestions(self) -> list[Accepted]:
        """The library's own choices that keep the precision."""
        return self._variants.suggestions(self._context.scratch_limit)

    def essential(self) -> Iterator[Candidate]:
        hinted = self._accepted(map(self._variants.adopt, self._context.hints))
        return map(self._candidate, chain(self.suggestions, hinted))

    def further(self) -> Iterator[Candidate]:
        # The families that the library suggests are those written for this GPU and alignment.
        suggested = {accepted.variant.algo for accepted in self.suggestions}
        starts = [
            (self._estimate(tile, split) * (1 if family.algo in suggested else 1.5), family, tile, split)
            for family in self._variants.families.values()
            for tile in family.tiles
            for split in self._splits(family)
        ]
        # An algorithm may refuse the Gemm for reasons that it does not state, and asking takes time.
        patience = {algo: _MOST_REFUSED_TILES for algo in self._variants.families if algo not in suggested}
        for _, family, tile, split in sorted(starts, key=lambda start: start[0]):
            if family.algo in patience:
                if not patience[family.algo]:
                    continue
                patience[family.algo] -= 1
            for cluster in (*self._clusters, 0):
                options = product(reversed(family.stages), range(min(family.most_custom, 7) + 1))
                variants = (
                    _with_split(
                        Variant(family.algo, tile, custom=custom, stages=stages, cluster=cluster), split
                    )
                    for stages, custom in options
                )
                if accepted := next(self._accepted(variants), None):
                    patience.pop(family.algo, None)
                    yield self._candidate(accepted)

    def near(self, candidate: Candidate) -> Iterator[Candidate]:
        return map(self._candidate, self.neighbours(cast(Variant, candidate.recipe)))

    def neighbours(self, variant: Variant) -> Iterator[Accepted]:
        """Give the accepted variants, not given before, that differ from this one in one respect."""
        family = self._variants.families.get(variant.algo)
        return self._accepted(self._changes(variant, family) if family else iter(()))

    def _changes(self, variant: Variant, family: Family) -> Iterator[Variant]:
        yield from (
            variant._replace(custom=custom) for custom in range(min(family.most_custom, _MOST_CUSTOM) + 1)
        )
        if self._clusters:
            by_size = sorted(CLUSTERS, key=lambda cluster: math.prod(CLUSTERS[cluster]))
            yield from (
                variant._replace(cluster=cluster) for cluster in by_size if self._fits(cluster, variant.tile)
            )
        if family.can_swizzle:
            yield variant._replace(swizzle=1 - variant.swizzle)
        yield from (variant._replace(stages=stages) for stages in family.stages)
        splits = sorted(self._splits(family), key=lambda split: abs(split - variant.split))
        yield from (_with_split(variant, split) for split in splits[:4])
        tiles = sorted(family.tiles, key=lambda tile: self._estimate(tile, max(variant.split, 1)))
        yield from (variant._replace(tile=tile) for tile in tiles[:_NEAR_TILES])

    def _fits(self, cluster: int, tile: int) -> bool:
        """A cluster larger than the grid of tiles only adds idle blocks."""
        (across, down), (rows, columns) = CLUSTERS[cluster], TILES.get(tile, (1, 1))
        return (
            across <= ceil_div(self._gemm.m, rows)
            and down <= ceil_div(self._gemm.n, columns)
            and across * down <= 8
        )

    def _splits(self, family: Family) -> list[int]:
        return [
            split for split in _SPLITS if split == 1 or (family.can_split and self._gemm.k >= 128 * split)
        ]

    def _estimate(self, tile: int, split: int) -> float:
        # Algorithms without tiles are the matrix-vector ones.
        size = TILES.get(tile) or (max(self._gemm.m // self._context.sm_count, 1), 1)
        return estimate_cycles(self._gemm, size, split, self._context.sm_count)

    def _accepted(self, variants: Iterator[Variant]) -> Iterator[Accepted]:
        for variant in variants:
            if variant not in self._seen:
                self._seen.add(variant)
                accepted = self._variants.check(variant)
                if accepted and accepted.workspace_bytes <= self._context.scratch_limit:
                    yield accepted

    def _candidate(self, accepted: Accepted) -> Candidate:
        name = f"cuBLASLt {describe(accepted.variant)}"
        suggested = any(accepted.variant == one.variant for one in self.suggestions)
        return Candidate(self.name, name, library_plan(self._gemm, accepted), accepted.variant, suggested)


def _with_split(variant: Variant, split: int) -> Variant:
    return variant._replace(split=split, reduction=EXACT_REDUCTION if split > 1 else 0)
