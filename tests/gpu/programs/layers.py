"""A PyTorch program with every kind of GEMM call: eager, from threads on their own streams, and in a graph."""

import sys
from concurrent.futures import ThreadPoolExecutor

import torch

torch.manual_seed(0)


def random(*shape, dtype=torch.bfloat16):
    return torch.randn(*shape, device="cuda", dtype=dtype)


PRODUCTS = [
    (torch.nn.functional.linear, random(512, 4099), random(4096, 4099)),
    (torch.nn.functional.linear, random(1, 4096), random(4096, 4096), random(4096)),
    (torch.addmm, *(random(*shape, dtype=torch.half) for shape in ((1024, 3001), (1024, 512), (512, 3001)))),
    (torch.bmm, random(6, 129, 257, dtype=torch.float), random(6, 257, 131, dtype=torch.float)),
]


def run_all():
    return [function(*operands) for function, *operands in PRODUCTS]


def on_own_stream(_):
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.empty(1, device="cuda").zero_()
        return [run_all() for _ in range(5)][-1]


if "--profile" in sys.argv:
    with torch.profiler.profile():
        run_all()
first = run_all()
torch.cuda.synchronize()
with ThreadPoolExecutor(3) as pool:
    threaded = list(pool.map(on_own_stream, range(3)))
torch.cuda.synchronize()
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    captured = run_all()
for _ in range(4):
    graph.replay()
torch.cuda.synchronize()

for (function, *operands), *results in zip(PRODUCTS, first, captured, *threaded, strict=True):
    wanted = function(*(operand.cpu().float() for operand in operands))
    limit = {torch.bfloat16: 3e-3, torch.half: 4e-4, torch.float: 2e-6}[results[0].dtype]
    errors = [float((result.cpu() - wanted).norm() / wanted.norm()) for result in results]
    assert max(errors) < limit, errors
print("right")
