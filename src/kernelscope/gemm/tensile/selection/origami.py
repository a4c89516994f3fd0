"""Ranks solutions as Origami, hipBLASLt's analytical model, does in ROCm 7.2. Times are in cycles."""

from collections.abc import Sequence
from math import ceil, gcd, inf, sqrt
from typing import NamedTuple

from kernelscope.gemm.tensile.selection import chips, stream_k
from kernelscope.gemm.tensile.selection.problem import Machine, Problem
from kernelscope.gemm.tensile.selection.schema import SizeMapping, Solution

_L2_BYTES = 4 << 20
_NON_TEMPORAL = 4
_TIED_WITHIN = 0.01
_USUAL_CYCLES = 32


class _Gpu(NamedTuple):
    """Origami's constants, with the clocks and the LDS that HIP reports. Rates are in its own units."""

    chiplets: int
    l2_rate: float
    mall_rate: float
    memory_rate: float
    # The share of the bandwidth that one compute unit can draw.
    share: float
    core_mhz: int
    memory_mhz: int
    lds_bytes: int
    # By input type and an instruction's m and k, where they are not the usual ones.
    cycles: dict[str, dict[tuple[int, int], int]]


# As the library's debugging output has them. Its own table has more, under types that it never asks for.
_BLOCKED = {(4, 4): 8, (32, 4): 64}
_WIDE_FLOATS = {"Float": {(4, 1): 8, (32, 1): 64, (32, 2): 64}, "Double": {(4, 4): 16}}
_CDNA2 = {
    **_WIDE_FLOATS,
    **dict.fromkeys(("Half", "Int8"), _BLOCKED | {(32, 8): 64}),
    "BFloat16": _BLOCKED | {(16, 16): 16},
}
_CDNA3 = {
    **_CDNA2,
    "Half": _CDNA2["BFloat16"],
    "Int8": _BLOCKED | {(16, 32): 16},
    "Float8": {(16, 32): 16},
}
_CDNA4 = {
    **_WIDE_FLOATS,
    **dict.fromkeys(("Half", "BFloat16"), dict.fromkeys(((1, 64), (16, 16), (16, 32)), 16)),
    "Double": {(4, 4): 16, (16, 4): 64},
    "XFloat32": {(16, 16): 48, (16, 32): 48, (32, 8): 96, (32, 16): 96},
    "Int8": _CDNA3["Int8"],
    "BFloat8": {(16, 32): 16, (32, 64): 64},
}
_GPUS = {
    "gfx90a": _Gpu(1, 5.5, 1.2, 1.2, 0.03, 1700, 1600, 64 << 10, _CDNA2),
    "gfx942": _Gpu(8, 17, 6, 4, 0.015, 2100, 1300, 64 << 10, _CDNA3),
    "gfx950": _Gpu(8, 17, 7, 6, 0.008, 2200, 1900, 160 << 10, _CDNA4),
}
_MALL_FACTOR = 1.21875121875121875122 / 1.5


def ranked(solutions: Sequence[Solution], problem: Problem, machine: Machine) -> list[Solution] | None:
    """Order solutions, the preferred first. None where we lack the model's constants for the GPU."""
    gpu = _GPUS.get(machine.processor)
    if not (gpu and machine.compute_units and all(problem.sizes)):
        return None
    if machine.chip_id in chips.MI355X_IDS:
        gpu = gpu._replace(core_mhz=2400, memory_mhz=2000)
    # Of solutions that the model cannot tell apart, only the first is ever taken.
    firsts = {_features(one.size_mapping): one for one in reversed(solutions)}
    twins = [one for one in solutions if firsts[_features(one.size_mapping)] is not one]
    distinct = (one for one in solutions if firsts[_features(one.size_mapping)] is one)
    timed = [(_Estimate(one.size_mapping, problem, machine, gpu).cycles(), one) for one in distinct]
    timed.sort(key=lambda pair: pair[0])
    tied = sum(cycles <= timed[0][0] * (1 + _TIED_WITHIN) for cycles, _ in timed)
    order = [one for _, one in timed]
    best = sorted(order[:tied], key=lambda one: -_intensity(one.size_mapping))
    alike = sum(_intensity(one.size_mapping) == _intensity(best[0].size_mapping) for one in best)
    best[:alike] = sorted(best[:alike], key=lambda one: one.size_mapping.macro_tile, reverse=True)
    return best + order[tied:] + twins


def _features(mapping: SizeMapping) -> object:
    shape = (*mapping.macro_tile, mapping.depth_u, *mapping.matrix_instruction[:3])
    return (
        shape,
        mapping.occupancy,
        mapping.work_group_mapping,
        mapping.non_temporal_a,
        mapping.non_temporal_b,
    )


def _intensity(mapping: SizeMapping) -> float:
    (m, n, _), k = mapping.macro_tile, mapping.depth_u
    return m * n * k / (m * k + n * k + m * n) if k > 0 else 0


def _steps(size: int, step: int) -> int:
    return -(-size // step)


class _Estimate:
    """One macro tile on one problem."""

    def __init__(self, mapping: SizeMapping, problem: Problem, machine: Machine, gpu: _Gpu) -> None:
        self.mapping, self.problem, self.gemm, self.gpu = mapping, problem, problem.gemm, gpu
        self.processor, self.units = machine.processor, machine.compute_units or 1
        self.tile_m, self.tile_n, self.depth = *mapping.macro_tile[:2], max(mapping.depth_u, 1)
        self.rows, self.columns = _steps(self.gemm.m, self.tile_m), _steps(self.gemm.n, self.tile_n)
        self.tiles = self.rows * self.columns * self.gemm.batch
        self.size_a, self.size_b, self.size_c = (max(int(problem.bytes_of(x)), 1) for x in "abc")
        shape = mapping.matrix_instruction[:3]
        self.instruction = shape if len(shape) == 3 and min(shape) > 0 else [1, 1, 64]
        self.grid = stream_k.grid(self.tiles, _steps(self.gemm.k, self.depth), self.units).workgroups
        self.active, self.splits = min(self.grid, self.units), _steps(self.grid, self.tiles)
        self.drawn = min(gpu.share * self.active, 1)
        self.memory_rate = 1e6 * gpu.memory_rate / gpu.memory_mhz * self.drawn

    def cycles(self) -> float:
        """The time of the whole GEMM, or infinity for a tile that the model rules out."""
        if self._ruled_out():
            return inf
        gemm = self.gemm
        padded = (
            self.rows * self.tile_m * self.columns * self.tile_n * _steps(gemm.k, self.depth) * self.depth
        )
        padding = padded / (gemm.m * gemm.n * gemm.k)
        compute, memory = self._compute(), self._memory()
        overlap = 0.95 ** min(max(self.mapping.occupancy, 1), _steps(self.tiles * self.splits, self.units))
        stored = self._in_lines(self.tile_m) * self.tile_n * self.size_c
        epilogue = (self.active // self.splits * stored / self.memory_rate + compute * padding) * overlap
        if self.splits > 1:
            partials = self.rows * self.columns * self.splits * stored
            epilogue += partials / self.memory_rate + self.tile_m * self.tile_n * self.splits // 64 + 10_000
        epilogue += gemm.k % self.depth / gemm.k * 50_000
        iterations = max(_steps(_steps(gemm.k, self.splits), self.depth) - 1, 1)
        loop = (max(compute, memory) * padding + self._conversion() + 500) * iterations
        wave = loop + 1.5 * memory * overlap * padding + 2 * epilogue + 1
        return float(wave * _steps(max(self.grid, self.tiles), self.units) * self._correction())

    def _ruled_out(self) -> bool:
        gemm, mapping = self.gemm, self.mapping
        small = max(gemm.m, gemm.n) <= 256 and gemm.k < 1024 and gemm.batch != 1
        dot2 = not any(mapping.matrix_instruction[:3])
        if (
            (self.tile_m + self.tile_n) * self.depth * self.size_a > self.gpu.lds_bytes
            or (small and self.rows * self.columns > 1)
            or (dot2 and (gemm.m > 2 or "T" in (gemm.trans_a, gemm.trans_b)))
        ):
            return True
        if gemm.batch != 1:
            return False
        # An operand that is read only once or twice, in whole cache lines, must bypass the cache.
        if gemm.k * self.size_a % 128 == self.depth * self.size_a % 128 == 0:
            bytes_m, bytes_n = gemm.m * self.size_a, gemm.n * self.size_b
            if self.rows <= 2 and gemm.trans_b == "N" and bytes_n // bytes_m > 5:
                return mapping.non_temporal_b != _NON_TEMPORAL
            if self.columns <= 2 and gemm.trans_a == "T" and bytes_m // bytes_n > 5:
                return mapping.non_temporal_a != _NON_TEMPORAL
        return bool(mapping.non_temporal_a or mapping.non_temporal_b)

    def _compute(self) -> int:
        """The matrix instructions of one iteration, on a compute unit's four SIMDs."""
        m, n, k = self.instruction
        kind = "XFloat32" if self.gemm.compute_type == "tf32" else self.problem.type_names(5)[4]
        cycles = self.gpu.cycles.get(kind.removesuffix("_fnuz"), {}).get((m, k), _USUAL_CYCLES)
        return cycles // 4 * _steps(self.tile_m, m) * _steps(self.tile_n, n) * _steps(self.depth, k)

    def _conversion(self) -> float:
        """What gfx950 spends in an iteration on turning f32 into bf16, less what the MFMAs hide of that."""
        emulated = self.gemm.compute_type == "tf32"
        if (
            self.processor != "gfx950"
            or self.size_a != 4
            or not (emulated or self.gemm.compute_type == "f32_bf16")
        ):
            return 0
        m, n, k = self.instruction
        mfmas = self.tile_m / 2 / m * self.tile_n / 2 / n * (self.depth // k) * (3 if emulated else 1)
        reads_a, reads_b = (
            edge * self.depth / 64 / side for edge, side in ((self.tile_m, m), (self.tile_n, n))
        )
        transfers = 2 * reads_a + reads_b
        needed = 6.5 * reads_a if emulated else (reads_a + reads_b) / 2
        return m // 4 * max(needed - max(mfmas - transfers, 0) / 2 - transfers / 4, 0)

    def _memory(self) -> float:
        """The loads of one iteration, at the slowest of L2, the Infinity Cache (MALL) and memory."""
        gpu, layout = self.gpu, self.gemm.trans_a + self.gemm.trans_b
        m = self.tile_m if layout == "TN" else self._in_lines(self.tile_m)
        n = self.tile_n if layout[1] == "N" else self._in_lines(self.tile_n)
        k = self.depth if layout[0] == "N" else self._in_lines(self.depth)
        loads = (m * self.size_a + n * self.size_b) * k * self.active
        mapped = ceil(sqrt(max(self.units // gpu.chiplets, 1)))  # the workgroup mapping
        in_mall = self._block(_steps(self.active, mapped), mapped)
        least = (in_mall[0] * self.tile_m * self.size_a + in_mall[1] * self.tile_n * self.size_b) * self.depth
        past_l2 = (1 - self._l2_hit_rate(mapped)) * loads
        past_mall = (1 - self._hit_rate(*in_mall)) * past_l2
        mall_rate = 1e6 * gpu.mall_rate * _MALL_FACTOR / gpu.memory_mhz * self.drawn
        return max(
            loads / (1e6 * gpu.l2_rate / gpu.core_mhz * self.active / self.units),
            max(past_l2, least * self.gemm.batch) / mall_rate,
            max(past_mall, least * self.gemm.batch) / self.memory_rate + 200,
        )

    def _l2_hit_rate(self, mapped: int) -> float:
        sharing = _steps(_steps(min(self.rows * self.columns, self.units), self.splits), self.gpu.chiplets)
        rows, columns = self._block(_steps(sharing, min(mapped, self.columns)), mapped)
        while rows * columns > 1 and self._bytes_of(rows, columns) > _L2_BYTES:
            rows, columns = (rows - 1, columns) if rows >= columns else (rows, columns - 1)
        fits = self._bytes_of(self.rows, self.columns) <= _L2_BYTES * 1024
        return (
            min(self._hit_rate(rows, columns), self._hit_rate(self.rows, self.columns) if fits else 0.1)
            or 0.5
        )

    def _block(self, rows: int, mapped: int) -> tuple[int, int]:
        """The rows and columns of tiles that run together, where the mapping wraps at the last row."""
        columns = min(mapped, self.columns) + (rows // self.rows * mapped if rows > self.rows else 0)
        return min(rows, self.rows), min(columns, self.columns)

    def _bytes_of(self, rows: int, columns: int) -> int:
        return (rows * self.tile_m + columns * self.tile_n) * self.depth * self.size_a

    def _hit_rate(self, rows: int, columns: int) -> float:
        reads = rows * columns * (self.tile_m + self.tile_n)
        return (reads - rows * self.tile_m - columns * self.tile_n) / reads

    def _in_lines(self, elements: int) -> int:
        """Round up to whole cache lines of A's type."""
        line = 1024 // gcd(int(self.problem.bytes_of("a") * 8), 1024)
        return _steps(elements, line) * line

    def _correction(self) -> float:
        """Origami's own adjustments, for tiles that it would overrate and for gfx950's hand-written xf32 kernels."""
        gemm, tile = self.gemm, (self.tile_m, self.tile_n, self.depth)
        if self.processor != "gfx950" or gemm.compute_type != "tf32":
            return 10 if tile == (64, 32, 32) and gemm.trans_b == "N" and self.size_a == 2 else 1
        m, n, k = gemm.m, gemm.n, gemm.k
        if tile == (256, 256, 32) and (layout := gemm.trans_a + gemm.trans_b) != "TT":
            compute_bound = 1.5 * m * n * k / (m * n + n * k + m * k) >= 1000
            return 0.4 if compute_bound else 0.6 if layout == "NT" else 0.8
        return 0.5 if k >= 16 * max(m, n) and self.depth >= 128 else 1
