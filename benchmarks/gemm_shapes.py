"""Times bf16 products from PyTorch under cuBLAS's default, three autotuners and `apply`, in turns.

A time is the median of CUDA-graph replays of 40 calls (4 above 0.2 TFLOP) on random data, with the weights
rotated through 30 times the L2's size, or 240 copies. Needs an NVIDIA GPU and PyTorch. It resumes from FOLDER:
remove times.json there to time again, and the two tunings to tune again.

    python benchmarks/gemm_shapes.py FOLDER [--only CLASS...] [--until STAGE]
"""

import argparse
import csv
import json
import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

from turns import KERNELSCOPE, Rival, in_turns

from kernelscope.core.files import write_atomic
from kernelscope.gemm.cuda.tuning import read_tuning

HERE = Path(__file__).parent
SERVER = [sys.executable, HERE / "gemm_rivals.py"]
RIVALS = ("default", "autotune", "suggested", "compile")
SECONDS_A_SHAPE = 1.5
SHAPES = {
    "{rows} x {out_features} x {in_features} {transposes}".format_map(row): (
        row["class"],
        [*(int(row[size]) for size in ("rows", "out_features", "in_features")), row["transposes"]],
    )
    for name in ("nvidia_shapes.csv", "gradient_shapes.csv")
    for row in ({"transposes": "TN"} | row for row in csv.DictReader((HERE / name).read_text().splitlines()))
}


def resumed(path, names, measure):
    """Give what a file holds by name, after measuring and adding what it lacks."""
    held = json.loads(path.read_text()) if path.exists() else {}
    for name in names:
        if name not in held:
            held[name] = measure(name)
            write_atomic(path, json.dumps(held).encode())
    return {name: held[name] for name in names}


def tune_ours(folder, names):
    """Tune twice, first with an empty compile cache. Give the seconds of each search."""
    if not (folder / "capture").exists():
        recorded = Rival([*KERNELSCOPE, "record", "-o", folder / "capture", "--", *SERVER])
        for name in names:
            recorded.ask("pose", *SHAPES[name][1])
            recorded.ask("tune", "default")
        recorded.close()
    caches = {
        "KERNELSCOPE_CACHE": str(folder / "cache"),
        "TRITON_CACHE_DIR": str(folder / "cache" / "triton"),
    }
    seconds = {}
    for state in ("cold", "warm"):
        tuning = folder / f"tuning-{state}"
        if state == "cold" and not tuning.exists():
            shutil.rmtree(folder / "cache", ignore_errors=True)
        if not tuning.exists() or not all(tuned.settled for tuned in read_tuning(tuning).gemms):
            command = [*KERNELSCOPE, "gemm", "tune", folder / "capture", "-o", tuning, "--rows", "exact"]
            subprocess.run(command, env=os.environ | caches, check=True, stdout=sys.stderr)
        seconds[f"apply, {state} cache"] = [tuned.seconds for tuned in read_tuning(tuning).gemms]
    return seconds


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


def report(results, card, seconds):
    gpu, bandwidth, rate = card
    print(f"{gpu}: {bandwidth / 1e12:.2f} TB/s in a copy, {rate / 1e12:.0f} TFLOP/s in a large product\n")
    print("Speed-ups over the default, and in brackets each time over the floor.\n")
    print(
        f"| class | rows x out x in | default, us | {' | '.join(RIVALS[1:])} | apply |\n|---|---|"
        + "---:|" * 5
    )
    classes = {}
    for name, result in results.items():
        kind, (m, n, k, _) = SHAPES[name]
        floor = 1e6 * max(2 * m * n * k / rate, 2 * (m * n + m * k + n * k) / bandwidth)
        us = [entrant["us"] for entrant in result.values()]
        cells = [
            f"{us[0]:.1f} ({us[0] / floor:.2f})",
            *(f"{us[0] / x:.2f} ({x / floor:.2f})" for x in us[1:]),
        ]
        print(f"| {kind} | {name.removesuffix(' TN')} | {' | '.join(cells)} |")
        classes.setdefault(kind, []).append(us)
    print(f"\n| class | {' | '.join(RIVALS[1:])} | apply | its least | its least against the best rival |")
    print("|---|" + "---:|" * 6)
    for kind, rows in classes.items():
        means = [geometric_mean(us[0] / us[place] for us in rows) for place in range(1, 5)]
        least = min(us[0] / us[-1] for us in rows), min(min(us[:-1]) / us[-1] for us in rows)
        print(f"| {kind} | {' | '.join(f'{figure:.3f}' for figure in (*means, *least))} |")
    print("\n| tuner | median seconds a shape | most |\n|---|---:|---:|")
    for tuner, spent in seconds.items():
        print(f"| {tuner} | {median(spent):.2f} | {max(spent):.2f} |")
    ratios = [result["apply"]["error"] / result["default"]["error"] for result in results.values()]
    wrong = [
        f"{e} on {name}"
        for name, result in results.items()
        for e, x in result.items()
        if not x["error"] < 1e-2
    ]
    print(
        f"\nThe error of apply against float64 is at most {max(ratios):.3f} of the default's. Wrong: {wrong or 'none'}"
    )


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=lambda text: Path(text).resolve())
    parser.add_argument("--only", nargs="+", choices=sorted({kind for kind, _ in SHAPES.values()}))
    parser.add_argument("--until", choices=("compile", "tune"), help="stop after this tuner")
    args = parser.parse_args()
    names = [name for name, (kind, _) in SHAPES.items() if not args.only or kind in args.only]
    plain = Rival([*SERVER, "--library"], TORCHINDUCTOR_CACHE_DIR=str(args.folder / "inductor"))

    def compile_shape(name):
        plain.ask("pose", *SHAPES[name][1])
        return plain.ask("tune", "compile")

    # torch.compile keeps its choices in its cache, from which the timing takes them.
    seconds = {"compile": resumed(args.folder / "compile.json", names, compile_shape).values()}
    if args.until != "compile":
        seconds |= tune_ours(args.folder, names)
    if not args.until:
        applied = Rival([*KERNELSCOPE, "apply", args.folder / "tuning-warm", "--", *SERVER])
        card = resumed(args.folder / "times.json", ["card"], lambda _: plain.ask("ceilings"))["card"]
        results = resumed(args.folder / "times.json", names, partial(time_shape, plain, applied))
        applied.close()
        quick = {rival: [result[rival]["seconds"] for result in results.values()] for rival in RIVALS[1:3]}
        report(results, card, quick | seconds)
    plain.close()


if __name__ == "__main__":
    main()
