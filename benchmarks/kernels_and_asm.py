"""Times `kernels`, `asm` and `which` on real libraries, with cuobjdump beside them.

It takes the packages of `make test-packages`, and downloads those that are missing.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from kernelscope.binary.nvdisasm import find_nvdisasm

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import packages

ROUNDS = 5
OURS = [sys.executable, "-m", "kernelscope"]
LINE = "rocblas-bench -m 8 -k 8 -n 8 -f gemm_ex -r bf16_r --compute_type f32_r"
GEMM = "sm90_xmma_gemm_f16f16_f16f32_f32_tn_n_tilesize128x64x32_warpgroupsize1x1x1_aux_bool_drelu"


def once(command: list, cache: Path, output: Path) -> tuple[float, float, float]:
    """Return CPU seconds, wall seconds and peak MB, children included."""
    path = f"{find_nvdisasm().parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "KERNELSCOPE_CACHE": str(cache), "PATH": path}
    # An installed package has its bytecode, as pip compiles it.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    with output.open("wb") as out:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=out, stderr=subprocess.DEVNULL, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return usage.ru_utime + usage.ru_stime, time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


def main() -> None:
    cublas = next(packages.unpacked(packages.CUBLAS).rglob("libcublasLt.so.13"))
    rocblas = next(packages.unpacked(packages.ROCBLAS).rglob("TensileLibrary_lazy_gfx90a.dat")).parent
    cuobjdump = find_nvdisasm().with_name("cuobjdump")
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        once(
            [*OURS, "kernels", cublas, "-k", GEMM, "--arch", "sm_90a", "--json"], work / "warm", work / "out"
        )
        name = json.loads((work / "out").read_bytes())["kernels"][0]["name"]
        which = [*OURS, "which", "--library", rocblas, "--arch", "MI250X", "--asm", "--", *LINE.split()]
        asm = [*OURS, "asm", cublas, "-k", name, "--arch", "sm_90a"]
        # Each job's command, and a text that its output has once for each thing found.
        jobs = {
            "kernels libcublasLt, first time": ([*OURS, "kernels", cublas, "--json"], b'"arch":"sm_'),
            "kernels libcublasLt, cached": ([*OURS, "kernels", cublas, "--json"], b'"arch":"sm_'),
            "cuobjdump -res-usage": ([cuobjdump, "-res-usage", cublas], b" Function "),
            "asm, index cached": (asm, b"\n  0"),
            "asm, listing cached too": (asm, b"\n  0"),
            "cuobjdump -sass -fun": ([cuobjdump, "-sass", "-arch", "sm_90a", "-fun", name, cublas], b";"),
            "kernels rocBLAS, first time": ([*OURS, "kernels", rocblas, "--json"], b'"arch":"gfx'),
            "which --asm, first time": (which, b"v_mfma_f32_16x16x16bf16_1k a"),
        }
        figures = {job: [] for job in jobs}
        for round_ in range(ROUNDS):
            shutil.rmtree(work / "warm" / "binary" / "listings", ignore_errors=True)
            for number, (job, (command, _)) in enumerate(jobs.items()):
                cache = work / ("warm" if "cached" in job else f"cold{round_}-{number}")
                figures[job].append(once(command, cache, work / f"out{number}"))
        print(f"{'median of ' + str(ROUNDS):34}{'CPU s':>8}{'wall s':>8}{'MB':>7}{'found':>9}")
        for number, (job, (_, mark)) in enumerate(jobs.items()):
            cpu, wall, memory = map(statistics.median, zip(*figures[job], strict=True))
            found = (work / f"out{number}").read_bytes().count(mark)
            print(f"{job:34}{cpu:8.2f}{wall:8.2f}{memory:7.0f}{found:9,}")


if __name__ == "__main__":
    main()
