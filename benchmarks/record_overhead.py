"""Measures what `record` costs a launch-bound Llama generation, and holds its counts against torch.profiler's.

Needs an NVIDIA GPU, PyTorch and transformers.

    python benchmarks/record_overhead.py FOLDER
"""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from turns import KERNELSCOPE, Rival, serve, take_turns

PROCESSES = 3
# A machine's speed drifts within seconds, so the turns are short and many.
ROUNDS = 36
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
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
            build()
        events = profiler.profiler.kineto_results.events()
        on_gpu = [event.name() for event in events if event.device_type() == torch.autograd.DeviceType.CUDA]
        return sum(not name.startswith(("Memcpy", "Memset")) for name in on_gpu)

    serve(build=build, pin=pin, generate=generate, profile=profile)


def main(folder):
    from kernelscope import open_capture
    from kernelscope.core.comparison import compare

    llama = [sys.executable, __file__, "--serve"]
    # Processes differ in speed by their luck with memory, so each side has several.
    plain = [Rival(llama) for _ in range(PROCESSES)]
    *recorded, counted = (
        Rival([*KERNELSCOPE, "record", "-o", folder / str(number), "--", *llama])
        for number in range(PROCESSES + 1)
    )
    profiled = Rival(llama)
    with ThreadPoolExecutor(2 * PROCESSES + 2) as pool:
        profile = pool.submit(profiled.ask, "profile")
        list(pool.map(lambda rival: rival.ask("build"), (*plain, *recorded, counted)))
        wanted = profile.result()
        list(pool.map(Rival.close, (profiled, counted)))
    take_turns([*plain, *recorded], ["pin"], 1)
    times = take_turns([*plain, *recorded], ["generate"], ROUNDS)
    with ThreadPoolExecutor(2 * PROCESSES) as pool:
        list(pool.map(Rival.close, plain + recorded))

    sides = (times[:PROCESSES], times[PROCESSES:])
    slowdown = compare(*([median(turn) for turn in zip(*side, strict=True)] for side in sides))
    print(
        "seconds a generation, plain and recorded:", *([round(median(t), 4) for t in side] for side in sides)
    )
    print(f"slow-down: {slowdown.ratio:.3f} ({slowdown.low:.3f} to {slowdown.high:.3f})")
    capture = open_capture(folder / str(PROCESSES))
    print(f"dispatches: {len(capture.dispatches)} recorded, {wanted} by torch.profiler")
    rows = capture.dispatches.select(["kernel", "code"]).to_pylist()
    kernels, bare = {row["kernel"] for row in rows}, {row["kernel"] for row in rows if not row["code"]}
    print(
        f"kernels: {len(kernels)}, of which {sum('nvjet' in k for k in kernels)} nvjet; without code: {len(bare)}"
    )


if __name__ == "__main__":
    be_llama() if "--serve" in sys.argv else main(Path(sys.argv[1]))
