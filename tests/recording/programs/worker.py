"""Launches from a thread of a forked child, and pauses in a call that keeps the GIL."""

import _thread
import ctypes
import multiprocessing
import threading

# As gevent does.
_thread.start_new_thread = lambda function, arguments: function(*arguments)

import torch  # noqa: E402


class Model(torch.nn.Module):
    def forward(self, cuda):
        cuda.standin_launch(b"before")
        sum(range(3_000_000))  # holding
        cuda.standin_launch(b"after")


def steps():
    cuda = ctypes.CDLL("libcupti.so.13")
    cuda.cuInit(0)
    for _ in range(8):
        Model()(cuda)


def work():
    thread = threading.Thread(target=steps)
    thread.start()
    thread.join()


child = multiprocessing.get_context("fork").Process(target=work)
child.start()
child.join()
