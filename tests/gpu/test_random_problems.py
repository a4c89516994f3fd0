"""Seeded random problems, under every source that accepts them. KERNELSCOPE_PROBLEMS sets how many."""

import dataclasses
import os
import random
from contextlib import ExitStack
from itertools import islice

import pytest
from msgspec.structs import replace

from kernelscope.core.gemm import CublasCall, dense_gemm
from kernelscope.gemm.cuda.candidates import Refused
from kernelscope.gemm.cuda.layout import matrices, round_up
from kernelscope.gemm.cuda.sources import SOURCES, FewRows, Tiled, Wgmma

pytestmark = pytest.mark.gpu

LIMITS = {"bf16": 4e-3, "f16": 5e-4, "tf32": 8e-4, "f32": 3e-6}


def problem(draw):
    kind = draw.choice([*LIMITS, "bf16", "f16"])
    dtype, unit = ("f32", 4) if "32" in kind else (kind, 2)
    misaligned = draw.choice(["", "", "", "b", "b", "d", "abd", "abd"])
    m, k = (draw.randint(8, 150) * 8 + draw.choice([0, draw.randrange(8)]) for _ in "mk")
    n = draw.randint(
        1, draw.choice([4, 32, 600, 1500] if misaligned in ("", "abd") else [32, 1500, 1500, 1500])
    )
    transposes = draw.choice(
        ["NN", "NT"] * (4 if misaligned == "b" else 1) + ["TN"] * (1 if "b" in misaligned else 5) + ["TT"]
    )
    gemm = dense_gemm(m, n, k, dtype, transposes, draw.choice([1, 1, 1, 1, 3]))
    layout = {}
    for name, x in matrices(gemm).items():
        ld = (
            x.ld + draw.choice([0, 1, 3, 6])
            if name in misaligned
            else round_up(x.ld, 8) + draw.choice([0, 8])
        )
        layout |= {f"ld{name}": ld, f"stride_{name}": ld * x.columns * (gemm.batch > 1)}
    a, b, d = (draw.choice([unit, 8, 16, 16]) if misaligned == "abd" else 16 for _ in "abd")
    bias = gemm.batch == 1 and draw.random() < 0.3
    return replace(
        gemm,
        **layout | {"ldc": layout["ldd"], "stride_c": layout["stride_d"]},
        compute_type="tf32" if kind == "tf32" else "f32",
        beta_zero=draw.random() < 0.6,
        bias_type=dtype if bias else None,
        cublas=CublasCall(api="cublaslt" if bias else "cublas", alignment=(a, b, d, d, 16)),
    ), LIMITS[kind]


def spread(draw, tilings):
    """Choose one for each kind of misalignment, so that the rarer kinds get their turn."""
    shuffled = draw.sample(tilings, len(tilings))
    return list({tiling.config.access.skew: tiling for tiling in shuffled}.values())


@pytest.mark.parametrize("seed", range(int(os.environ.get("KERNELSCOPE_PROBLEMS", "100"))))
def test_every_candidate_is_right_and_stays_in_bounds(worker, monkeypatch, seed):
    draw = random.Random(seed)
    gemm, limit = problem(draw)
    # Compiling takes most of the time, so each problem gets one of each source's kernels.
    for source in (FewRows, Tiled):
        monkeypatch.setattr(
            source,
            "_configs",
            lambda self, every=source._configs: draw.sample(every(self), len(every(self)))[:1],
        )
    monkeypatch.setattr(Wgmma, "_configs", lambda self: spread(draw, self.tilings))
    elastic = gemm.batch == 1 and gemm.trans_b == "N" and gemm.n > 1 and draw.random() < 0.5
    called = replace(gemm, n=draw.randrange(1, gemm.n)) if elastic else gemm
    ran = []
    with ExitStack() as lifetime:
        # As if on a small GPU, blocks take several tiles of a small problem.
        sm_count = draw.choice([8, worker.context(lifetime).sm_count])
        context = dataclasses.replace(worker.context(lifetime), elastic=elastic, sm_count=sm_count)
        sources = [make(gemm, context) for make in SOURCES]
        bench = worker.bench(called, context, lifetime)
        for candidate in (
            c for source in sources for c in (*source.essential(), *islice(source.further(), 3))
        ):
            plan = replace(candidate.plan, least_n=1 if elastic else None)
            try:
                accuracy = bench.check(dataclasses.replace(candidate, plan=plan))
            except Refused:
                assert candidate.source in ("cublaslt", "rewrite"), (gemm, candidate.name)
                continue
            ran.append(candidate.source)
            assert not accuracy.flaw, (gemm, called.n, candidate.name)
            assert accuracy.error < limit, (gemm, called.n, candidate.name)
    print(gemm.label, called.n, {source: ran.count(source) for source in ran})
    assert ran
