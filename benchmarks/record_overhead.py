"""Measures what `record` costs a launch-bound Llama generation, beside torch.profiler and CUPTI alone.

It also holds the recorder's count of dispatches against torch.profiler's. Needs an NVIDIA GPU, PyTorch and
transformers.

    python benchmarks/record_overhead.py FOLDER [SRC]

SRC is the src folder of another version, whose `record` is timed too.
"""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import zip_longest
from pathlib import Path
from statistics import median

from turns import KERNELSCOPE, Rival, serve, take_turns

from kernelscope.gemm.cuda.libraries import find_cuda_library
from kernelscope.launch.build import compile_c

PROCESSES = 4
# A machine's speed drifts within seconds, so the turns are short and many.
ROUNDS = 20
TOKENS = 8


def be_llama():
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {
        "hidden_size": 2048,
        "intermediate_size": 8192,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
    }
    held = {}

    def build():
        torch.manual_seed(0)
        with torch.device("cuda"):
            held["model"] = (
                LlamaForCausalLM(LlamaConfig(num_hidden_layers=8, **sizes)).to(torch.bfloat16).eval()
            )
            held["prompt"] = torch.randint(32000, (1, 64))
        generate()

    def with_stacks():
        build()
        profile(stacks=True)

    def without_stacks():
        profile()
        build()

    def pin():
        # Cores differ in speed too, so all rivals take their turns on one. Only this thread moves.
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

    def generate():
        began = time.perf_counter()
        held["model"].generate(
            held["prompt"], min_new_tokens=TOKENS, max_new_tokens=TOKENS, do_sample=False, pad_token_id=0
        )
        torch.cuda.synchronize()
        return time.perf_counter() - began

    def profile(stacks=False):
        kinds = torch.profiler.ProfilerActivity
        activities = [kinds.CUDA, kinds.CPU] if stacks else [kinds.CUDA]
        held["profiler"] = torch.profiler.profile(activities=activities, with_stack=stacks)
        held["profiler"].start()

    def count():
        held["profiler"].stop()
        events = held["profiler"].profiler.kineto_results.events()
        on_gpu = [event.name() for event in events if event.device_type() == torch.autograd.DeviceType.CUDA]
        return sum(not name.startswith(("Memcpy", "Memset")) for name in on_gpu)

    serve(
        build=build,
        pin=pin,
        generate=generate,
        with_stacks=with_stacks,
        without_stacks=without_stacks,
        count=count,
    )
    os._exit(0)  # a profiler that is still on would take long to hand its events over


def cupti_alone(library):
    compile_c(["-shared", str(Path(__file__).parent / "cupti_alone.c")], library)
    return ["env", f"CUDA_INJECTION64_PATH={library}", f"KERNELSCOPE_CUPTI={find_cuda_library('cupti')}"]


def main(folder, other=None):
    from kernelscope import open_capture
    from kernelscope.core.comparison import compare

    def recorder(name, *options):
        return [*KERNELSCOPE, "record", *options, "-o", folder / name, "--"]

    llama = [sys.executable, __file__, "--serve"]
    # Processes differ in speed by their luck with memory, so each side has several.
    prefixes = {
        "plain": [[]] * PROCESSES,
        "CUPTI alone": [cupti_alone(folder / "cupti_alone.so")] * 2,
        "record --no-python": [recorder(f"bare{number}", "--no-python") for number in range(PROCESSES)],
        "record": [recorder(f"whole{number}") for number in range(2)],
        "torch.profiler, GPU": [[]] * 2,
        "torch.profiler, stacks": [[]] * 2,
    }
    if other:
        path = f"PYTHONPATH={other}:{os.environ.get('PYTHONPATH', '')}"
        prefixes["the other version"] = [
            ["env", path, *recorder(f"other{number}")] for number in range(PROCESSES)
        ]
    sides = {name: [Rival([*prefix, *llama]) for prefix in each] for name, each in prefixes.items()}
    rivals = [rival for turn in zip_longest(*sides.values()) for rival in turn if rival]
    counted, profiled = Rival([*recorder("counted"), *llama]), Rival(llama)

    def start(rival):
        if rival in sides["torch.profiler, stacks"]:
            return rival.ask("with_stacks")
        return rival.ask("without_stacks" if rival in (profiled, *sides["torch.profiler, GPU"]) else "build")

    with ThreadPoolExecutor(len(rivals) + 2) as pool:
        list(pool.map(start, (*rivals, counted, profiled)))
        wanted = profiled.ask("count")
        list(pool.map(Rival.close, (profiled, counted)))
        take_turns(rivals, ["pin"], 1)
        times = dict(zip(rivals, take_turns(rivals, ["generate"], ROUNDS), strict=True))
        list(pool.map(Rival.close, rivals))

    capture = open_capture(folder / "counted")
    # Other work on the machine only ever adds time, so the fastest turns show the cost most sharply.
    turns = {
        name: [median(t) for t in zip(*map(times.get, side), strict=True)] for name, side in sides.items()
    }
    fastest = {name: median(min(times[rival]) for rival in side) for name, side in sides.items()}
    for name in sides:
        cost = compare(turns["plain"], turns[name])
        print(f"{name:24} all turns {cost.ratio:.3f} ({cost.low:.3f} to {cost.high:.3f}),", end=" ")
        print(f"fastest {fastest[name] / fastest['plain']:.3f} ({fastest[name] * 1e3:.1f} ms)")
    print(f"dispatches: {len(capture.dispatches)} recorded, {wanted} by torch.profiler")
    rows = capture.dispatches.select(["kernel", "code"]).to_pylist()
    kernels, bare = {row["kernel"] for row in rows}, {row["kernel"] for row in rows if not row["code"]}
    print(
        f"kernels: {len(kernels)}, of which {sum('nvjet' in k for k in kernels)} nvjet; without code: {len(bare)}"
    )


if __name__ == "__main__":
    be_llama() if "--serve" in sys.argv else main(*(Path(word).absolute() for word in sys.argv[1:]))
