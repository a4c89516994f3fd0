"""What `optimize` found, as stored in optimize.json."""

import msgspec

from kernelscope.core.comparison import Better, Comparison
from kernelscope.core.stored import StoredFormat
from kernelscope.speedups.cublas.in_program import GemmGain
from kernelscope.speedups.routing import Routing
from kernelscope.speedups.settings.request import SettingResult

MANIFEST = "optimize.json"


class Measure(msgspec.Struct, frozen=True, kw_only=True):
    """One figure from each run. `speedup` is above 1 where the tuned runs are better."""

    name: str
    better: Better
    before: list[float]
    after: list[float]
    speedup: Comparison


class OneOff(msgspec.Struct, frozen=True, kw_only=True):
    """What the settings cost before they gain: with empty caches, and at each later start. `unit` names a step."""

    unit: str
    first_use_ns: float
    each_start_ns: float
    # None where a step gains nothing.
    steps_to_repay_first: int | None
    steps_to_repay: int | None
    # All of the program's steps, or None where it was stopped.
    program_steps: int | None


class Optimization(msgspec.Struct, frozen=True, kw_only=True):
    """`speedup` is of the GEMM tuning alone: the program's own metric's if there is one, else the GPU time's.

    With no winner there is nothing to compare: the measures are None, and `speedup` is exactly 1.
    `total` is of all that `apply DIR` uses. Without a `total_measure`, it is `speedup`.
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
    total: Comparison | None = None
    total_measure: Measure | None = None
    settings: tuple[SettingResult, ...] = ()
    # What the checks of the kept settings showed, a clause each.
    checks: tuple[str, ...] = ()
    one_off: OneOff | None = None
    # On NVIDIA, each winner inside the plain program, the largest change first.
    gemms: tuple[GemmGain, ...] = ()

    @property
    def kept_settings(self) -> list[SettingResult]:
        """The settings that `apply DIR` uses."""
        return [setting for setting in self.settings if setting.kept]

    @property
    def measures(self) -> list[Measure]:
        """The figures that were compared, the one behind `speedup` first."""
        return [measure for measure in (self.metric, self.gpu_time, self.wall_time) if measure]


FORMAT = StoredFormat("optimization", 1, Optimization)
