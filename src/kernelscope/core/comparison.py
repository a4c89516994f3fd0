"""A ratio with its interval and a verdict."""

import math
import operator
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

import msgspec
from scipy import special

from kernelscope.core.errors import InputError

Verdict = Literal["better", "worse", "same", "unclear"]
Better = Literal["higher", "lower"]


class Comparison(msgspec.Struct, frozen=True):
    """The ratio of b over a, and the verdict on b. One sample gives no interval."""

    ratio: float
    low: float | None
    high: float | None
    verdict: Verdict


def compare(
    a: Sequence[float],
    b: Sequence[float],
    *,
    better: Better = "higher",
    confidence: float = 0.95,
    margin: float = 0.01,
    pooled: tuple[float, int] | None = None,
) -> Comparison:
    """Compare positive samples taken in pairs, by Student's t on the logarithms of the pairs' ratios.

    Pairing cancels drift. The verdict is `same` when the whole interval lies within `margin` of 1.
    `pooled` is the variance of such logarithms among many like samples, with its degrees of freedom.
    It lends those degrees, but never makes these samples look steadier than they are.
    """
    if not a or len(a) != len(b) or not all(0 < value < math.inf for value in (*a, *b)):
        raise InputError("a comparison needs equally many positive samples on both sides")
    # Plain Python: samples are few, and one report compares a hundred thousand times.
    logs = list(map(operator.sub, map(math.log, b), map(math.log, a)))
    mean = math.fsum(logs) / len(logs)
    if len(logs) < 2:
        return Comparison(math.exp(mean), None, None, "unclear")
    variance, degrees = pooled or (0, len(logs) - 1)
    own = math.dist(logs, [mean] * len(logs)) ** 2 / (len(logs) - 1)
    reach = min(_quantile(degrees, confidence) * math.sqrt(max(own, variance) / len(logs)), 100)
    low, high = math.exp(mean - reach), math.exp(mean + reach)
    return Comparison(math.exp(mean), low, high, judge(low, high, better=better, margin=margin))


def judge(low: float, high: float, *, better: Better = "higher", margin: float = 0.01) -> Verdict:
    """Give the verdict for an interval of b over a."""
    if low >= 1 / (1 + margin) and high <= 1 + margin:
        return "same"
    if low <= 1 <= high:
        return "unclear"
    return "better" if (low > 1) == (better == "higher") else "worse"


@lru_cache(1024)
def _quantile(degrees: int, confidence: float) -> float:
    return float(special.stdtrit(degrees, (1 + confidence) / 2))
