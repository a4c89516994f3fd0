"""How many workgroups the hipBLASLt of ROCm 7.2 gives a Stream-K kernel."""

from math import inf
from typing import NamedTuple

_MAX_PARTIAL_BYTES = 128 << 20
_MIN_ITERATIONS = 8
# From so many iterations on, a kernel of its own sums the parts of so few tiles.
_PARALLEL_ITERATIONS = _PARALLEL_TILES = 64


class Grid(NamedTuple):
    """With `parallel` reduction, each tile is split evenly and a second kernel sums the parts."""

    workgroups: int
    parallel: bool = False


def grid(
    tiles: int,
    iterations: int,
    units: int,
    occupancy: int = 1,
    tile_bytes: float = inf,
    *,
    may_be_parallel: bool = True,
) -> Grid:
    """Share out `tiles` of `iterations` each. `tile_bytes` is the size of one tile's partial sums."""
    if tiles > units:
        slots = units * max(occupancy, 1)
        each = (tiles // slots + part for part in (0, 1 / 2, 1 / 8, 1 / 5, 1 / 4, 1 / 3))
        counts = (int(tiles / share + 0.5) for share in each if share)
        fitting = (
            n for n in counts if n <= slots and not (tiles % n and n * tile_bytes > _MAX_PARTIAL_BYTES)
        )
        return Grid(next(fitting, tiles))
    most = min(units // tiles, iterations // _MIN_ITERATIONS)
    if may_be_parallel and iterations >= _PARALLEL_ITERATIONS and tiles <= _PARALLEL_TILES and tiles < units:
        return Grid(tiles * most, parallel=True)
    return Grid(tiles * next((splits for splits in (16, 12, 8, 6, 4, 3, 2) if splits <= most), 1))
