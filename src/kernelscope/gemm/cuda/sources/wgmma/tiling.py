"""The ways to lay the kernel over a Gemm, and a guess at the time of each."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product

from kernelscope.core.gemm import Gemm
from kernelscope.gemm.cuda.layout import ceil_div, round_up
from kernelscope.gemm.cuda.sources.wgmma.config import Config
from kernelscope.gemm.cuda.sources.wgmma.tensor_maps import Access, Skew

# Warpgroups, the slabs of 64 rows that each multiplies, and teams.
_HEIGHTS = ((1, 1, 1), (2, 1, 1), (1, 2, 1), (3, 1, 1), (2, 2, 1), (2, 1, 2), (2, 2, 2))
_PLANES = ((1, 1), (2, 1), (1, 2), (2, 2), (4, 1), (1, 4))
_SPLITS = (1, 2, 3, 4, 5, 6, 8)
# A cluster lies within one group of SMs, and the groups' sizes leave some over.
_SHARE_IN_LARGE_CLUSTERS = 0.91


@dataclass(frozen=True)
class Tiling:
    """A Config on a Gemm. `down` and `across` count clusters, as the kernel's `Walk` does."""

    gemm: Gemm
    config: Config
    sm_count: int

    @cached_property
    def down(self) -> int:
        c = self.config
        return ceil_div(self.gemm.m + (c.access.grain - 1) * (c.access.skew is Skew.D), c.tile_m * c.across_m)

    @cached_property
    def across(self) -> int:
        classes = self.config.access.classes_along_n
        return ceil_div(self.gemm.n, classes * self.config.kept_n * self.config.across_n) * classes

    @property
    def count(self) -> int:
        return self.down * self.across * self.gemm.batch

    @property
    def steps(self) -> int:
        """Steps of 64 along k, in one class."""
        access = self.config.access
        k = self.gemm.k + (access.grain - 1) * (access.skew is Skew.B)
        return ceil_div(k, 64 * access.classes // access.classes_along_n)

    @property
    def wave(self) -> int:
        """The clusters that give each SM one block."""
        size = self.config.cluster
        return max(int(self.sm_count * (_SHARE_IN_LARGE_CLUSTERS if size > 2 else 1)) // size, 1)

    @property
    def grid(self) -> tuple[int, int, int]:
        c = self.config
        if c.parts:
            return self.wave * c.residents * c.cluster, 1, 1
        return self.down * c.cluster, self.across, self.gemm.batch

    @property
    def works(self) -> bool:
        """Whether the kernel can run like this, and no other Config does the same more simply."""
        c, gemm = self.config, self.gemm
        return (
            (self.count > self.wave * c.residents) == bool(c.parts)
            and c.fits
            and c.kept_n * 2 > c.tile_n
            and self.steps >= c.split
            and gemm.m > c.tile_m * (c.across_m - 1)
            and gemm.n > c.kept_n * c.access.classes_along_n * (c.across_n - 1)
            and self.count < 1 << 30
        )

    @cached_property
    def cycles(self) -> float:
        """Guess the time from the busiest SM's tiles. Only the order matters: it decides what is compiled."""
        c, gemm, access = self.config, self.gemm, self.config.access
        busy, tiles = min(self.count * c.cluster, self.sm_count), ceil_div(self.count, self.wave)
        area = c.tile_m * c.tile_n
        limits = (
            area / 32,  # the tensor cores
            c.tile_m / 64 * (64 + c.tile_n),  # their reading of shared memory
            (c.tile_m + c.tile_n) * 128 / 64,  # an SM's port
            (c.tile_m / c.across_n + c.tile_n / c.across_m) * 128 * busy / 9000,  # the L2
            1200 / (c.stages - 1) / min(c.residents, tiles),  # the latency of loads
        )
        a_step = sum(limit**6 for limit in limits) ** (1 / 6)
        # Finer grains cut through the memory's sectors, and coarser ones through its pages.
        a_step *= {8: 1 + 0.05 * (access.skew is not Skew.D), 32: 1.01}.get(access.grain, 1)
        turns = access.classes // access.classes_along_n
        tile = turns * ceil_div(self.steps, c.split) * a_step + (turns - 1) * area / 50
        stored = area / 32 * max(c.parts, 1) ** 0.5 + 200 + area / 3 * (not access.maps_d)
        if c.split > 1:
            tile += area * (c.split - 1) / c.split / 8 + 500
        tile = max(tile, stored) + stored / 4 if c.teams * c.residents > 1 else tile + stored
        compute = tiles * tile + area / 16 / c.split
        memory = gemm.bytes_moved / min(40 * busy, 2500)
        # A second place on the SM lets the next kernel set itself up, and sharing loads keeps blocks in step.
        start = 1000 * (c.residents == 1) + 100 * math.log2(c.cluster)
        return float((compute**4 + memory**4) ** (1 / 4) + start)


def tilings(gemm: Gemm, accesses: list[Access], sm_count: int) -> list[Tiling]:
    """List those that work, the most promising first."""
    found = (
        Tiling(gemm, config, sm_count) for access in accesses for config in _configs(gemm, access, sm_count)
    )
    return sorted((tiling for tiling in found if tiling.works), key=lambda tiling: tiling.cycles)


def _configs(gemm: Gemm, access: Access, sm_count: int) -> Iterator[Config]:
    columns = ceil_div(gemm.n, access.classes_along_n)
    for (groups, repeats, teams), (across_m, across_n) in product(_HEIGHTS, _PLANES):
        step, height = 64 if gemm.trans_b == "T" else 8 * across_m, 64 * groups // teams * repeats
        # Of the widths that need the same number of tiles, the narrowest wastes least.
        widths = {
            round_up(ceil_div(columns, ceil_div(columns, width * across_n) * across_n), step)
            for width in range(step, 257, step)
        }
        for width in sorted(widths):
            tiles = gemm.m * gemm.n * gemm.batch / (height * width)
            # With many tiles a block, small ones only add traffic.
            if tiles > 4 * sm_count and height * width < 64 * min(192, columns):
                continue
            endings = [
                (1, parts) for parts in (1, 2, 4) if tiles > sm_count / 4 and width >= 32 * (parts - 1)
            ]
            endings += [(split, 0) for split in _SPLITS if tiles * split <= 2 * sm_count]
            for (split, parts), residents in product(endings, (1, 2)):
                yield Config(
                    groups, repeats, teams, width, across_m, across_n, split, residents, parts, access
                )
