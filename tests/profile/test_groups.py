import numpy as np
import pytest

from kernelscope import analyze
from kernelscope.core.gemm import dense_gemm
from kernelscope.profile.capture import GEMM_CALLS, CaptureInfo, make_table

from support.profiles import trace

NOISES = {
    "normal": lambda random, n: np.abs(random.normal(1, 0.1, n)),
    "skewed": lambda random, n: random.lognormal(0, 0.4, n),
    "heavy tails": lambda random, n: np.exp(0.05 * random.standard_t(2, n).clip(-60, 60)),
    "flat": lambda random, n: random.uniform(0.5, 1.5, n),
    "one-sided": lambda random, n: 1 + random.exponential(0.3, n),
    "coarse timer": lambda random, n: np.round(random.normal(3, 0.5, n).clip(1)) / 50,
    "rare stalls": lambda random, n: (
        random.normal(1, 0.02, n) + (random.random(n) < 0.005) * random.random(n) * 3
    ),
}


@pytest.mark.parametrize("noise", NOISES)
def test_noise_is_not_split(tmp_path, noise):
    random = np.random.default_rng(1)
    sizes = [3, 5, 8, 12, 20, 50, 180, 600] * 50
    kernels = random.permutation(np.repeat(np.arange(len(sizes)), sizes))
    count = len(kernels)
    hits = np.round(10_000 * random.normal(70, 6, count).clip(0, 100))
    trace(
        tmp_path / "c",
        np.round(50_000 * NOISES[noise](random, count)),
        kernel=[f"k{n}" for n in kernels],
        device=random.integers(2, size=count),
        stream=random.integers(4, size=count),
        counters={"TCC_HIT_sum": hits, "TCC_MISS_sum": 1_000_000 - hits},
    )
    split = [k.dispatch_count for k in analyze(tmp_path / "c").kernels if len(k.groups) > 1]
    assert len(split) < len(sizes) / 100, split


RANDOM = np.random.default_rng(2)
SOME, INDEX = RANDOM.random(180) < 0.3, np.arange(180)
GEMMS = {
    "info": CaptureInfo(source="test", gemms=(dense_gemm(8, 8, 8, "f32"), dense_gemm(64, 8, 8, "f32"))),
    "gemm_calls": make_table(GEMM_CALLS, {"id": INDEX, "gemm": SOME.astype(int)}),
    "gemm_call": INDEX,
}


@pytest.mark.parametrize(
    ("slow", "columns", "cause", "words"),
    [
        (SOME, {"grid_x": 8 + 8 * SOME, "block_x": INDEX * 0 + 64}, "grid", "grid of 16 blocks of 64"),
        (SOME, {"device": SOME.astype(int)}, "gpu", "GPU 1"),
        (SOME, {"stream": 7 + SOME}, "stream", "stream 8"),
        (SOME, GEMMS, "gemm_shape", "GEMM NN 64x8x8 f32"),
        (INDEX == 0, {}, "first_launch", "first launch"),
        (INDEX % 6 == 5, {}, "period", "every sixth launch"),
        (INDEX % 23 == 4, {}, "period", "every 23rd launch"),
        (INDEX % 10 < 3, {}, "period", "launches 1, 2, 3 of every 10"),
        (INDEX >= 130, {}, "drift", "launches 131 to 180"),
        (SOME, {}, None, "nothing recorded"),
    ],
)
def test_the_cause_is_named(tmp_path, slow, columns, cause, words):
    times = 50_000 * (1 + slow) * np.random.default_rng(3).normal(1, 0.03, 180)
    [kernel] = analyze(trace(tmp_path / "c", times, **columns)).kernels
    assert [group.dispatch_count for group in kernel.groups] == [180 - slow.sum(), slow.sum()]
    assert kernel.groups[1].causes == ([cause] if cause else [])
    assert words in kernel.groups[1].description


def test_the_kernel_before(tmp_path):
    names = [name for slow in SOME for name in ("flush" if slow else "warm", "k")]
    times = [time for slow in SOME for time in (10, 90_000 if slow else 50_000)]
    kernel = analyze(trace(tmp_path / "c", times, kernel=names)).kernels[0]
    assert kernel.groups[1].causes == ["previous_kernel"]
    assert "after flush" in kernel.groups[1].description


def test_steady_drift(tmp_path):
    times = np.linspace(50_000, 80_000, 180) * np.random.default_rng(4).normal(1, 0.02, 180)
    [kernel] = analyze(trace(tmp_path / "c", times)).kernels
    assert len(kernel.groups) == 2
    assert "steady drift" in kernel.groups[0].description


def test_a_factor_parts_groups_that_overlap(tmp_path):
    times = 50_000 * (1 + 0.2 * SOME) * np.random.default_rng(5).normal(1, 0.07, 180)
    [kernel] = analyze(trace(tmp_path / "c", times, device=SOME.astype(int))).kernels
    assert [(g.description, g.dispatch_count) for g in kernel.groups] == [
        ("GPU 0", (~SOME).sum()),
        ("GPU 1", SOME.sum()),
    ]


def test_two_causes_at_once(tmp_path):
    times = 50_000 * (1 + INDEX % 3) * (1 + 9 * (INDEX == 0)) * np.random.default_rng(6).normal(1, 0.02, 180)
    [kernel] = analyze(trace(tmp_path / "c", times, grid_x=1 + INDEX % 3)).kernels
    assert [group.dispatch_count for group in kernel.groups] == [60, 60, 59, 1]
    assert kernel.groups[3].causes[-1] == "first_launch"
