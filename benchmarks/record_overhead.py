"""Measures what `record` costs a launch-bound Llama generation, beside torch.profiler and CUPTI alone.

It also holds the recorder's count of dispatches against torch.profiler's. Needs an NVIDIA GPU, PyTorch and
transformers.

    python benchmarks/record_overhead.py FOLDER
"""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from turns import KERNELSCOPE, Rival, serve, take_turns

from kernelscope.gemm.cuda.libraries import find_cuda_library
from kernelscope.launch.build import compile_c

PROCESSES = 2
# A machine's speed drifts within seconds, so the turns are short and many.
ROUNDS = 14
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

    def profile():
        held["profiler"] = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA])
        held["profiler"].start()
        build()

    def count():
        held["profiler"].stop()
        events = held["profiler"].profiler.kineto_results.events()
        on_gpu = [event.name() for event in events if event.device_type() == torch.autograd.DeviceType.CUDA]
        return sum(not name.startswith(("Memcpy", "Memset")) for name in on_gpu)

    serve(build=build, pin=pin, generate=generate, profile=profile, count=count)
    os._exit(0)  # a profiler that is still on would take long to hand its events over


def cupti_alone(library, *flags):
    compile_c(["-shared", *flags, str(Path(__file__).parent / "cupti_alone.c")], library)
    return ["env", f"CUDA_INJECTION64_PATH={library}", f"KERNELSCOPE_CUPTI={find_cuda_library('cupti')}"]


def main(folder):
    from kernelscope import open_capture
    from kernelscope.core.comparison import compare

    def recorder(name):
        return [*KERNELSCOPE, "record", "-o", folder / str(name), "--"]

    llama = [sys.executable, __file__, "--serve"]
    # Processes differ in speed by their luck with memory, so each side has several.
    prefixes = {
        "plain": [[]] * PROCESSES,
        "record": [recorder(number) for number in range(PROCESSES)],
        "CUPTI alone": [cupti_alone(folder / "concurrent.so")] * PROCESSES,
        "CUPTI alone, serial": [cupti_alone(folder / "serial.so", "-DKIND=3")] * PROCESSES,
        "torch.profiler": [[]] * PROCESSES,
    }
    sides = {name: [Rival([*prefix, *llama]) for prefix in each] for name, each in prefixes.items()}
    rivals = [rival for turn in zip(*sides.values(), strict=True) for rival in turn]
    counted, profiled = Rival([*recorder("counted"), *llama]), Rival(llama)

    def start(rival):
        rival.ask("profile" if rival in (profiled, *sides["torch.profiler"]) else "build")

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
        print(f"{name:20} all turns {cost.ratio:.3f} ({cost.low:.3f} to {cost.high:.3f}),", end=" ")
        print(f"fastest {fastest[name] / fastest['plain']:.3f} ({fastest[name] * 1e3:.1f} ms)")
    print(f"dispatches: {len(capture.dispatches)} recorded, {wanted} by torch.profiler")
    rows = capture.dispatches.select(["kernel", "code"]).to_pylist()
    kernels, bare = {row["kernel"] for row in rows}, {row["kernel"] for row in rows if not row["code"]}
    print(
        f"kernels: {len(kernels)}, of which {sum('nvjet' in k for k in kernels)} nvjet; without code: {len(bare)}"
    )


if __name__ == "__main__":
    be_llama() if "--serve" in sys.argv else main(Path(sys.argv[1]).absolute())
