"""A graph whose parallel branches run on short-lived streams, so that their handles repeat, and a long chain."""

import ctypes
import json

import torch

driver = ctypes.CDLL("libcuda.so.1")
xs, w = torch.randn(5, 2048, 1023, device="cuda", dtype=torch.bfloat16).split([4, 1])
xs, w = [x.clone() for x in xs], w[0].clone()
wanted = [x @ w.T for x in xs]
outputs, handles, ends = [torch.empty_like(y) for y in wanted], [], []

with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    fork = torch.cuda.current_stream().record_event()
    for x, output in zip(xs, outputs, strict=True):
        handle = ctypes.c_void_p()
        assert not driver.cuStreamCreate(ctypes.byref(handle), 1)
        with torch.cuda.stream(stream := torch.cuda.ExternalStream(handle.value)):
            stream.wait_event(fork)
            for _ in range(4):
                torch.mm(x, w.T, out=output)
            ends.append(stream.record_event())
        assert not driver.cuStreamDestroy_v2(handle)
        handles.append(handle.value)
    for end in ends:
        torch.cuda.current_stream().wait_event(end)
wrong = 0
for _ in range(20):
    graph.replay()
    wrong += sum(not torch.equal(*pair) for pair in zip(outputs, wanted, strict=True))

free = torch.cuda.mem_get_info()[0]
with torch.cuda.graph(chain := torch.cuda.CUDAGraph()):
    for _ in range(100):
        torch.mm(xs[0], w.T, out=outputs[0]).neg_()
taken = free - torch.cuda.mem_get_info()[0]
print(json.dumps({"wrong": wrong, "handles": len(set(handles)), "chain_mib": taken >> 20}))
