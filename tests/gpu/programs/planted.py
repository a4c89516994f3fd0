"""Small programs, each slow for one reason, at the line that is marked with its name."""

import os
import sys
import time

import torch
from torch import nn

STEPS = 30


def pageable():
    batch, weights = torch.randn(32 << 20), torch.randn(1024, 1024, device="cuda")
    for _ in range(STEPS):
        x = batch.to("cuda")  # pageable
        torch.relu(x[: 1 << 20].view(1024, 1024) @ weights)


def item():
    """The host's own work would hide behind the GPU's, if it did not wait for the loss."""
    x, total = torch.randn(4096, 4096, device="cuda", dtype=torch.bfloat16), 0
    for _ in range(STEPS):
        for _ in range(16):
            y = x @ x
        total += y[0].sum().item()  # item
        time.sleep(0.002)


class Photos(torch.utils.data.Dataset):
    def __len__(self):
        return 8 * STEPS

    def __getitem__(self, index):
        time.sleep(0.004)
        return torch.randn(3, 64, 64)


def loader():
    model = nn.Sequential(nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 3)).cuda()
    photos = torch.utils.data.DataLoader(Photos(), 8, num_workers=1, pin_memory=True)
    for batch in photos:  # loader
        model(batch.cuda(non_blocking=True)).sum().backward()


def launches():
    x, weights = torch.zeros(64, device="cuda"), torch.randn(512, 512, device="cuda")
    for _ in range(STEPS):
        weights @ weights
        for _ in range(300):
            x = torch.sin(x)  # launches


class Lookup(nn.Module):
    """Its gradient adds all rows into one, in turn."""

    def __init__(self):
        super().__init__()
        self.table = nn.Parameter(torch.randn(16, 64))

    def forward(self, rows):
        return self.table[rows]  # backward


def backward():
    model = nn.Sequential(Lookup(), nn.Linear(64, 64)).cuda()
    rows = torch.zeros(1 << 16, dtype=torch.long, device="cuda")
    for _ in range(STEPS):
        model(rows).square().mean().backward()


def graph():
    x, wide = torch.randn(1024, 1024, device="cuda"), torch.randn(1 << 16, 8, device="cuda")

    def step():
        y = torch.relu(x + 1)
        sums = wide.cumsum(0)  # graph
        return y * sums[-1, 0]

    step()
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        step()
    for _ in range(STEPS):
        captured.replay()


def ranks():
    rank, size = (int(os.environ[name]) for name in ("RANK", "WORLD_SIZE"))
    torch.distributed.init_process_group("gloo", f"file://{os.environ['STORE']}", rank=rank, world_size=size)
    model = nn.parallel.DistributedDataParallel(nn.Linear(512, 512).cuda())
    for step in range(5):
        with torch.cuda.nvtx.range(f"step {step}"):
            model(torch.randn(64, 512, device="cuda")).sum().backward()  # ranks
    torch.distributed.destroy_process_group()


def collective():
    """A lone rank launches a kernel only to scale its input."""
    torch.distributed.init_process_group("nccl", store=torch.distributed.HashStore(), rank=0, world_size=1)
    scaled = torch.distributed._make_nccl_premul_sum(2.0)
    torch.distributed.all_reduce(torch.ones(1000, device="cuda"), scaled)
    torch.distributed.destroy_process_group()


def compiled():
    model = torch.compile(nn.Sequential(nn.Linear(256, 256), nn.GELU()).cuda(), mode="reduce-overhead")
    x = torch.randn(64, 256, device="cuda")
    for _ in range(6):
        model(x).sum().backward()  # compiled
        model.zero_grad()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
    torch.cuda.synchronize()
