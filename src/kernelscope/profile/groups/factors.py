"""What was recorded about a launch that might tell it from the others."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal

import numpy as np

from kernelscope.binary.demangle import display_name
from kernelscope.core.words import shorten
from kernelscope.profile.arrays import Array, first_rows, integers, pick, row_codes, stable_order, text_codes
from kernelscope.profile.attribution import operator_rows, shapes_label
from kernelscope.profile.budget.shares import collective_rows
from kernelscope.profile.capture import Capture, gemm_of_dispatches

# In order of preference, where several fit.
Cause = Literal[
    "gemm_shape",
    "message_size",
    "operator",
    "input_shapes",
    "grid",
    "gpu",
    "stream",
    "process",
    "first_launch",
    "period",
    "previous_kernel",
    "drift",
]

_PERIOD_WINDOW = 8192  # launches
# Multiples of a period correlate about as well, so the first lag with this share of the peak is taken.
_PEAK_SHARE = 0.75
_ORDINALS = "second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth"


@dataclass(frozen=True)
class Factor:
    """A level for each of some launches. `describe` puts a set of those launches into words."""

    cause: Cause
    levels: Array
    describe: Callable[[Array], str]


class LaunchFacts:
    """What one capture recorded about each launch, as factors."""

    def __init__(self, capture: Capture, order: Array, ranks: Array, names: list[str]) -> None:
        """`order` lists the rows as they were launched, and `ranks` indexes `names` for each row."""
        self._capture, self._order, self._ranks, self._names = capture, order, ranks, names
        self._columns: dict[str, Array] = {}
        self._texts: dict[str, list[str]] = {}
        self._varying: dict[str, bool] = {}

    def recorded(self, rows: Array) -> Iterator[Factor]:
        """Give the factors that vary among these rows."""
        shape = [f"{part}_{axis}" for part in ("grid", "block") for axis in "xyz"]
        kinds: list[tuple[Cause, list[str], Callable[[int], str]]] = [
            ("gemm_shape", ["gemm"], self._gemm),
            ("message_size", ["message"], self._message),
            ("operator", ["operator"], partial(self._text, "operator", "{}", "no operator")),
            ("input_shapes", ["shapes"], partial(self._text, "shapes", "inputs {}", "no recorded shapes")),
            ("grid", shape, self._grid),
            ("gpu", ["device"], lambda row: f"GPU {self._column('device')[row]}"),
            ("stream", ["stream"], lambda row: f"stream {self._column('stream')[row]}"),
            ("process", ["process"], lambda row: f"process {self._column('process')[row]}"),
            ("previous_kernel", ["previous"], self._previous),
        ]
        for cause, names, word in kinds:
            columns = [self._column(name)[rows] for name in names if self._varies(name)]
            if columns and (levels := row_codes(*columns)).any():
                yield Factor(cause, levels, _lister(rows, levels, word))

    def _varies(self, name: str) -> bool:
        """Tell whether a column differs within any kernel. Most do not, and need no look for each."""
        if name not in self._varying:
            column, one_of_rank = self._column(name), np.zeros(len(self._names), np.int64)
            if len(column):
                one_of_rank[self._ranks] = column
            self._varying[name] = bool(len(column) and (one_of_rank[self._ranks] != column).any())
        return self._varying[name]

    def _column(self, name: str) -> Array:
        """Give a column of integers, or none at all if the capture lacks it."""
        if name not in self._columns:
            table, calls = self._capture.dispatches, self._capture.gemm_calls
            if name == "previous":
                self._columns[name] = self._previous_ranks()
            elif name == "message":
                self._columns[name] = self._message_bytes()
            elif name in ("operator", "shapes"):
                self._columns[name] = self._of_operators(name)
            elif name == "gemm" and len(calls):
                self._columns[name] = gemm_of_dispatches(self._capture)
            elif name == "gemm" or table[name].null_count == len(table):
                self._columns[name] = np.empty(0, np.int64)
            else:
                self._columns[name] = integers(table[name])
        return self._columns[name]

    @cached_property
    def _operator_rows(self) -> Array:
        return operator_rows(self._capture)

    def _of_operators(self, name: str) -> Array:
        if (operators := self._capture.operators) is None:
            return np.empty(0, np.int64)
        codes, self._texts[name] = text_codes(operators["name" if name == "operator" else name])
        return pick(codes, self._operator_rows)

    def _message_bytes(self) -> Array:
        if (table := self._capture.collectives) is None:
            return np.empty(0, np.int64)
        rows, sizes = collective_rows(self._capture), np.full(len(self._ranks), -1)
        sizes[rows[rows >= 0]] = integers(table["bytes"])[rows >= 0]
        return sizes

    def _message(self, row: int) -> str:
        size = self._column("message")[row]
        return "no recorded message" if size < 0 else f"a message of {size:,} bytes"

    def _text(self, name: str, form: str, otherwise: str, row: int) -> str:
        code = self._column(name)[row]
        text = self._texts[name][code] if code >= 0 else ""
        return (
            form.format(shorten(shapes_label(text) if name == "shapes" else text, 80)) if text else otherwise
        )

    def _previous_ranks(self) -> Array:
        device = row_codes(integers(self._capture.dispatches["device"]))
        order = self._order[stable_order(device[self._order])]
        previous = np.full(len(order), -1)
        previous[order[1:]] = np.where(np.diff(device[order]) == 0, self._ranks[order[:-1]], -1)
        return previous

    def _previous(self, row: int) -> str:
        rank = int(self._column("previous")[row])
        if rank < 0:
            return "first on the GPU"
        name = display_name(self._names[rank]).removeprefix("void ").replace("(anonymous namespace)::", "")
        return f"after {name.partition('(')[0].partition('<')[0][:50]} (kernel {rank})"

    def _gemm(self, row: int) -> str:
        index, gemms = int(self._column("gemm")[row]), self._capture.info.gemms
        return f"GEMM {gemms[index].label}" if 0 <= index < len(gemms) else "no known GEMM"

    def _grid(self, row: int) -> str:
        def sizes(part: str) -> str:
            known = [column[row] for axis in "xyz" if len(column := self._column(f"{part}_{axis}"))]
            return (
                "x".join(str(size) for size in known if size >= 0).removesuffix("x1").removesuffix("x1")
                or "?"
            )

        if not len(grid := self._column("grid_x")) or grid[row] < 0:
            return "no grid was recorded"
        return f"grid of {sizes('grid')} blocks of {sizes('block')}"


def _lister(rows: Array, levels: Array, word: Callable[[int], str]) -> Callable[[Array], str]:
    def describe(chosen: Array) -> str:
        counts = np.bincount(levels[chosen])
        own = np.flatnonzero(2 * counts > np.bincount(levels)[: len(counts)])
        words = [word(row) for row in rows[first_rows(levels)[own[np.argsort(-counts[own])][:3]]]]
        return " or ".join(words) + (f" or {len(own) - 3} others" if len(own) > 3 else "")

    return describe


def first_launch(launches: Array) -> Factor | None:
    """Give the factor of a cold start, if these launch numbers hold the first."""
    if launches[0] or len(launches) < 3:
        return None

    def describe(chosen: Array) -> str:
        return "the first launch, likely a cold start" if chosen[0] else "after the first launch"

    return Factor("first_launch", (launches > 0).astype(np.int64), describe)


def period(launches: Array, values: Array) -> Factor | None:
    """Give the factor of the period that the values' autocorrelation suggests. It may well not fit."""
    near = launches < launches[0] + _PERIOD_WINDOW
    places = launches[near] - launches[0]
    if len(places) < 6:
        return None
    series = np.zeros(places[-1] + 1)
    series[places] = values[near] - values[near].mean()
    spectrum = np.fft.rfft(series, 1 << (2 * len(series)).bit_length())
    lags = np.fft.irfft(np.abs(spectrum) ** 2)[: len(series) // 2 + 1]
    # Near lag 0, any smooth series agrees with itself.
    lags[: max(int((lags < 0).argmax()), 2)] = 0
    if not (lags > 0).any():
        return None
    length = int((lags >= _PEAK_SHARE * lags.max()).argmax())
    phases = launches % length

    def describe(chosen: Array) -> str:
        counts = np.bincount(phases, minlength=length)
        own = np.flatnonzero(2 * np.bincount(phases[chosen], minlength=length) > counts)
        every = f"every {_ordinal(length)} launch"
        if len(own) == 1:
            return f"{every}, from launch {own[0] + 1}"
        if len(own) == np.count_nonzero(counts) - 1:
            return f"all but {every}"
        listed = ", ".join(str(phase + 1) for phase in own[:8]) + (", ..." if len(own) > 8 else "")
        return f"launches {listed} of every {length}"

    return Factor("period", phases, describe)


def drift(launches: Array, values: Array) -> Factor:
    """Give the factor of earlier and later, split at the least-squares (CUSUM) change point of the mean."""
    before = np.arange(1, len(values))
    shift = np.cumsum(values - values.mean())[:-1] ** 2 / (before * (len(values) - before))
    change = int(shift.argmax()) + 1
    trend = float(np.corrcoef(launches, values)[0, 1]) ** 2 * len(values) * values.var()
    steady = ", in a steady drift" if trend > shift.max() * len(values) else ", at a lasting change (drift)"
    levels = (np.arange(len(values)) >= change).astype(np.int64)

    def describe(chosen: Array) -> str:
        own = launches[change:] if levels[chosen].mean() > 0.5 else launches[:change]
        return f"launches {own[0] + 1} to {own[-1] + 1}{steady}"

    return Factor("drift", levels, describe)


def _ordinal(number: int) -> str:
    words = _ORDINALS.split()
    if number - 2 < len(words):
        return words[number - 2]
    ending = {1: "st", 2: "nd", 3: "rd"}.get(number % 10 if number % 100 not in (11, 12, 13) else 0, "th")
    return f"{number}{ending}"
