import numpy as np
import pytest

from kernelscope.core.comparison import compare


def test_interval_covers_the_truth_95_times_in_100_under_drift():
    random = np.random.default_rng(1)
    covered = 0
    for _ in range(1000):
        drift = np.linspace(1, 1.3, 5)
        a, b = (list(scale * drift * random.lognormal(0, 0.02, 5)) for scale in (1, 1.1))
        result = compare(a, b)
        covered += result.low <= 1.1 <= result.high
    assert 930 <= covered <= 970


@pytest.mark.parametrize(
    ("b", "better", "verdict"),
    [
        ([2, 2.1, 1.9], "higher", "better"),
        ([2, 2.1, 1.9], "lower", "worse"),
        ([1, 1.001, 0.999], "higher", "same"),
        ([1.2, 0.8, 1.1], "higher", "unclear"),
    ],
)
def test_verdicts(b, better, verdict):
    assert compare([1, 1, 1], b, better=better).verdict == verdict


def test_one_sample_proves_nothing():
    result = compare([1], [2])
    assert (result.ratio, result.low, result.verdict) == (2, None, "unclear")
