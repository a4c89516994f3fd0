"""Times `kernelscope gemm list` on 1 GB logs that it makes from a folder of sample logs."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import count
from pathlib import Path


def repeated(sample: Path) -> Iterator[str]:
    text = sample.read_text()
    while True:
        yield text


def stamped(sample: Path, shapes: int) -> Iterator[str]:
    """Lines that all differ, as under a job's time stamps, and that cycle through many shapes."""
    head, tail = sample.read_text().splitlines()[0].split(" -n 1 ")
    for number in count():
        yield f"[rank{number % 8}] 10:11:12.{number:07} {head} -n {number % shapes + 1} {tail}\n"


def measure(name: str, parts: Iterator[str], size: int) -> None:
    with tempfile.NamedTemporaryFile("w", suffix=".log") as log, tempfile.TemporaryFile() as out:
        written = 0
        while written < size:
            written += log.write(next(parts))
        log.flush()
        start = time.perf_counter()
        command = [sys.executable, "-m", "kernelscope", "gemm", "list", log.name, "--json", "--top", "1"]
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=out).pid, 0)
        wall = time.perf_counter() - start
        out.seek(0)
        assert status == 0
        assert json.load(out)["unread_count"] == 0
    cpu = usage.ru_utime + usage.ru_stime
    print(f"{name:44} {cpu:5.1f} CPU s {wall:5.1f} s {usage.ru_maxrss / 1024:4.0f} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of sample logs")
    parser.add_argument("--bytes", type=float, default=1e9)
    args = parser.parse_args()
    bench = args.data / "bench_qwen3_32b_first39.log"
    measure("bench lines, 13 shapes", repeated(bench), args.bytes)
    measure("bench lines, time stamps, 20,000 shapes", stamped(bench, 20_000), args.bytes)
    for name in (
        "rocblas_layer2.log",
        "profile_mask64_geko.yaml",
        "tunableop_pt211.csv",
        "bench_output_rocm64.txt",
        "cublaslt_level2.log",
        "cublas_api.log",
    ):
        measure(name, repeated(args.data / name), args.bytes)


if __name__ == "__main__":
    main()
