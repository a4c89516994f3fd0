"""Our streaming kernels for products with few columns: kernels/few_rows.cu."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple, cast

from kernelscope.core.gemm import Gemm
from kernelscope.gemm.cuda.candidates import Candidate
from kernelscope.gemm.cuda.layout import ceil_div, matrices, round_up
from kernelscope.gemm.cuda.plan import OPERANDS, KernelStep, Plan
from kernelscope.gemm.cuda.sources.context import Context
from kernelscope.gemm.cuda.wire import TYPE_CODES

_MOST_COLUMNS = 32
_MOST_COLUMNS_WITHOUT_MMA = 4
_MOST_CONFIGS = 24
# How much of A to fetch into the L2 while the kernel before is still running.
_PREFETCH_MIB = (4, 0, 2, 8, 16)


class Config(NamedTuple):
    """The kernel's constants of these names."""

    mma: bool
    rows: int
    k_warps: int
    groups: int
    unroll: int


class FewRows:
    """Serves a transposed, aligned A times at most 32 aligned columns."""

    name = "few-rows"

    def __init__(self, gemm: Gemm, context: Context) -> None:
        self._gemm, self._context = gemm, context
        self._overlaps = context.compiler.capability >= 90
        self._builds = {
            c: context.compiler.submit("few_rows.cu", self._constants(c)) for c in self._configs()
        }

    def essential(self) -> Iterator[Candidate]:
        built = (config for config, build in self._builds.items() if self._context.built(build))
        return (self._candidate(config, mib) for config in built for mib in _PREFETCH_MIB[:2])

    def further(self) -> Iterator[Candidate]:
        return iter(())

    def near(self, candidate: Candidate) -> Iterator[Candidate]:
        return (self._candidate(cast(Config, candidate.recipe), mib) for mib in _PREFETCH_MIB)

    def _configs(self) -> list[Config]:
        gemm = self._gemm
        if not self._context.suits_own_kernels(gemm) or gemm.n > _MOST_COLUMNS:
            return []
        a, b = (matrices(gemm)[name] for name in ("a", "b"))
        b_aligned = b.aligned or (gemm.n == 1 and b.alignment == 16 and not b.stride * b.unit % 16)
        if a.step("k") != 1 or b.step("k") != 1 or not a.aligned or not b_aligned or gemm.k * a.unit % 16:
            return []
        pieces = gemm.k * a.unit // 16
        shapes = []
        if gemm.n <= _MOST_COLUMNS_WITHOUT_MMA:
            shapes += [(False, rows, unroll) for rows, unroll in ((1, 4), (1, 8), (2, 2), (2, 4), (4, 2))]
        if gemm.n > 1 and a.unit == 2:
            shapes += [
                (True, rows, unroll)
                for rows, unroll in ((16, 2), (16, 4), (32, 2), (32, 4), (48, 2), (64, 2))
            ]
        configs = {
            Config(mma, rows, k_warps, max(warps // k_warps, 1), unroll)
            for (mma, rows, unroll), k_warps, warps in product(shapes, (1, 2, 4, 8, 16), (4, 8))
            if k_warps == 1 or k_warps * unroll * (4 if mma else 32) <= pieces
            if max(warps, k_warps) * gemm.n * rows * 4 <= 48 << 10
        }
        return sorted(configs, key=lambda config: (self._misfit(config), config))[:_MOST_CONFIGS]

    def _misfit(self, config: Config) -> float:
        """Memory runs at full speed with some 64 KiB of loads under way on each SM."""
        warps = (
            ceil_div(self._gemm.m, config.rows) * config.k_warps * self._gemm.batch / self._context.sm_count
        )
        under_way = min(warps, 32) * config.unroll * config.rows * (64 if config.mma else 512) / (64 << 10)
        blocks = warps / (config.groups * config.k_warps)
        return max(under_way, 1 / under_way) * max(1 / blocks, 1) ** 2

    def _constants(self, config: Config) -> dict[str, int]:
        gemm = self._gemm
        sizes = ("m", "n", "k", "lda", "ldc", "ldd", "stride_a", "stride_b", "stride_c", "stride_d")
        return {
            **{name.upper(): value for name, value in config._asdict().items()},
            **{name.upper(): getattr(gemm, name) for name in sizes},
            "LDB": matrices(gemm)["b"].step("n"),
            "TYPE": TYPE_CODES[gemm.a_type],
            "C_TYPE": TYPE_CODES[gemm.c_type],
            "D_TYPE": TYPE_CODES[gemm.d_type],
            "BIAS_TYPE": TYPE_CODES[gemm.bias_type] if gemm.bias_type else -1,
            "HAS_BETA": not gemm.beta_zero,
            "ELASTIC": self._context.elastic,
        }

    def _candidate(self, config: Config, prefetch_mib: int) -> Candidate:
        gemm = self._gemm
        row_bytes = gemm.k * matrices(gemm)["a"].unit
        prefetch = (
            min(round_up((prefetch_mib << 20) // (gemm.m * gemm.batch), 128), row_bytes) * self._overlaps
        )
        step = KernelStep(
            code=self._builds[config].result().code,
            name="few_rows",
            grid=(ceil_div(gemm.m, config.groups * config.rows), gemm.batch, 1),
            threads=32 * config.groups * config.k_warps,
            overlaps=self._overlaps,
            arguments=(*OPERANDS, ("alpha", 0), ("beta", 0), ("literal", prefetch), ("n", 0)),
        )
        name = (
            f"few-rows {'MMA' if config.mma else 'FMA'} kernel, {config.groups}x{config.rows} rows, "
            f"{config.k_warps} warps along k, unroll {config.unroll}, prefetch {prefetch}"
        )
        return Candidate(self.name, name, Plan((step,)), config)
