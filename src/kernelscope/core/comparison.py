"""A ratio with its interval and a verdict."""

import math
import operator
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

import msgspec

from kernelscope.core.errors import InputError

Verdict = Literal["better", "worse", "same", "unclear"]
Better = Literal["higher", "lower"]
# Ratios within this of 1 are equivalent.
MARGIN = 0.01
_MAX_LOG_HALF_WIDTH = 100  # keeps exp() finite


class Comparison(msgspec.Struct, frozen=True):
    """The ratio of b over a with its confidence interval, and the verdict on b. One sample gives no interval."""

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
    margin: float = MARGIN,
    pooled: tuple[float, int] | None = None,
) -> Comparison:
    """Compare positive samples by a paired t-test on their log ratios. The ratio is a geometric mean.

    Pairing cancels drift. `same` is an equivalence test: the whole interval lies within `margin` of 1.
    `pooled` is a pooled variance of such log ratios, and its degrees of freedom. Those are then used, with the
    larger of that variance and the samples' own.
    """
    if not a or len(a) != len(b) or not all(0 < value < math.inf for value in (*a, *b)):
        raise InputError("a comparison needs equally many positive samples on both sides")
    # Plain Python: samples are few, and one report compares a hundred thousand times.
    logs = list(map(operator.sub, map(math.log, b), map(math.log, a)))
    mean = math.fsum(logs) / len(logs)
    if len(logs) < 2:
        return Comparison(math.exp(mean), None, None, "unclear")
    pooled_variance, df = pooled or (0, len(logs) - 1)
    variance = max(math.dist(logs, [mean] * len(logs)) ** 2 / (len(logs) - 1), pooled_variance)
    return t_interval(mean, variance / len(logs), df, better=better, confidence=confidence, margin=margin)


def t_interval(
    log_ratio: float, variance: float, df: int, *, better: Better, confidence: float, margin: float = MARGIN
) -> Comparison:
    """Judge an estimate of a log ratio, whose `variance` has `df` degrees of freedom."""
    half_width = min(_t_quantile(df, confidence) * math.sqrt(variance), _MAX_LOG_HALF_WIDTH)
    low, high = math.exp(log_ratio - half_width), math.exp(log_ratio + half_width)
    return Comparison(math.exp(log_ratio), low, high, judge(low, high, better=better, margin=margin))


def judge(low: float, high: float, *, better: Better = "higher", margin: float = MARGIN) -> Verdict:
    """Give the verdict for a confidence interval of b over a. Equivalence takes precedence over a difference."""
    if low >= 1 / (1 + margin) and high <= 1 + margin:
        return "same"
    if low <= 1 <= high:
        return "unclear"
    return "better" if (low > 1) == (better == "higher") else "worse"


@lru_cache(1024)
def _t_quantile(df: int, confidence: float) -> float:
    from scipy import special  # It takes longer to load than all else that `apply` needs.

    return float(special.stdtrit(df, (1 + confidence) / 2))
