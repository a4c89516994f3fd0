"""The figures by which the choices for a shape are scored: a row for each feature, a column for each choice.

Each function gives two sets. The estimate's features come from the shape and the GPU alone. The votes count
nearby winners that made the same choice, and are all 0 far from any known shape.
"""

import math
from collections.abc import Sequence
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernelscope.gemm.tensile.model.winners import Floats, Ints, Neighbours, Shape
from kernelscope.gemm.tensile.rules import Instruction
from kernelscope.gemm.tensile.target import Mfma, architectures

DEPTHS = np.array([4, 8, 16, 32, 64, 128, 256, 512, 1024])
SPLITS = np.array([1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 15, 16, 19, 24, 32, 38, 64])

_WAVE_GROUPS = ((2, 2), (4, 1), (1, 4), (2, 1), (1, 2), (1, 1), (4, 2), (2, 4), (4, 4))
_MAX_WAVE_TILE = 20
_MAX_EDGE = 512
# The cost model of a workgroup, as on gfx942 with 16-bit types.
_SIMD_MACS_PER_CYCLE = 512
_CU_BYTES_PER_CYCLE = 24
_START_CYCLES = 2000
# A neighbour's vote decays by a factor of e over these distances.
_CLOSE_DECAY, _WIDE_DECAY = 0.25, 0.8


class Features(NamedTuple):
    """Both sets, by name."""

    estimate: dict[str, NDArray[Any]]
    votes: dict[str, NDArray[Any]]


class Pool:
    """The instructions to choose from, as columns."""

    def __init__(self, instructions: Sequence[Instruction]) -> None:
        self.instructions = list(instructions)
        self.table = np.array(instructions, np.int64).reshape(-1, 9)
        self.rows, self.columns = np.array([each.macro_tile for each in instructions], np.float32).T
        self.keys = {name: np.unique(keys, return_inverse=True) for name, keys in _keys(self.table).items()}
        edge, _, _, blocks, _, tile_m, tile_n, group_m, group_n = self.table.T
        self.waves = (group_m * group_n).astype(np.float32)
        self.accumulators = self.rows * self.columns / (64 * self.waves)
        fixed = {
            "edge 32": edge == 32,
            "many blocks": blocks > 1,
            "one wave": self.waves == 1,
            "two waves": self.waves == 2,
            "over four waves": self.waves > 4,
            "waves along m": group_m > group_n,
            "waves along n": group_m < group_n,
            "wave tile m not a power of two": tile_m & (tile_m - 1) > 0,
            "wave tile n not a power of two": tile_n & (tile_n - 1) > 0,
            "wave tile m odd": (tile_m % 2 == 1) & (tile_m > 1),
            "wave tile n odd": (tile_n % 2 == 1) & (tile_n > 1),
            "lopsided wave tile": np.abs(np.log(tile_m / tile_n)),
            "tall wave tile": np.log(tile_m / tile_n),
            "edge over 256": np.maximum(self.rows, self.columns) > 256,
            "accumulators over 128": np.log(np.maximum(self.accumulators / 128, 1)),
        }
        self.fixed = {name: values.astype(np.float32) for name, values in fixed.items()}


@cache
def tilings(mfma: Mfma) -> tuple[Instruction, ...]:
    """List the ways to repeat an MFMA whose accumulators fit their register file."""
    wave_tiles = range(1, _MAX_WAVE_TILE + 1)
    found = []
    for shift, tile_m, tile_n in product(range(mfma[3].bit_length()), wave_tiles, wave_tiles):
        accumulators = mfma[0] * mfma[1] * mfma[3] * tile_m * tile_n // 64
        for group_m, group_n in _WAVE_GROUPS if accumulators <= 256 else ():
            instruction = Instruction(*mfma, 1 << shift, tile_m, tile_n, group_m, group_n)
            crowded = group_m * group_n > 4 and accumulators > 32
            if not crowded and max(instruction.macro_tile) <= _MAX_EDGE:
                found.append(instruction)
    return tuple(found)


def _keys(table: Ints) -> dict[str, Ints]:
    """Number each aspect in which two instructions can agree. The MFMA's k follows from the type."""
    edge, _, _, blocks, blocks_m, tile_m, tile_n, group_m, group_n = table.T
    mfma = (edge * 32 + blocks) * 32 + blocks_m
    along_m, along_n = (mfma * 64 + tile_m) * 8 + group_m, (mfma * 64 + tile_n) * 8 + group_n
    rows, columns = edge * tile_m * group_m, edge * tile_n * group_n
    return {
        "instruction": along_m << 32 | along_n,
        "macro tile": rows << 32 | columns,
        "m side": along_m,
        "n side": along_n,
        "rows": rows,
        "columns": columns,
        "wave group": group_m * 8 + group_n,
        "mfma": mfma,
    }


def closeness(near: Neighbours) -> float:
    """The weight of all votes together: about the number of winners within an octave."""
    return float(np.exp(-near.distance / _WIDE_DECAY).sum())


def _tally(choices: Ints, chosen: Ints, weights: Floats) -> Floats:
    """Add up the weights by choice. `choices` is sorted."""
    at = np.minimum(choices.searchsorted(chosen), len(choices) - 1)
    return np.bincount(at, weights * (choices[at] == chosen), len(choices)).astype(np.float32)


def _vote_weights(near: Neighbours) -> dict[str, Floats]:
    # Scaled so that a lone vote counts for much when it is the nearest, and for nothing from far away.
    close, wide = np.exp(-near.distance / _CLOSE_DECAY), np.exp(-near.distance / _WIDE_DECAY)
    return {"close": close * (300 / (close.sum() + 1e-3)), "wide": wide * (300 / (wide.sum() + 0.05))}


def instruction_features(shape: Shape, pool: Pool, near: Neighbours) -> Features:
    """Describe each instruction of a pool."""
    m, n, batch, k = (float(value) for value in shape.size)
    size, rows, columns = shape.problem.element_bytes, pool.rows, pool.columns
    tiles_m, tiles_n = np.ceil(m / rows), np.ceil(n / columns)
    fill = tiles_m * tiles_n * (batch / shape.cus)
    # Idle CUs can share a long k.
    split = np.clip(np.floor(1 / fill), 1, max(1, min(32, k * size // 1024)))
    rounds = np.ceil(fill * split)
    steps = k / split
    math_cycles = rows * columns * steps * (size / 2 / _SIMD_MACS_PER_CYCLE) / np.minimum(pool.waves, 4)
    load_cycles = (rows + columns) * steps * (size / _CU_BYTES_PER_CYCLE)
    store_cycles = rows * columns * (np.where(split > 1, 8, 2) / _CU_BYTES_PER_CYCLE).astype(np.float32)
    overlapped = np.log(rounds * (np.maximum(math_cycles, load_cycles) + store_cycles) + _START_CYCLES)
    serial = np.log(rounds * (math_cycles + load_cycles + store_cycles + _START_CYCLES))
    slower = overlapped - overlapped.min()
    area = np.log(rows * columns / 4096)
    depth = math.log(min(k * size, 16384) / 2048)
    estimate = {
        "time, overlapped": slower,
        "time, near the best": np.minimum(slower, 0.15),
        "time, serial": serial - serial.min(),
        "padding of m": np.log(tiles_m * rows / m),
        "padding of n": np.log(tiles_n * columns / n),
        "m divides": tiles_m * rows == m,
        "n divides": tiles_n * columns == n,
        "whole of m": tiles_m == 1,
        "whole of n": tiles_n == 1,
        "idle CUs": np.log(np.minimum(fill, 1)),
        "last round's idle CUs": np.log(np.maximum(fill, 1) / np.ceil(fill)),
        "one round": fill <= 1,
        "rounds": np.log(np.ceil(fill)),
        "area": area,
        "area squared": area * area,
        "area by k": area * depth,
        "area by element size": area * math.log(size / 2),
        "lopsided": np.abs(np.log(rows / columns)),
        "edge 32 by element size": pool.fixed["edge 32"] * math.log(size / 2),
        **pool.fixed,
    }
    theirs, weights = _keys(near.instruction), _vote_weights(near)
    votes = {
        f"{aspect}, {reach}": np.log1p(_tally(keys, theirs[aspect], weights[reach]))[inverse]
        for aspect, (keys, inverse) in pool.keys.items()
        for reach in weights
    }
    return Features(estimate, votes)


def depth_features(shape: Shape, tiles: Floats, near: Neighbours) -> Features:
    """Describe each of DEPTHS (the last axis) for each macro tile."""
    k, depth_bytes = float(shape.size.k), DEPTHS * shape.problem.element_bytes
    lds = tiles.sum(axis=1)[:, None] * depth_bytes / architectures()[shape.arch].lds_bytes
    estimate = {
        "LDS": np.log(lds),
        "LDS squared": np.log(lds) ** 2,
        "over half the LDS": lds > 0.5,
        "padding of k": np.log(np.ceil(k / DEPTHS) * DEPTHS / k),
        "few iterations": np.log(np.minimum(np.ceil(k / DEPTHS), 8)),
        "bytes": np.log2(depth_bytes / 128),
        "bytes squared": np.log2(depth_bytes / 128) ** 2,
        "bytes by layout": np.log2(depth_bytes / 128) * (shape.problem.trans_a - shape.problem.trans_b),
    }
    weights = _vote_weights(near)
    votes = {reach: np.log1p(_tally(depth_bytes, near.depth_bytes, weights[reach])) for reach in weights}
    return Features(estimate, votes)


def split_features(shape: Shape, tiles: Floats, near: Neighbours) -> Features:
    """Describe each of SPLITS (the last axis) for each macro tile."""
    m, n, batch, k = (float(value) for value in shape.size)
    fill = (np.ceil(m / tiles[:, 0]) * np.ceil(n / tiles[:, 1]) * batch / shape.cus)[:, None] * SPLITS
    estimate = {
        "none": SPLITS == 1,
        "count": np.log(SPLITS),
        "idle CUs": np.log(np.minimum(fill, 1)),
        "last round's idle CUs": np.log(np.maximum(fill, 1) / np.ceil(fill)),
        "split with enough work": (SPLITS > 1) * np.log(np.maximum(fill, 1)),
        "short parts": np.log(np.minimum(k * shape.problem.element_bytes / SPLITS, 4096)),
        "split with a short k": (SPLITS > 1) * math.log(min(k, 16384) / 16384),
    }
    weights = _vote_weights(near)
    votes = {reach: np.log1p(_tally(SPLITS, near.split, weights[reach])) for reach in weights}
    return Features(estimate, votes)
