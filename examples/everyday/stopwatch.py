"""Prints a loop's steady time per step. The benchmark reads this, so that it does not rest on kernelscope's clock."""

import gc
import os
import time

import torch


def timed(batches, warm_up):
    """Give the batches, and at their end print the mean time of those after the warm-up."""
    for count, batch in enumerate(batches):
        if count == warm_up:
            torch.cuda.synchronize()
            if "STOPWATCH_WAITS" in os.environ:  # The benchmark warms its variants up side by side.
                gc.collect()
                print("warm", flush=True)
                input()
            began = time.perf_counter()
        yield batch
    torch.cuda.synchronize()
    print(f"{(time.perf_counter() - began) / (count + 1 - warm_up) * 1e3:.3f} ms a step")
