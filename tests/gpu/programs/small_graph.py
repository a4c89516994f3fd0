"""Prints a checksum of a small PyTorch graph's results, over replays with changing inputs."""

import sys

import torch

torch.manual_seed(0)
layers = [
    torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.SiLU(), torch.nn.LayerNorm(256)) for _ in range(6)
]
model, x = torch.nn.Sequential(*layers).cuda().bfloat16(), torch.randn(4, 256, device="cuda").bfloat16()


@torch.no_grad()
def step():
    y = x
    for layer in model:
        y = torch.cat(
            [layer(y).float().softmax(-1)[:, :128] * 99, y[:, 128:].roll(1, 0) + y.mean()], -1
        ).bfloat16()
    return y


step()
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    out = step()
total = torch.zeros(4, 128, dtype=torch.int64, device="cuda")
for _ in range(int(sys.argv[1])):
    x.normal_()
    graph.replay()
    total = total * 31 + out.view(torch.int32)
print(total.sum().item())
