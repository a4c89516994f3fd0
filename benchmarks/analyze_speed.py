"""CPU time and memory of `analyze` on large inputs, beside rocprof-compute where --peer names it.

    python benchmarks/analyze_speed.py WORKLOAD [--peer "python /path/to/rocprof-compute"]

WORKLOAD is a wide MI300X workload folder. Its real rows are repeated, with new ids and times.
"""

import argparse
import csv
import io
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def repeat_workload(source: Path, folder: Path, count: int) -> Path:
    folder.mkdir()
    shutil.copyfile(source / "sysinfo.csv", folder / "sysinfo.csv")
    for file in [source / "pmc_perf.csv", *source.glob("SQ_*.csv")]:
        header, *rows = csv.reader(file.read_text().splitlines())
        start, end = header.index("Start_Timestamp"), header.index("End_Timestamp")
        shapes = []
        for row in rows:
            length = int(row[end]) - int(row[start])
            row[header.index("Dispatch_ID")], row[start], row[end] = "{0}", "{1}", "{2}"
            csv.writer(text := io.StringIO(), lineterminator="\n").writerow(row)
            shapes.append((text.getvalue(), length))
        with (folder / file.name).open("w") as out:
            out.write(",".join(header) + "\n")
            for index in range(count):
                shape, length = shapes[index % len(shapes)]
                begin = 716165268071613 + 40_000 * index
                out.write(shape.format(index, begin, begin + length))
    return folder


def write_trace(folder: Path, count: int) -> None:
    """Make a capture of 200 kernels with noisy times, every tenth of them with a period."""
    import numpy as np
    import pyarrow as pa

    from kernelscope.profile.capture import DISPATCHES, Capture, CaptureInfo, make_table, write_capture

    ids, random = np.arange(count), np.random.default_rng(0)
    kernel = ids % 200
    slow = (kernel % 10 == 0) & (ids // 200 % 6 == 5)
    lengths = (2000 * (1 + kernel % 17) * (1 + 3 * slow) * random.lognormal(0, 0.05, count)).astype(np.int64)
    ends = np.cumsum(lengths + 500)
    columns = {
        "id": ids,
        "kernel": pa.DictionaryArray.from_arrays(kernel.astype(np.int32), [f"kernel{n}" for n in range(200)]),
        "start_ns": ends - lengths,
        "end_ns": ends,
        **dict.fromkeys(("device", "process", "shared_bytes"), ids * 0),
        **dict.fromkeys(("stream", "grid_y", "grid_z", "block_y", "block_z"), ids * 0 + 1),
        **dict.fromkeys(("grid_x", "block_x", "registers"), kernel + 32),
    }
    write_capture(Capture(CaptureInfo(source="benchmark"), make_table(DISPATCHES, columns)), folder)


def measure(label: str, *command: object, runs: int = 1) -> None:
    """Print the figures of the run with the median CPU time."""
    cpu, wall, kib, status = sorted(_run(command) for _ in range(runs))[runs // 2]
    print(
        f"{label:58}{cpu:7.2f} CPU s{wall:7.2f} s{kib / 1024:7.0f} MB{'  FAILED' if status else ''}",
        flush=True,
    )


def _run(command: tuple[object, ...]) -> tuple[float, float, int, int]:
    began = time.perf_counter()
    process = subprocess.Popen([*map(str, command)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    return usage.ru_utime + usage.ru_stime, time.perf_counter() - began, usage.ru_maxrss, status


def compile_bytecode(scratch: Path, *warm_ups: list[object]) -> None:
    """Do as pip does with what it installs, which a development environment may not have."""
    os.environ["PYTHONPYCACHEPREFIX"] = str(scratch / "bytecode")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    for warm_up in warm_ups:
        subprocess.run([*map(str, warm_up)], capture_output=True, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", type=Path)
    parser.add_argument("--peer", type=shlex.split, help="the command that runs rocprof-compute")
    parser.add_argument(
        "--peer-large", action="store_true", help="run rocprof-compute on 100,000 too: needs 10 GB"
    )
    parser.add_argument("--write-trace", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.write_trace:
        write_trace(args.workload, 1_000_000)
        return
    ours = (sys.executable, "-m", "kernelscope", "analyze")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        os.environ["KERNELSCOPE_CACHE"] = str(scratch / "cache")
        small = repeat_workload(args.workload, scratch / "small", 300)
        peer = [[*args.peer, "analyze", "--help"]] if args.peer else []
        compile_bytecode(scratch, [*ours, args.workload], *peer)
        measure("full report, 300 dispatches", *ours, small)
        if args.peer:
            measure("  rocprof-compute", *args.peer, "analyze", "-p", small)
        large = repeat_workload(args.workload, scratch / "large", 100_000)
        size, panel = (large / "pmc_perf.csv").stat().st_size / 1e9, ("-k", 0, "-b", 17)
        measure(f"one kernel's L2 panel, 100,000 dispatches ({size:.2f} GB)", *ours, large, *panel)
        measure("  asked again", *ours, large, *panel)
        if args.peer and args.peer_large:
            measure("  rocprof-compute", *args.peer, "analyze", "-p", large, *panel)
        # In a process of its own, since a child's peak memory starts from its parent's.
        subprocess.run([sys.executable, __file__, scratch / "trace", "--write-trace"], check=True)
        measure("a capture of 1,000,000 dispatches", *ours, scratch / "trace")
        measure("  with --html", *ours, scratch / "trace", "--html", scratch / "page.html")
        print(f"  the page has {(scratch / 'page.html').stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
