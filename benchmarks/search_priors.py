"""Compares our estimate with nvidia-matmul-heuristics as the order in which to try cuBLASLt's tiles.

Each gives its first 8 tiles. The figure is the best recorded time among them, over the best of all. Needs no GPU.

    pip install nvidia-matmul-heuristics
    PYTHONPATH=tests python benchmarks/search_priors.py
"""

import os

import nvMatmulHeuristics as nv

from kernelscope.gemm.cuda.sources.cublaslt_ids import TILES
from kernelscope.gemm.cuda.sources.library import estimate_cycles

from support.replay import FILES, Replay

layout = nv.NvMatmulHeuristicsMatmulLayout.TN_COL_MAJOR
theirs = nv.NvMatmulHeuristicsInterface(
    nv.NvMatmulHeuristicsTarget.CUTLASS3, "TST", flags=nv.NvMatmulHeuristicsFlags.PERF_MODEL_BASED_AUTO_TUNING
)
card = theirs.createHardwareDescriptor()
theirs.setHardwarePredefinedGpu(card, nv.NvMatmulHeuristicsNvidiaGpu.H200_SXM)
theirs.loadInternalDiscoverySet(layout, card)

for path in FILES:
    timings = Replay(path).timings
    gemm, slowest_first = timings.gemm, sorted(timings.variants, key=lambda timed: -timed[1])
    best = {TILES[variant.tile]: ns for variant, ns in slowest_first if variant.tile}
    kernels = [found["kernel"] for found in theirs.get_with_mnk(gemm.m, gemm.n, gemm.k, layout, 64, card)]
    orders = {
        "theirs": [
            tile for tile in dict.fromkeys((k.cta_tile_m, k.cta_tile_n) for k in kernels) if tile in best
        ],
        "ours": sorted(best, key=lambda tile: estimate_cycles(gemm, tile, 1, timings.sm_count)),
    }
    figures = (
        f"{name} {min(map(best.get, order[:8])) / min(best.values()):.3f}" for name, order in orders.items()
    )
    print(gemm.label, *figures, flush=True)
# The package's destructor crashes.
os._exit(0)
