"""Check a PyTorch matrix product against the CPU's, and time it."""

from __future__ import annotations

import argparse
import json
import sys
import time
from collections.abc import Callable

import torch

# Relative error allowed: a few roundings of the type. float32 has room for a stack that computes it as TF32.
TOLERANCES = {"float16": 4e-3, "bfloat16": 2e-2, "float32": 2e-3, "tf32": 2e-3, "float64": 1e-10}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["check", "gemm", "copy"])
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--dtype", choices=TOLERANCES, default="float16")
    parser.add_argument("--blas")
    parser.add_argument("--size", type=int, default=512)
    parser.add_argument("--seconds", type=float, default=1)
    parser.add_argument("--windows", type=int, default=1)
    args = parser.parse_args()
    prepare(args)
    (copy if args.job == "copy" else multiply)(args)
    print("SUCCESS: the result is right")


def prepare(args: argparse.Namespace) -> None:
    print("PyTorch version:", torch.__version__, flush=True)
    facts = {"device": "cpu"}
    if args.blas == "ck" and not torch.version.hip:
        # Some CUDA builds accept the name, and then run cuBLAS under it.
        sys.exit("Cannot set preferred BLAS library to ck: only ROCm builds of PyTorch have it")
    if args.blas:
        torch.backends.cuda.preferred_blas_library(args.blas)
    if args.device != "cpu":
        facts = {"device": torch.cuda.get_device_name(), "cuda": torch.version.cuda, "hip": torch.version.hip}
        if hasattr(torch.backends.cuda, "preferred_blas_library"):
            facts["blas"] = torch.backends.cuda.preferred_blas_library().name
    if args.dtype == "tf32":
        torch.backends.cuda.matmul.allow_tf32 = True
    print(json.dumps(facts), flush=True)


def multiply(args: argparse.Namespace) -> None:
    torch.manual_seed(0)
    dtype = getattr(torch, args.dtype.replace("tf32", "float32"))
    a, b = (torch.randn(args.size, args.size, device=args.device, dtype=dtype) for _ in range(2))
    product = a @ b
    for _ in range(args.windows if args.job == "gemm" else 0):
        rate = calls_per_second(lambda: torch.matmul(a, b, out=product), args)
        say(f"gemm {args.size}", 2 * args.size**3 * rate / 1e12, "TFLOPS")
    # A large product is checked on a grid of rows and columns. An odd step meets every lane of a tile.
    step = args.size // 512 | 1
    right = a[::step].cpu().double() @ b[:, ::step].cpu().double()
    error = float((product[::step, ::step].cpu().double() - right).norm() / right.norm())
    if not error <= TOLERANCES[args.dtype]:
        sys.exit(f"wrong result: relative error {error:.3g}, where {TOLERANCES[args.dtype]:g} is allowed")


def copy(args: argparse.Namespace) -> None:
    source = torch.rand(1 << 27, device=args.device)  # 512 MiB: more than any cache.
    target = torch.empty_like(source)
    rate = calls_per_second(lambda: target.copy_(source), args)
    say("copy, read and written", 2 * source.numel() * source.element_size() * rate / 1e9, "GB/s")
    if not torch.equal(source, target):
        sys.exit("wrong result: the copy differs from its source")


def calls_per_second(work: Callable[[], object], args: argparse.Namespace) -> float:
    def timed(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            work()
        if args.device != "cpu":
            torch.cuda.synchronize()
        return time.perf_counter() - start

    timed(1)
    batch = 1
    # This warms up, and finds a batch so long that the wait at its end does not count.
    while timed(batch) < args.seconds / 8:
        batch *= 2
    calls, spent = 0, 0.0
    while spent < args.seconds:
        calls, spent = calls + batch, spent + timed(batch)
    return calls / spent


def say(test: str, value: float, unit: str) -> None:
    print(json.dumps({"test": test, "value": value, "unit": unit}), flush=True)


if __name__ == "__main__":
    main()
