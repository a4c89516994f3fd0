"""Tests a sample for bimodality: finds a gap that no unimodal distribution would leave.

With one peak, no interval is emptier than both of its neighbours. So the evidence for a valley is the
weaker of two binomial tests, one against each side. Skew and heavy tails pass neither.
"""

import math

import numpy as np

from kernelscope.profile.arrays import Array

_MAX_POINTS = 1500
_VALLEY_SPACINGS = (1, 4, 16, 48)
_SIDE_POINTS = np.array([1, 2, 4, 8, 24, 64, 200])[:, None]


def find_valley(ordered: Array, min_effect: float, resolution: float) -> float | None:
    """Give the place of the clearest valley in sorted values.

    The two sides must differ by `min_effect`. Values are known only to within `resolution`.
    """
    if len(ordered) < 5:
        return None
    # Thinning only loses evidence.
    points = ordered[np.linspace(0, len(ordered) - 1, min(len(ordered), _MAX_POINTS)).astype(int)]
    best, cut = 5 + math.log(len(points)) / 2, None
    for spacings in _VALLEY_SPACINGS:
        if spacings > 1 and spacings * 8 > len(points):
            break
        widths = points[spacings:] - points[:-spacings] - resolution
        left = np.flatnonzero(widths > min_effect / 3)
        if not len(left):
            continue
        right, blur = left + spacings, resolution + min_effect / 20
        below, above = np.maximum(left - _SIDE_POINTS, 0), np.minimum(right + _SIDE_POINTS, len(points) - 1)
        evidence = np.minimum(
            _evidence(left - below, points[left] - points[below] + blur, spacings - 1, widths[left]),
            _evidence(above - right, points[above] - points[right] + blur, spacings - 1, widths[left]),
        )
        winner = int(evidence.argmax())
        if evidence[winner] > best:
            start = int(left[winner])
            start += int(np.diff(points[start : start + spacings + 1]).argmax())
            if points[(start + 1 + len(points)) // 2] - points[start // 2] >= min_effect:
                best, cut = float(evidence[winner]), float(points[start] + points[start + 1]) / 2
    return cut


def find_far_gap(ordered: Array, min_effect: float, resolution: float) -> float | None:
    """Give the place of a gap that dwarfs the spread of the larger side, however few lie beyond it."""
    gaps = np.diff(ordered)
    place = int(gaps.argmax())
    bulk = ordered[: place + 1] if 2 * (place + 1) > len(ordered) else ordered[place + 1 :]
    factor = 5 if len(bulk) >= 5 else 50
    if len(bulk) >= 2 and gaps[place] - resolution >= max(4 * min_effect, factor * (bulk[-1] - bulk[0])):
        return float(ordered[place] + ordered[place + 1]) / 2
    return None


def _evidence(side: Array, span: Array, inside: int, width: Array) -> Array:
    """Bound -log p of so few points in a valley half as dense as its side: the binomial's Chernoff bound."""
    total = np.maximum(side + inside, 1)
    expected, seen = width / (width + 2 * span), inside / total
    with np.errstate(all="ignore"):
        odds = side * np.log((1 - seen) / (1 - expected))
        if inside:
            odds += inside * np.log(seen / expected)
    strongest: Array = np.where((seen < expected) & (side > 0), odds, 0).max(axis=0)
    return strongest
