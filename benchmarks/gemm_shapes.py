"""Times the bf16 linear layers of nvidia_shapes.csv from PyTorch, with cuBLAS's choice and through `apply`.

A time is the median of CUDA-graph replays of 40 calls on random data, with the weights rotated through 30
times the L2's size, or 240 copies. The rate at which `apply` reads them is a check: it must stay under the memory's.
Needs an NVIDIA GPU and PyTorch. It resumes from FOLDER.

    python benchmarks/gemm_shapes.py FOLDER [--budget SECONDS] [--only CLASS]
"""

import argparse
import csv
import subprocess
import sys
from itertools import cycle
from pathlib import Path
from statistics import geometric_mean, median

from turns import KERNELSCOPE, Rival, serve, take_turns

CALLS = 40
with (Path(__file__).parent / "nvidia_shapes.csv").open() as file:
    SHAPES = [
        (row["class"], [int(row[size]) for size in ("rows", "out_features", "in_features")])
        for row in csv.DictReader(file)
    ]


def be_pytorch():
    import torch

    held = {}

    def prepare(rows, outputs, inputs):
        held.clear()
        torch.manual_seed(0)
        copies = -(-30 * torch.cuda.get_device_properties(0).L2_cache_size // (2 * outputs * inputs))
        weights = [
            torch.randn(outputs, inputs, device="cuda", dtype=torch.bfloat16)
            for _ in range(min(max(copies, 2), 6 * CALLS))
        ]
        x = torch.randn(rows, inputs, device="cuda", dtype=torch.bfloat16)
        torch.nn.functional.linear(x, weights[0])
        # Small weights need several graphs to get through all their copies.
        graphs = [torch.cuda.CUDAGraph() for _ in range(-(-len(weights) // CALLS))]
        for number, graph in enumerate(graphs):
            with torch.cuda.graph(graph):
                for call in range(number * CALLS, (number + 1) * CALLS):
                    y = None
                    y = torch.nn.functional.linear(x, weights[call % len(weights)])
            graph.replay()
        held.update(graphs=cycle(graphs), weights=weights, last=(x, weights[call % len(weights)], y))

    def error():
        x, weights, y = held["last"]
        wanted = x.double() @ weights.double().T
        return float((y - wanted).norm() / wanted.norm())

    def time():
        events = [torch.cuda.Event(enable_timing=True) for _ in range(5)]
        for event in events:
            next(held["graphs"]).replay()
            event.record()
        torch.cuda.synchronize()
        return median(map(torch.cuda.Event.elapsed_time, events, events[1:])) * 1e3 / CALLS

    serve(prepare=prepare, error=error, time=time)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--budget", default=str(6 * len(SHAPES)))
    parser.add_argument("--only", choices=sorted({kind for kind, _ in SHAPES}))
    args = parser.parse_args()
    shapes = [(kind, shape) for kind, shape in SHAPES if args.only in (None, kind)]
    capture, tuning = args.folder / "capture", args.folder / "tuning"
    pytorch = [sys.executable, __file__, "--serve"]
    default = Rival(pytorch)
    if not capture.exists():
        recorded = Rival([*KERNELSCOPE, "record", "-o", capture, "--", *pytorch])
        for _, shape in shapes:
            recorded.ask("prepare", *shape)
        recorded.close()
    subprocess.run([*KERNELSCOPE, "gemm", "tune", capture, "-o", tuning, "--budget", args.budget], check=True)
    rivals = [default, Rival([*KERNELSCOPE, "apply", tuning, "--", *pytorch])]
    gains = {}
    print(
        f"{'class':8} {'rows x out x in':>20} {'cuBLAS us':>10} {'apply us':>10} {'speed-up':>8}  TB/s  errors"
    )
    for kind, shape in shapes:
        take_turns(rivals, ["prepare", *shape], 1)
        # The card's clock settles under load only after a while, so the first turns do not count.
        slowest = take_turns(rivals, ["time"], 3)[0][-1]
        before, after = map(median, take_turns(rivals, ["time"], 20 if slowest < 300 else 4))
        errors = [rival.ask("error") for rival in rivals]
        gains.setdefault(kind, []).append(before / after)
        size = " x ".join(map(str, shape))
        print(f"{kind:8} {size:>20} {before:10.1f} {after:10.1f} {before / after:8.3f}", end="  ")
        print(f"{2 * shape[1] * shape[2] / after / 1e6:4.2f}  {errors[0]:.2e} {errors[1]:.2e}", flush=True)
    for rival in rivals:
        rival.close()
    for kind, ratios in gains.items():
        print(f"{kind}: geometric mean {geometric_mean(ratios):.3f}, least {min(ratios):.3f}")


if __name__ == "__main__":
    be_pytorch() if "--serve" in sys.argv else main()
