"""Comparing runs that were not interleaved: Welch's t-test on logarithms, and change points in a series."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy import special

from kernelscope.core.comparison import Better, Comparison, t_interval

# The family-wise error rate. What is left of 5% is a reserve for noise that is not normal.
ALPHA = 0.035
# The degrees of freedom of a variance that is assumed, not estimated.
_KNOWN = 1000


@dataclass(frozen=True)
class Estimate:
    """The logarithm of a cell's figure, and its variance. With no degrees of freedom, the variance is unknown."""

    log: float
    variance: float = 0
    df: float = 0
    within_run: bool = False


def estimate(samples: Sequence[float]) -> Estimate | None:
    """Sum up independent samples. None means that one is not positive, so that ratios make no sense."""
    if min(samples) <= 0:
        return None
    logs, df = [*map(math.log, samples)], len(samples) - 1
    mean = math.fsum(logs) / len(logs)
    return Estimate(mean, math.dist(logs, [mean] * len(logs)) ** 2 / (len(logs) * df) if df else 0, df)


def on_another_day(samples: Sequence[float], drift: float) -> Estimate | None:
    """Sum up one day's samples. `drift` is the standard deviation between days, which repeats do not average out."""
    if not (found := estimate(samples)):
        return None
    if not found.df:
        # One run shows nothing of its own noise, so that is taken to be as large as the drift.
        return replace(found, variance=2 * drift**2, df=_KNOWN if drift else 0)
    variance, df = _satterthwaite([found, Estimate(0, drift**2, _KNOWN)])
    return Estimate(found.log, variance, df)


def welch(a: Sequence[Estimate], b: Sequence[Estimate], better: Better, confidence: float) -> Comparison:
    """Compare the mean of the cells `b` with that of as many cells `a`."""
    log_ratio = (sum(each.log for each in b) - sum(each.log for each in a)) / len(a)
    log_ratio = max(-500, min(log_ratio, 500))  # keeps exp() finite
    if not all(each.df for each in (*a, *b)):
        return Comparison(math.exp(log_ratio), None, None, "unclear")
    variance, df = _satterthwaite([*a, *b])
    return t_interval(log_ratio, variance / len(a) ** 2, int(df), better=better, confidence=confidence)


def change_points(series: Sequence[Estimate], alpha: float) -> list[int]:
    """Find the places at which a series takes a new level, by circular binary segmentation.

    It sets each stretch against the rest, so a fault that was mended the next day is found too.
    """
    logs = np.array([each.log for each in series])
    # A day whose few samples agree by luck must not outweigh the others.
    variances = np.array([each.variance for each in series])
    weights = 1 / np.maximum(variances, max(float(np.median(variances)), 1e-12))

    def split(start: int, end: int) -> Iterator[int]:
        if end - start < 2:
            return
        weight = np.cumsum([0, *weights[start:end]])
        total = np.cumsum([0, *(weights * logs)[start:end]])
        # A stretch that reaches the end is the rest of one that begins at the start.
        first, last = np.triu_indices(end - start, 1)
        inside, within = weight[last] - weight[first], total[last] - total[first]
        outside = weight[-1] - inside
        z = np.abs(within / inside - (total[-1] - within) / outside) / np.sqrt(1 / inside + 1 / outside)
        if 2 * special.ndtr(-z[best := int(z.argmax())]) * len(z) < alpha:
            cuts = sorted({start, start + int(first[best]), start + int(last[best]), end})
            yield from cuts[1:-1]
            for piece in pairwise(cuts):
                yield from split(*piece)

    return sorted(split(0, len(series)))


def _satterthwaite(parts: Sequence[Estimate]) -> tuple[float, float]:
    """Give the variance of a sum, and its Welch-Satterthwaite degrees of freedom."""
    variance = sum(part.variance for part in parts)
    spread = sum(part.variance**2 / part.df for part in parts)
    return variance, max(1, min(variance**2 / spread, _KNOWN)) if spread else min(part.df for part in parts)
