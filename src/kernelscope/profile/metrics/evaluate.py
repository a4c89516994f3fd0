"""The value of each metric for each dispatch of one capture."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import count, takewhile

import numpy as np

from kernelscope.core.targets import find_device
from kernelscope.profile.arrays import Array, floats
from kernelscope.profile.capture import DISPATCHES, Capture, durations
from kernelscope.profile.metrics.catalog import Catalog, Definition
from kernelscope.profile.metrics.formula import Bound, bind, constant

# What a count is divided by.
NORMAL_UNITS = {"per_kernel": "1", "per_wave": "waves", "per_cycle": "cycles", "per_second": "ns / 1e9"}


@dataclass(frozen=True)
class Values:
    """A value for each dispatch, and the weight that pools it. Per channel, both have a row a channel.

    A dispatch of weight 0 is idle, and its value is NaN. Without weights, the values cannot be pooled.
    """

    value: Array
    weight: Array | None


@dataclass(frozen=True)
class Metric:
    """A definition that a capture has the counters for."""

    definition: Definition
    value: Bound
    weight: Bound | None
    peak: Bound | None

    @property
    def counters(self) -> frozenset[str]:
        """The counters behind the value and its weight."""
        return self.value.counters | (self.weight.counters if self.weight else frozenset())


def counters_named(name: str, available: Collection[str]) -> list[str]:
    """Find a formula's name among a capture's counters. `NAME[]` gives one for each channel."""
    for stem in dict.fromkeys((name, name.replace("TCC_EA_", "TCC_EA0_"))):
        if stem.endswith("[]"):
            if found := list(takewhile(available.__contains__, (f"{stem[:-2]}[{n}]" for n in count()))):
                return found
        elif found := [spelling for spelling in (stem, f"{stem}_sum") if spelling in available]:
            return found[:1]
    return []


class Evaluator:
    """Binds a catalog's formulas to a capture, and reads only the counters that they use."""

    def __init__(
        self, capture: Capture, catalog: Catalog, corrections: Mapping[str, float], normal_unit: str
    ) -> None:
        self.catalog = catalog
        self.specs = {**catalog.constants, **_nominal_peaks(capture), **capture.info.specs, **corrections}
        self.durations = durations(capture.dispatches)
        self._capture = capture
        self._normal_unit = normal_unit
        self._names: dict[str, Bound | None] = {}
        self._metrics: dict[str, Metric | None] = {}
        self._inputs: dict[str, Array] = {}

    def bind(self, formula: str) -> Bound | None:
        """Bind a formula, if the capture has what it needs."""
        return bind(formula, self._lookup) if formula else None

    def metric(self, name: str) -> Metric | None:
        """Bind the first of a metric's definitions that the capture has the counters for."""
        if name not in self._metrics:
            ways = self.catalog.metrics.get(name, ())
            self._metrics[name] = next(filter(None, map(self._bind_definition, ways)), None)
        return self._metrics[name]

    def add_counter(self, name: str) -> None:
        """Make a metric of a counter of unknown meaning. It might be a ratio, so it is not pooled."""
        value = Bound(lambda inputs: inputs[name], frozenset([name]))
        self._metrics[name] = Metric(Definition(name, "", "reported", name), value, None, None)

    def load(self, names: Iterable[str]) -> None:
        """Read the counters of these metrics in one go."""
        metrics = list(filter(None, map(self.metric, names)))
        self._read({c for m in metrics for c in (*m.counters, *(m.peak.counters if m.peak else ()))})

    def values(self, name: str, rows: Array) -> Values:
        """Compute a metric for these rows."""
        metric = self.metric(name)
        assert metric
        value = self.compute(metric.value, rows)
        if metric.weight is None:
            return Values(value, None)
        weight = self.compute(metric.weight, rows)
        if metric.definition.aggregation == "level":
            return Values(value, weight)
        with np.errstate(all="ignore"):
            # A difference of counters from two replays can fall below 0, and no event count can.
            value, weight = np.broadcast_arrays(np.maximum(value, 0), np.maximum(weight, 0))
            weight = np.where(np.isnan(value) & (weight != 0), np.nan, weight)
            if metric.definition.aggregation != "reported":
                value = value / weight
        return Values(np.where((weight > 0) & np.isfinite(value), value, np.nan), weight)

    def number(self, bound: Bound | None) -> float | None:
        """Compute a property of the GPU. One that is measured anew at each launch gives its highest."""
        if bound is None:
            return None
        self._read(bound.counters)
        with np.errstate(all="ignore"):
            value = float(np.fmax.reduce(np.atleast_1d(bound.compute(self._inputs)).astype(float)))
        return value if 0 < value < np.inf else None

    def compute(self, bound: Bound, rows: Array) -> Array:
        """Compute a formula for these rows."""
        self._read(bound.counters)
        with np.errstate(all="ignore"):
            result = np.asarray(bound.compute(self._inputs), np.float64)
        return result.take(rows, axis=-1) if result.ndim else np.broadcast_to(result, len(rows))

    def _read(self, counters: Collection[str]) -> None:
        if missing := sorted(name for name in counters if name not in self._inputs):
            self._inputs.update(self._capture.counters.read(missing))

    def _bind_definition(self, definition: Definition) -> Metric | None:
        weights = {"count": NORMAL_UNITS[self._normal_unit], "level": "1"}
        value = self.bind(definition.value)
        weight = self.bind(weights.get(definition.aggregation, definition.weight))
        if value is None or (weight is None and definition.aggregation != "reported"):
            return None
        peak = self.bind(definition.peak or ("100" if definition.unit == "%" else ""))
        return Metric(definition, value, weight, peak)

    def _lookup(self, name: str) -> Bound | None:
        if name not in self._names:
            self._names[name] = self._find(name)
        return self._names[name]

    def _find(self, name: str) -> Bound | None:
        if name in self.catalog.terms:
            return self.bind(self.catalog.terms[name])
        if name in self.specs:
            return constant(self.specs[name])
        if name == "ns":
            return None if np.isnan(self.durations).all() else Bound(lambda inputs: self.durations)
        if name in DISPATCHES.names:
            column = self._capture.dispatches[name]
            return None if column.null_count == len(column) else Bound(lambda inputs: floats(column))
        found = counters_named(name, self._capture.counters.replay)
        if found and name.endswith("[]"):
            return Bound(lambda inputs: self._stack([inputs[one] for one in found]), frozenset(found))
        return Bound(lambda inputs: inputs[found[0]], frozenset(found)) if found else None

    def _stack(self, channels: list[Array]) -> Array:
        """A capture may have more channels of one counter than of another."""
        return np.stack(channels + [np.full(len(self.durations), np.nan)] * (self._channels - len(channels)))

    @cached_property
    def _channels(self) -> int:
        numbers = (re.search(r"\[(\d{1,4})\]$", name) for name in self._capture.counters.replay)
        return 1 + max(int(number[1]) for number in numbers if number)


def _nominal_peaks(capture: Capture) -> dict[str, float]:
    """Take the data sheet's peaks, unless the GPU is a partition or a cut-down sample of that model."""
    gpus = capture.info.environment.gpus
    device = find_device(gpus[0].name) if gpus else None
    if not device or gpus[0].compute_units not in (None, device.compute_units):
        return {}
    rates = {f"nominal_{kind}_rate": 1000 * tflops for kind, tflops in device.tflops.items()}
    return {"nominal_dram_bandwidth": device.memory_gb_per_s, **rates}
