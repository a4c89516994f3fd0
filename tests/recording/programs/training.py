"""Trains on the CPU, with an operator that launches kernels on the stand-in driver. Tests find the marked lines."""

import ctypes
import sys
import time

import torch

cuda = ctypes.CDLL("libcupti.so.13")
cuda.cuInit(0)


@torch.library.custom_op("made::scale", mutates_args=())
def scale(x: torch.Tensor, factors: list[int], name: str) -> torch.Tensor:
    cuda.standin_launch(name.encode())  # launching
    return x * factors[0]


scale.register_autograd(lambda _, gradient: (scale(gradient.contiguous(), [2, 3], "backward"), None, None))


class Inner(torch.nn.Module):
    def forward(self, x):
        return scale(x, [2], "forward")  # inner


class Outer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = Inner()

    def forward(self, x):
        return self.inner(x).sum()


class Slow(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        time.sleep(0.05)  # loading
        return torch.ones(5)


def train(rank=None, store=None):
    if store:
        torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
        torch.distributed.all_reduce(torch.ones(1))
    cuda.standin_capture(1)
    scale(torch.ones(1), [2], "captured")
    cuda.standin_capture(0)
    model = Outer()
    for batch in torch.utils.data.DataLoader(Slow()):
        model(batch.requires_grad_()).backward()
        time.sleep(0.03)  # pausing
        cuda.standin_launch(b"bare")  # bare
        cuda.standin_replay()


if __name__ == "__main__":
    torch.multiprocessing.spawn(train, (sys.argv[1],), 2) if sys.argv[1:] else train()
    print("trained")
