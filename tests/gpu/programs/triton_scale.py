"""Prints what a Triton kernel makes of 2, by a launch and by a graph."""

import torch
import triton
import triton.language as tl


@triton.jit
def scale(x, y):
    at = tl.arange(0, 32)
    tl.store(y + at, tl.load(x + at) * 3.0)


x, y, z = torch.full((3, 32), 2.0, device="cuda")
scale[(1,)](x, y)
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    scale[(1,)](x, z)
graph.replay()
print(f"{y[0].item():g} {z[0].item():g}")
