"""The few metrics in which launches are compared. Groups do not depend on the panels that were asked for."""

from dataclasses import dataclass

import numpy as np

from kernelscope.profile.arrays import Array
from kernelscope.profile.metrics.evaluate import Evaluator

# Percentages differ when they are 5 points apart.
_RATES = ("l2_hit_rate", "l1_hit_rate")
# Amounts differ when they are 10% apart, after adding an amount that is too small to matter.
_AMOUNTS = {"duration": 1000, "l2_lookups": 1000, "dram_bytes": 1 << 20, "instructions": 1000}
SIGNAL_METRICS = (*_RATES, *_AMOUNTS)

_COARSEST_TIMER_NS = 1024


@dataclass(frozen=True)
class Signal:
    """A value for each row of the capture, the least difference that matters, and each value's resolution."""

    metric: str
    values: Array
    material: float
    ticks: Array | None = None

    @property
    def is_time(self) -> bool:
        """Times have stray values, which counters do not."""
        return self.metric == "duration"

    def at(self, rows: Array) -> Array | None:
        """Give the values of some rows. A row without one goes along with the majority."""
        values = self.values[rows]
        absent = ~np.isfinite(values)
        if not absent.any():
            return values
        if absent.all():
            return None
        known = np.sort(values[~absent])
        return np.where(absent, known[len(known) // 2], values)

    def tick(self, rows: Array) -> float:
        """Give the typical resolution of some rows."""
        return 0 if self.ticks is None else float(np.median(self.ticks[rows[:: len(rows) // 100 + 1]]))


def read_signals(evaluator: Evaluator) -> list[Signal]:
    """Compute the signals that a capture has."""
    rows = np.arange(len(evaluator.durations))
    signals = []
    for name in SIGNAL_METRICS:
        metric = evaluator.metric(name)
        if metric is None:
            continue
        if name in _RATES:
            found = evaluator.values(name, rows)
            # A rate of few events moves in steps.
            ticks = None if found.weight is None else 100 / np.where(found.weight >= 1, found.weight, np.inf)
            signals.append(Signal(name, found.value, 5, ticks))
        else:
            amounts = np.maximum(evaluator.compute(metric.value, rows), 0)
            shifted = amounts + _AMOUNTS[name]
            ticks = np.nan_to_num(_timer_step(amounts) / shifted) if name == "duration" else None
            signals.append(Signal(name, np.log(shifted), 0.1, ticks))
    return signals


def _timer_step(durations: Array) -> float:
    """A coarse timer makes equal launches fall into a few distinct durations."""
    whole = np.nan_to_num(durations[:: len(durations) // 10_000 + 1]).round().astype(np.int64)
    return min(int(np.gcd.reduce(whole)), _COARSEST_TIMER_NS)
