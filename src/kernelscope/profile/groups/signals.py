"""The few metrics in which launches are compared. Groups do not depend on the panels that were asked for."""

from dataclasses import dataclass

import numpy as np

from kernelscope.profile.arrays import Array
from kernelscope.profile.metrics.evaluate import Evaluator

# The least effects that matter: in percentage points for a rate, and in natural logs (10%) for an amount.
_MIN_RATE_EFFECT, _MIN_LOG_EFFECT = 5, 0.1
_RATES = ("l2_hit_rate", "l1_hit_rate")
# Each with an offset, too small to matter, that is added before the logarithm.
_AMOUNTS = {"duration": 1000, "l2_lookups": 1000, "dram_bytes": 1 << 20, "instructions": 1000}
SIGNAL_METRICS = (*_RATES, *_AMOUNTS)

_COARSEST_TIMER_NS = 1024


@dataclass(frozen=True)
class Signal:
    """A value for each row of the capture, the least difference that matters, and each value's resolution."""

    metric: str
    values: Array
    min_effect: float
    steps: Array | None = None

    @property
    def is_time(self) -> bool:
        """Times have outliers, which counters do not."""
        return self.metric == "duration"

    def at(self, rows: Array) -> Array | None:
        """Give the values of some rows. A missing one is imputed with the median."""
        values = self.values[rows]
        absent = ~np.isfinite(values)
        if not absent.any():
            return values
        if absent.all():
            return None
        known = np.sort(values[~absent])
        return np.where(absent, known[len(known) // 2], values)

    def threshold(self, rows: Array) -> float:
        """Give the least difference that both matters and is more than one step of the resolution."""
        return max(self.min_effect, 1.5 * self.resolution(rows))

    def resolution(self, rows: Array) -> float:
        """Give the typical resolution of some rows."""
        return 0 if self.steps is None else float(np.median(self.steps[rows[:: len(rows) // 100 + 1]]))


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
            steps = None if found.weight is None else 100 / np.where(found.weight >= 1, found.weight, np.inf)
            signals.append(Signal(name, found.value, _MIN_RATE_EFFECT, steps))
        else:
            amounts = np.maximum(evaluator.compute(metric.value, rows), 0)
            shifted = amounts + _AMOUNTS[name]
            steps = np.nan_to_num(_timer_step(amounts) / shifted) if name == "duration" else None
            signals.append(Signal(name, np.log(shifted), _MIN_LOG_EFFECT, steps))
    return signals


def _timer_step(durations: Array) -> float:
    """A coarse timer makes equal launches fall into a few distinct durations."""
    whole = np.nan_to_num(durations[:: len(durations) // 10_000 + 1]).round().astype(np.int64)
    return min(int(np.gcd.reduce(whole)), _COARSEST_TIMER_NS)
