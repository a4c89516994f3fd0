"""What `optimize` found, as stored in optimize.json."""

import msgspec

from kernelscope.core.comparison import Better, Comparison
from kernelscope.core.stored import StoredFormat
from kernelscope.speedups.routing import Routing

MANIFEST = "optimize.json"


class Measure(msgspec.Struct, frozen=True, kw_only=True):
    """One figure from each run. `speedup` is above 1 where the tuned runs are better."""

    name: str
    better: Better
    before: list[float]
    after: list[float]
    speedup: Comparison


class Optimization(msgspec.Struct, frozen=True, kw_only=True):
    """`speedup` is the program's own metric's if there is one, else the GPU time's.

    With no winner there is nothing to compare: the measures are None, and `speedup` is exactly 1.
    """

    speedup: Comparison = Comparison(1, 1, 1, "same")
    gpu_time: Measure | None = None
    wall_time: Measure | None = None
    metric: Measure | None = None
    # Of the last tuned run. `took_effect` says what each speed-up did, by its name.
    routing: Routing = Routing()
    took_effect: dict[str, str] = {}
    notes: tuple[str, ...] = ()
    # False where no search could run, so that the lack of a winner says nothing.
    searched: bool = True
    # On AMD, the configs for Tensile, relative to the output folder.
    tensile_configs: tuple[str, ...] = ()

    @property
    def measures(self) -> list[Measure]:
        """The figures that were compared, the one behind `speedup` first."""
        return [measure for measure in (self.metric, self.gpu_time, self.wall_time) if measure]


FORMAT = StoredFormat("optimization", 1, Optimization)
