"""Seeded PyTorch programs that use GEMMs in every way that cuBLAS allows.

drawn.py survey                       call each product, and print those that leave the workspace alone
drawn.py graphs                       print the shape of a graph that holds each product
drawn.py run COUNT SURVEY OUT.npz     run COUNT programs, and save a sketch of each output and the canaries
"""

import ctypes
import json
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import torch
from torch.nn.functional import linear

BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32
# The form of the call, then rows, outputs, inputs and type.
PRODUCTS = [
    ("linear", 1024, 1024, 511, BF16),
    ("linear", 768, 1001, 256, BF16),
    ("linear", 512, 768, 256, F16),
    ("linear", 1, 2048, 512, BF16),
    ("linear", 8, 3001, 256, BF16),
    ("linear", 64, 256, 8192, BF16),
    ("bias", 4, 1024, 1024, F16),
    ("bias", 640, 1024, 384, BF16),
    ("bias", 700, 520, 333, F16),
    ("in place", 900, 515, 264, BF16),
    ("in place", 256, 1024, 512, F16),
    ("in place", 384, 384, 2048, F32),
    ("gram", 1000, 1000, 259, BF16),
    ("gram", 512, 512, 4096, F16),
    ("chain", 16, 512, 512, BF16),
    ("chain", 384, 512, 512, BF16),
    ("chain", 800, 515, 515, BF16),
    ("fenced", 1000, 777, 257, F16),
    ("fenced", 2, 1536, 768, BF16),
    ("fenced", 320, 640, 320, BF16),
    ("blocks", 512, 256, 256, BF16),
    ("blocks", 1024, 509, 384, BF16),
    ("batched", 257, 131, 129, BF16),
    ("batched", 128, 256, 64, F16),
]
MARK, FENCE = 7, 1 << 14
WORKSPACE_BYTES = 32 << 20


class Program:
    def __init__(self, seed, without_workspace=()):
        self.draw, self.outputs, self.canaries = random.Random(seed), [], []
        self.without_workspace = [PRODUCTS[index] for index in without_workspace]
        torch.manual_seed(seed)

    def canary(self, count, dtype=torch.uint8):
        self.canaries.append(torch.full((count,), MARK, device="cuda", dtype=dtype))

    def call_of(self, product):
        """Make operands, and give a function that multiplies them and returns a new tensor."""
        form, rows, outputs, inputs, dtype = product

        def new(*shape):
            return torch.randn(*shape, device="cuda", dtype=dtype)

        x, w = new(rows, inputs), new(outputs, inputs) / inputs**0.5
        if form == "bias":
            bias = new(outputs)
            return lambda: linear(x, w, bias)
        if form == "in place":
            total = new(rows, outputs)
            return lambda: total.addmm_(x, w.T, beta=0.5).clone()
        if form == "gram":
            return lambda: x @ x.T
        if form == "chain":
            # The weights change just before they are read, and each product feeds the next.
            return lambda: linear(linear(linear(x, w.neg_()), w), w)
        if form == "fenced":
            whole = torch.full((rows * outputs + 2 * FENCE,), MARK, device="cuda", dtype=dtype)
            self.canaries += [whole[:FENCE], whole[-FENCE:]]
            return lambda: torch.mm(x, w.T, out=whole[FENCE:-FENCE].view(rows, outputs)).clone()
        if form == "blocks":
            both = new(rows, inputs + outputs)
            return lambda: torch.mm(both[:, :inputs], w.T, out=both[:, inputs:])._base.clone()
        if form == "batched":
            xs, ws = new(6, rows, inputs), new(6, inputs, outputs)
            return lambda: torch.bmm(xs, ws)
        return lambda: linear(x, w)

    def work(self, products=PRODUCTS):
        """Give a function that runs a few drawn products several times over."""
        calls = [self.call_of(product) for product in self.draw.choices(products, k=self.draw.randint(1, 3))]
        calls *= self.draw.randint(1, 4)
        self.canary(1 << 20)
        torch.cuda.synchronize()
        return lambda: [call() for call in calls]

    def eager(self):
        self.outputs += self.work()()

    def streams(self):
        lanes = [(torch.cuda.Stream(), self.work()) for _ in range(self.draw.randint(2, 4))]
        for stream, work in lanes * 2:
            with torch.cuda.stream(stream):
                self.outputs += work()

    def threads(self):
        def run(lane):
            stream, work = lane
            with torch.cuda.stream(stream):
                torch.zeros(1, device="cuda")
                return work() + work()

        lanes = [(self.draw.choice([None, torch.cuda.Stream()]), self.work()) for _ in range(3)]
        with ThreadPoolExecutor(len(lanes)) as pool:
            self.outputs += [output for outputs in pool.map(run, lanes) for output in outputs]

    def graphs(self):
        """Replay graphs at once. Captured on one stream they share a workspace, which only some products allow."""
        shared = self.draw.random() < 0.7

        def lane():
            work = self.work(self.without_workspace if shared else PRODUCTS)
            return torch.cuda.Stream(), work, *capture(work, None if shared else torch.cuda.Stream())

        lanes = [lane() for _ in range(self.draw.randint(2, 3))]
        for _ in range(2):
            for stream, _, graph, outputs in lanes * 2:
                with torch.cuda.stream(stream):
                    graph.replay()
                    self.outputs += [output.clone() for output in outputs]
            # A graph that is dropped gives its scratch to the next one.
            lanes[0] = lane()

    def freed_workspace(self, work=None):
        work, stream = work or self.work(self.without_workspace), torch.cuda.Stream()
        with torch.cuda.stream(stream):
            work()
        graph, outputs = capture(work, stream)
        torch._C._cuda_clearCublasWorkspaces()
        with torch.cuda.stream(stream):
            for _ in range(3):
                self.canary(WORKSPACE_BYTES)
            graph.replay()
            self.outputs += [output.clone() for output in outputs]
        torch.cuda.synchronize()

    def reduce_overhead(self):
        for _ in range(3):
            x, first, second = (
                torch.randn(shape, device="cuda", dtype=BF16) for shape in ((1024, 511),) * 2 + ((512, 511),)
            )
            torch.compiler.cudagraph_mark_step_begin()
            self.outputs += [output.clone() for output in compiled()(x, first, second)]
            self.canary(1 << 20)

    def memory_pressure(self):
        work = self.work()
        work()
        # Freed into PyTorch's cache, this serves the outputs while the driver has next to nothing.
        reserve = torch.empty(128 << 20, device="cuda", dtype=torch.uint8)
        left = self.draw.choice([8, 64]) << 20
        hog = torch.empty(torch.cuda.mem_get_info()[0] - left, device="cuda", dtype=torch.uint8)
        del reserve
        self.outputs += work()
        graph, outputs = capture(work, None)
        graph.replay()
        self.outputs += [output.clone() for output in outputs]
        torch.cuda.synchronize()
        del hog
        torch.cuda.empty_cache()

    def run(self):
        scenes = [self.eager, self.streams, self.threads, self.graphs, self.graphs, self.freed_workspace] * 3
        scenes += [self.reduce_overhead] * 2 + [self.memory_pressure]
        drawn = self.draw.choices(scenes, k=self.draw.randint(1, 3))
        for scene in drawn:
            scene()
            torch.cuda.synchronize()
        return [scene.__name__ for scene in drawn]

    def spoiled(self):
        return int(sum((canary != MARK).sum() for canary in self.canaries))

    def sketch(self):
        """Give each output row's sum under random signs, and its norm: one wrong tile moves the sum by about that."""
        rows = [output.float().flatten(0, -2) for output in self.outputs]
        signs = torch.randint(2, (4096,), device="cuda") * 2 - 1
        pairs = [torch.stack([(x * signs[: x.shape[1]]).sum(1), x.norm(dim=1)]) for x in rows]
        return torch.cat(pairs, dim=1).cpu().numpy()


def capture(work, stream, **options):
    graph = torch.cuda.CUDAGraph(**options)
    with torch.cuda.graph(graph, stream=stream):
        return graph, work()


@cache
def compiled():
    # Padding is decided by timing, so it would differ between the two runs.
    return torch.compile(two_layers, options={"triton.cudagraphs": True, "shape_padding": False})


def two_layers(x, first, second):
    return linear(x, first), linear(x, second)


def leaves_workspace_alone(product):
    program = Program(0)
    call = program.call_of(product)
    torch.cuda.synchronize()
    program.freed_workspace(lambda: [call()])
    return not program.spoiled()


def graph_shape(product):
    """Give a graph's node types and its count of edges, and whether it can be cloned."""
    call, driver = Program(0).call_of(product), ctypes.CDLL("libcuda.so.1")
    graph, _ = capture(lambda: [call(), call()], None, keep_graph=True)
    raw, count, edges = ctypes.c_void_p(graph.raw_cuda_graph()), ctypes.c_size_t(256), ctypes.c_size_t()
    nodes, kind = (ctypes.c_void_p * 256)(), ctypes.c_int()
    assert not driver.cuGraphGetNodes(raw, nodes, ctypes.byref(count))
    assert not driver.cuGraphGetEdges_v2(raw, None, None, None, ctypes.byref(edges))
    types = []
    for node in nodes[: count.value]:
        assert not driver.cuGraphNodeGetType(ctypes.c_void_p(node), ctypes.byref(kind))
        types.append(kind.value)
    cloned = not driver.cuGraphClone(ctypes.byref(ctypes.c_void_p()), raw)
    return {"types": types, "edges": edges.value, "cloned": cloned}


def main(mode, count=None, survey=None, output=None):
    for product in PRODUCTS:
        Program(0).call_of(product)()
    if mode == "survey":
        print(
            json.dumps([index for index, product in enumerate(PRODUCTS) if leaves_workspace_alone(product)])
        )
    elif mode == "graphs":
        print(json.dumps([graph_shape(product) for product in PRODUCTS]))
    else:
        found = {}
        for seed in range(int(count)):
            program = Program(seed, json.loads(survey))
            found[f"{seed} scenes"] = program.run()
            found[f"{seed} spoiled"], found[f"{seed} sketch"] = program.spoiled(), program.sketch()
        np.savez(output, **found)


main(*sys.argv[1:])
