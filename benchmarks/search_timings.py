"""Times far more candidates than a search has time for, as the data on which the tests replay it.

For each shape: a long search of cuBLASLt's variants, a seeded sample of the others, and the wgmma kernel's most
promising tilings. Needs a Hopper GPU.

    python benchmarks/search_timings.py tests/gemm/cuda/timings
"""

import gzip
import random
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import msgspec

from kernelscope.core.environment import nvidia_gpus
from kernelscope.core.files import write_atomic
from kernelscope.core.gemm import dense_gemm
from kernelscope.gemm.cuda.candidates import Candidate
from kernelscope.gemm.cuda.libraries import find_cuda_library
from kernelscope.gemm.cuda.local_search import LocalSearch
from kernelscope.gemm.cuda.messages import Setup
from kernelscope.gemm.cuda.sources import Library, Wgmma
from kernelscope.gemm.cuda.sources.cublaslt_ids import CLUSTERS
from kernelscope.gemm.cuda.sources.library import library_plan
from kernelscope.gemm.cuda.worker import Worker
from kernelscope.launch.build import native_library

SIZES = ((6144, 16, 4096), (4096, 128, 4096), (1280, 2048, 1280), (640, 8192, 640), (384, 1500, 1536))
SEARCH_SECONDS, SAMPLE_SECONDS, TILINGS = 3, 1.5, 140


def record(worker, gemm, lifetime):
    context = worker.context(lifetime)
    harness, library, variants = (
        worker.harness(gemm, context, lifetime),
        Library(gemm, context),
        context.variants(gemm),
    )
    own = Wgmma(gemm, context, TILINGS)
    tilings = [(one.config.tiling.config, round(harness.quick_time(one))) for one in own.essential()]
    times = {}

    def measure(candidate):
        if ns := harness.quick_time(candidate):
            times[candidate.config] = round(ns)
        return ns

    LocalSearch([library], measure).run(SEARCH_SECONDS)
    draw, end = random.Random(0), time.monotonic() + SAMPLE_SECONDS
    while time.monotonic() < end:
        start = draw.choice(library.suggestions).variant
        tile, cluster = draw.choice(variants.families[start.algo].tiles), draw.choice(list(CLUSTERS)[:5])
        if accepted := variants.check(start._replace(tile=tile, cluster=cluster, custom=draw.randrange(8))):
            measure(Candidate("", "", library_plan(gemm, accepted), accepted.variant))
    return {
        "gemm": gemm,
        "families": list(variants.families.values()),
        "suggestions": [accepted.variant for accepted in library.suggestions],
        "variants": list(times.items()),
        "tilings": tilings,
    }


def main():
    gpu, files = nvidia_gpus()[0], (find_cuda_library("cublasLt"), native_library("interposer"))
    setup = Setup(device=0, gpu=gpu, library=str(files[0]), interposer=str(files[1]), scratch_limit=256 << 20)
    with ExitStack() as lifetime:
        worker = Worker(setup, lifetime, lambda report: None)
        setting = {"gpu": gpu.name, "sm_count": gpu.compute_units, "library": worker.gpu.cublas.version}
        for size in SIZES:
            with ExitStack() as own:
                timings = setting | record(worker, dense_gemm(*size, "bf16", "TN"), own)
            path = Path(sys.argv[1], "x".join(map(str, size)) + ".json.gz")
            write_atomic(path, gzip.compress(msgspec.json.encode(timings), mtime=0))
            print(f"{path}: {len(timings['variants'])} variants, {len(timings['tilings'])} tilings")


if __name__ == "__main__":
    main()
