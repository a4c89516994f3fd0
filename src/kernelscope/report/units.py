"""Figures in the words that every table and page uses."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # It imports scipy, which takes longer than most commands.
    from kernelscope.core.comparison import Comparison

UNKNOWN = "-"


def duration(ns: float | None) -> str:
    """Write nanoseconds in the unit that suits them."""
    if ns is None:
        return UNKNOWN
    for unit, scale in (("s", 1e9), ("ms", 1e6), ("us", 1e3)):
        if abs(ns) >= scale:
            value = ns / scale
            return f"{value:,.{0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2}f} {unit}"
    return f"{ns:.0f} ns"


def figure(value: float) -> str:
    """Write a figure that a program printed, whose unit is unknown."""
    return f"{value:,.0f}" if value >= 1e3 else f"{value:.4g}"


def rate(value: float | None) -> str:
    """Write TFLOP/s or GB/s."""
    return UNKNOWN if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def size(count: float | None) -> str:
    """Write a number of bytes."""
    if count is None:
        return UNKNOWN
    for unit, scale in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count:.0f} B"


def share(part: float | None, whole: float) -> str:
    """Write a part as a percentage."""
    return f"{100 * part / whole:.1f}%" if part is not None and whole else UNKNOWN


def counted(counts: Mapping[str, int]) -> str:
    """Write counts as `20 matrix, 3 branch`."""
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


def times(ratio: float | None) -> str:
    """Write a ratio."""
    return UNKNOWN if ratio is None else f"{ratio:.2f}x"


def interval(comparison: "Comparison") -> str:
    """Write a comparison's interval."""
    return UNKNOWN if comparison.low is None else f"{comparison.low:.3f} to {comparison.high:.3f}"
