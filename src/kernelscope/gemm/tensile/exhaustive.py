"""The space that AMD's generator asks for: each tile that divides a side among some number of CUs."""

from collections.abc import Iterator
from itertools import product

from kernelscope.gemm.tensile.problem import Size
from kernelscope.gemm.tensile.rules import MAX_WAVE_TILE, WAVE_GROUPS, Instruction
from kernelscope.gemm.tensile.target import Mfma

USUAL_MAX_EDGE = 256


def halvings(size: Size, stages: int) -> Iterator[Size]:
    """Give a size, and then halve the larger of its m and n for each further stage."""
    for _ in range(stages):
        yield size
        if size.m == size.n == 1:
            return
        size = size._replace(m=size.m // 2) if size.m >= size.n else size._replace(n=size.n // 2)


def enumerate_space(
    mfma: Mfma, size: Size, cus: int, max_edge: int, stages: int, *, all_stages: bool
) -> tuple[set[Instruction], set[int]]:
    """Give the instructions and the GlobalSplitU values of the first stage that has any, or of all stages."""
    instructions: set[Instruction] = set()
    splits: set[int] = set()
    for m, n, _, _ in halvings(size, stages):
        along_m, along_n = _repeats(m, mfma[0], cus, max_edge), _repeats(n, mfma[1], cus, max_edge)
        for (tile_m, group_m), (tile_n, group_n) in product(along_m, along_n):
            tiles = -(-m // (mfma[0] * tile_m * group_m)) * -(-n // (mfma[1] * tile_n * group_n))
            splits.add(max(1, cus // tiles))
            for shift in range(mfma[3].bit_length()):
                instructions.add(Instruction(*mfma, 1 << shift, tile_m, tile_n, group_m, group_n))
        if instructions and not all_stages:
            break
    return instructions, splits


def _repeats(side: int, edge: int, cus: int, max_edge: int) -> set[tuple[int, int]]:
    counts = {-(-part // edge) for parts in range(1, cus + 1) if 0 < (part := side // parts) <= max_edge}
    pairs = {(count // group, group) for count in counts for group in WAVE_GROUPS}
    return {(tile, group) for tile, group in pairs if 1 <= tile <= MAX_WAVE_TILE}
