"""Compiles the most promising tilings, and makes launches of them."""

from collections.abc import Iterator
from concurrent.futures import Future
from itertools import product
from operator import attrgetter, ne
from typing import NamedTuple, cast

from kernelscope.core.gemm import Gemm
from kernelscope.gemm.cuda.candidates import Candidate, first_of_each
from kernelscope.gemm.cuda.compiler import Compiled
from kernelscope.gemm.cuda.layout import ceil_div, matrices
from kernelscope.gemm.cuda.plan import OPERANDS, KernelStep, Plan, literals
from kernelscope.gemm.cuda.sources.context import Context
from kernelscope.gemm.cuda.sources.wgmma.config import Config
from kernelscope.gemm.cuda.sources.wgmma.tensor_maps import accesses, tensor_maps
from kernelscope.gemm.cuda.sources.wgmma.tiling import Tiling, tilings
from kernelscope.gemm.cuda.wire import TYPE_CODES

_FIRST_TILINGS = 48
_MOST_OF_A_KIND = 3
_NEAR_TILINGS = 8
# How much of A to fetch into the L2 while the kernel before is still running.
_PREFETCH_MIB = (4, 0, 2, 8)
# How many steps before the last load the next kernel may start.
_LEADS = (4, 0, 12, 1 << 20)


class Launch(NamedTuple):
    """A tiling, and the kernel's arguments of these names."""

    tiling: Tiling
    band: int
    lead: int
    prefetch: int


class Wgmma:
    """Serves 16-bit types in all transposes, where A is aligned and B is, or can be skewed."""

    name = "wgmma"

    def __init__(self, gemm: Gemm, context: Context, first: int = _FIRST_TILINGS) -> None:
        self._gemm, self._context = gemm, context
        self._builds: dict[Config, Future[Compiled]] = {}
        self.tilings = self._tilings()
        self._first = self._configs()[:first]
        for tiling in self._first:
            self._build(tiling)

    def essential(self) -> Iterator[Candidate]:
        return self._first_candidates(self._first)

    def further(self) -> Iterator[Candidate]:
        return iter(())

    def near(self, candidate: Candidate) -> Iterator[Candidate]:
        launch = cast(Launch, candidate.recipe)
        others = [
            tiling
            for tiling in self.tilings
            if sum(map(ne, tiling.config, launch.tiling.config)) == 1 and tiling not in self._first
        ][:_NEAR_TILINGS]
        for tiling in others:
            self._build(tiling)
        for lead, mib in product(_LEADS, _PREFETCH_MIB):
            yield self.candidate(launch._replace(lead=lead, prefetch=self._prefetch(launch.tiling, mib)))
        if launch.tiling.config.parts:
            for band in (launch.tiling.down, 1, 2, 4, 8, 16):
                yield self.candidate(launch._replace(band=min(band, launch.tiling.down)))
        yield from self._first_candidates(others)

    def _first_candidates(self, chosen: list[Tiling]) -> Iterator[Candidate]:
        built = (tiling for tiling in chosen if self._context.built(self._build(tiling)))
        return (self.candidate(self._first_launch(tiling)) for tiling in built)

    def candidate(self, launch: Launch) -> Candidate:
        """Make a launch's candidate, waiting for its cubin."""
        gemm, config, elastic = self._gemm, launch.tiling.config, self._context.elastic
        boxes = (
            (config.tile_m if gemm.trans_a == "T" else 64) // config.across_n,
            (64 if gemm.trans_b == "T" else config.tile_n) // config.across_m,
            config.box_n,
        )
        step = KernelStep(
            code=self._build(launch.tiling).result().code,
            name="wgmma",
            grid=launch.tiling.grid,
            threads=128 * config.groups + config.producers,
            shared_bytes=config.shared_bytes,
            overlaps=True,
            maps=tensor_maps(gemm, config.access, boxes, elastic=elastic),
            arguments=(
                ("literal", gemm.m),
                ("n", 0),
                *literals(gemm.k, gemm.batch, *launch[1:], gemm.lda, gemm.ldb),
                ("alpha", 0),
                *OPERANDS,
                ("beta", 0),
                *literals(gemm.ldc, gemm.ldd, gemm.stride_c, gemm.stride_d),
            ),
        )
        name = f"wgmma kernel {config}, band {launch.band}, lead {launch.lead}, prefetch {launch.prefetch}"
        return Candidate(self.name, name, Plan((step,)), launch)

    def _tilings(self) -> list[Tiling]:
        gemm, context = self._gemm, self._context
        suits = (
            context.suits_own_kernels(gemm)
            and context.compiler.capability == 90
            and gemm.a_type == gemm.c_type == gemm.d_type != "f32"
            and max(gemm.m, gemm.n, gemm.k) < 1 << 30
            and not (context.elastic and gemm.trans_b == "T")
        )
        return tilings(gemm, accesses(gemm, elastic=context.elastic) if suits else [], context.sm_count)

    def _configs(self) -> list[Tiling]:
        """Take the best by the estimate, but few of one tile: it knows least about their differences."""
        kind = attrgetter("config.tile_m", "config.tile_n", "config.split", "config.teams")
        return list(first_of_each(_MOST_OF_A_KIND, self.tilings, kind))

    def _first_launch(self, tiling: Tiling) -> Launch:
        c = tiling.config
        # A square of tiles reads least.
        square = round((tiling.wave * c.kept_n * c.across_n / c.tile_m / c.across_m) ** 0.5)
        band = min(max(square, 1), tiling.down) if c.parts else 1
        return Launch(tiling, band, _LEADS[0], self._prefetch(tiling, _PREFETCH_MIB[0]))

    def _prefetch(self, tiling: Tiling, mib: int) -> int:
        """Count the steps along k that make up so much of A."""
        gemm, c = self._gemm, tiling.config
        rows = min(gemm.m * c.split, tiling.grid[0] * c.tile_m)
        steps = min((mib << 20) // (rows * 128), ceil_div(tiling.steps, c.split))
        return steps if gemm.trans_a == "T" and gemm.batch == 1 else 0

    def _build(self, tiling: Tiling) -> Future[Compiled]:
        if tiling.config not in self._builds:
            self._builds[tiling.config] = self._context.compiler.submit(
                "wgmma.cu", self._constants(tiling.config), specific=True
            )
        return self._builds[tiling.config]

    def _constants(self, config: Config) -> dict[str, int | str]:
        gemm, access, stored = self._gemm, config.access, matrices(self._gemm)
        # Inline assembly has no loops, so the operands of an instruction of this width are spelled out.
        sums = range(config.tile_n // 2)
        product = (
            f"wgmma.mma_async.sync.aligned.m64n{config.tile_n}k16.f32.{gemm.a_type}.{gemm.a_type} "
            f"{{{','.join(f'%{i}' for i in sums)}}}, %{len(sums)}, %{len(sums) + 1}, adds, 1, 1, "
            f"{gemm.trans_a == 'N':d}, {gemm.trans_b == 'T':d};"
        )
        return {
            **{
                name.upper(): getattr(config, name)
                for name in (*Config._fields[:-1], "stages", "producers", "part_n", "box_n")
            },
            "TYPE": TYPE_CODES[gemm.a_type],
            "BIAS_TYPE": TYPE_CODES[gemm.bias_type] if gemm.bias_type else -1,
            "HAS_BETA": not gemm.beta_zero,
            "A_ALONG_K": gemm.trans_a == "T",
            "B_ALONG_K": gemm.trans_b == "N",
            "BATCHED": gemm.batch > 1,
            "A_BATCHED": stored["a"].batch > 1,
            "B_BATCHED": stored["b"].batch > 1,
            "D_MAPPED": access.maps_d,
            "SKEWED": access.skew.value,
            "GRAIN": access.grain,
            "CLASSES": access.classes,
            "SKEW": access.excess,
            "PRODUCT": f'"{product}"',
            "ADDS_OPERAND": f'"%{len(sums) + 2}"',
            "SUM_OPERANDS": ",".join(f'"+f"(sum[{i}])' for i in sums),
        }
