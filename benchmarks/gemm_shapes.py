"""Times bf16 products from PyTorch under cuBLAS's default, three autotuners and `apply`, in turns.

A time is the median of CUDA-graph replays of 40 calls (4 above 0.2 TFLOP) on random data, with the weights
rotated through 30 times the L2's size, or 240 copies. Needs an NVIDIA GPU and PyTorch. It resumes from FOLDER:
remove times.json there to time again, and tuning/ to tune again with a warm compile cache. The first tuning starts
with an empty one.

    python benchmarks/gemm_shapes.py FOLDER [--only CLASS...] [--jobs N]
"""

import argparse
import csv
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from queue import LifoQueue
from statistics import geometric_mean, median

from turns import KERNELSCOPE, Rival, in_turns

from kernelscope.core.files import write_atomic
from kernelscope.gemm.cuda.tuning import read_tuning

HERE = Path(__file__).parent
SERVER = [sys.executable, HERE / "gemm_rivals.py"]
RIVALS = ("default", "autotune", "suggested", "compile")
SECONDS_A_SHAPE = 1.5
# By Gemm.label: m is a layer's outputs, n its rows (tokens) and k its inputs.
SHAPES = {
    "{transposes} {out_features}x{rows}x{in_features}".format_map(row): (
        row["class"],
        [*(int(row[size]) for size in ("rows", "out_features", "in_features")), row["transposes"]],
    )
    for name in ("nvidia_shapes.csv", "gradient_shapes.csv")
    for row in ({"transposes": "TN"} | row for row in csv.DictReader((HERE / name).read_text().splitlines()))
}


def resumed(path, names, measure, jobs=1):
    """Give what a file holds by name, after measuring and adding what it lacks."""
    held = json.loads(path.read_text()) if path.exists() else {}
    lacking = [name for name in names if name not in held]
    with ThreadPoolExecutor(jobs) as threads:
        for name, result in zip(lacking, threads.map(measure, lacking), strict=True):
            held[name] = result
            write_atomic(path, json.dumps(held))
    return {name: held[name] for name in names}


def tune_torch(folder, names, jobs, settings):
    """Fill torch.compile's cache, from which the timing takes its choices. Give the seconds of each shape."""
    idle = LifoQueue()
    for _ in range(jobs):
        idle.put(None)

    def tune(name):
        process = idle.get() or Rival([*SERVER, "--lock", folder / "gpu.lock"], **settings)
        try:
            return process.ask("compile", *SHAPES[name][1])
        finally:
            idle.put(process)

    seconds = resumed(folder / "compile.json", names, tune, jobs)
    for process in filter(None, idle.queue):
        process.close()
    return seconds.values()


def record(folder):
    if not (folder / "capture").exists():
        recorded = Rival([*KERNELSCOPE, "record", "-o", folder / "capture", "--", *SERVER])
        for _, shape in SHAPES.values():
            recorded.ask("pose", *shape)
            recorded.ask("tune", "default")
        recorded.close()


def tune_ours(folder):
    """Give each shape's search."""
    caches = {
        "KERNELSCOPE_CACHE": str(folder / "cache"),
        "TRITON_CACHE_DIR": str(folder / "cache" / "triton"),
    }
    shutil.rmtree(folder / "cache" / "winners", ignore_errors=True)
    command = [*KERNELSCOPE, "gemm", "tune", folder / "capture", "-o", folder / "tuning", "--rows", "exact"]
    subprocess.run(command, env=os.environ | caches, check=True, stdout=sys.stderr)
    gemms = read_tuning(folder / "tuning").gemms
    return {x.gemm.label.removesuffix(" bf16"): x for x in gemms}


def time_shape(plain, applied, name):
    """Give each entrant's microseconds, error and seconds of tuning."""
    entrants = {rival: (plain, rival) for rival in RIVALS} | {"apply": (applied, "default")}
    for process in (plain, applied):
        process.ask("pose", *SHAPES[name][1])
    seconds = [process.ask("enter", rival) for process, rival in entrants.values()]
    # The card's clock settles under load only after a while, so the first turns do not count.
    first = in_turns([partial(process.ask, "time", rival, 1) for process, rival in entrants.values()], 2)
    repeats = [3 if us[-1] < 100 else 1 for us in first]
    a_round = sum(us[-1] * 40e-6 * (count + 1) for us, count in zip(first, repeats, strict=True))
    timers = [
        partial(p.ask, "time", rival, n) for (p, rival), n in zip(entrants.values(), repeats, strict=True)
    ]
    times = in_turns(timers, 2 * min(max(round(SECONDS_A_SHAPE / a_round / 2), 3), 10))
    return {
        entrant: {"us": median(us), "error": process.ask("error", rival), "seconds": spent}
        for (entrant, (process, rival)), us, spent in zip(entrants.items(), times, seconds, strict=True)
    }


def report(results, card, seconds, searches):
    gpu, bandwidth, rate = card
    print(f"{gpu}: {bandwidth / 1e12:.2f} TB/s in a copy, {rate / 1e12:.0f} TFLOP/s in a large product\n")
    print("Speed-ups over the default, and in brackets each time over the floor.")
    print("`apart` is the tuner's own figure with another kernel between the calls.\n")
    print(f"| class | m x n x k | default, us | {' | '.join(RIVALS[1:])} | apply | apart | winner |")
    print("|---|---|" + "---:|" * 6 + "---|")
    classes = {}
    for name, result in results.items():
        (kind, (n, m, k, _)), winner = SHAPES[name], searches[name].winner
        floor = 1e6 * max(2 * m * n * k / rate, 2 * (m * n + m * k + n * k) / bandwidth)
        us, apart = [entrant["us"] for entrant in result.values()], winner.speedup_apart if winner else 1
        cells = [
            f"{us[0]:.1f} ({us[0] / floor:.2f})",
            *(f"{us[0] / x:.2f} ({x / floor:.2f})" for x in us[1:]),
        ]
        cells += [f"{apart:.2f}", winner.source if winner else "none"]
        print(f"| {kind} | {name} | {' | '.join(cells)} |")
        classes.setdefault(kind, []).append([*(us[0] / x for x in us[1:]), apart, min(us[:-1]) / us[-1]])
    print(
        f"\n| class | {' | '.join(RIVALS[1:])} | apply | apart | apply's worst | its worst against the best rival |"
    )
    print("|---|" + "---:|" * 7)
    for kind, rows in classes.items():
        *gains, against_best = zip(*rows, strict=True)
        figures = (*map(geometric_mean, gains), min(gains[3]), min(against_best))
        print(f"| {kind} | {' | '.join(f'{figure:.3f}' for figure in figures)} |")
    print("\n| tuner | median seconds a shape | most |\n|---|---:|---:|")
    for tuner, spent in seconds.items():
        print(f"| {tuner} | {median(spent):.2f} | {max(spent):.2f} |")
    ratios = [result["apply"]["error"] / result["default"]["error"] for result in results.values()]
    print(f"\nThe error of apply against float64 is at most {max(ratios):.3f} of the default's.")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=lambda text: Path(text).resolve())
    parser.add_argument("--only", nargs="+", choices=sorted({kind for kind, _ in SHAPES.values()}))
    parser.add_argument(
        "--jobs", type=int, default=1, help="torch.compile processes, whose seconds then include waiting"
    )
    args = parser.parse_args()
    folder, names = (
        args.folder,
        [name for name, (kind, _) in SHAPES.items() if not args.only or kind in args.only],
    )
    folder.mkdir(parents=True, exist_ok=True)
    settings = {"TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor")}
    if args.jobs > 1:
        settings["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    plain = Rival([*SERVER, "--library"], **settings)
    compiling = tune_torch(folder, names, args.jobs, settings)
    record(folder)
    searches = tune_ours(folder)
    applied = Rival([*KERNELSCOPE, "apply", folder / "tuning", "--", *SERVER])
    card = resumed(folder / "times.json", ["card"], lambda _: plain.ask("ceilings"))["card"]
    results = resumed(folder / "times.json", names, partial(time_shape, plain, applied))
    applied.close()
    plain.close()
    seconds = {rival: [result[rival]["seconds"] for result in results.values()] for rival in RIVALS[1:3]}
    seconds |= {"compile": compiling, "apply": [searches[name].seconds for name in names]}
    report(results, card, seconds, searches)
    wrong = [
        f"{e} on {name}"
        for name, result in results.items()
        for e, x in result.items()
        if not x["error"] < 1e-2
    ]
    return f"wrong results: {', '.join(wrong)}" if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
