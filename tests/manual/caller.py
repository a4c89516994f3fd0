"""A Python program with settings of its own. It runs the code on stdin, and prints what that changed."""

import csv
import ctypes
import faulthandler
import gc
import locale
import logging
import os
import random
import resource
import signal
import sys
import warnings

import numpy as np
import pyarrow as pa
import rich.style  # noqa: F401 (its import draws a random number)
import yaml
from scipy import special  # noqa: F401 (it adds warning filters of its own)

PR_GET_DUMPABLE, PR_GET_CHILD_SUBREAPER = 3, 37
libc = ctypes.CDLL(None)
libc.getenv.restype = ctypes.c_char_p


def c_handler(number):
    libc.sigaction(number, None, action := (ctypes.c_void_p * 32)())
    return action[0]


def state():
    libc.prctl(PR_GET_CHILD_SUBREAPER, ctypes.byref(subreaper := ctypes.c_int()))
    os.umask(umask := os.umask(0))
    loggers = [logging.getLogger(name) for name in ("", "kernelscope", "submitit")]
    return {
        "gc": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()),
        "environment": (dict(os.environ), libc.getenv(b"OPENBLAS_NUM_THREADS")),
        "signal handlers": [(signal.getsignal(n), c_handler(n)) for n in sorted(signal.valid_signals())],
        "signal mask": signal.pthread_sigmask(signal.SIG_BLOCK, ()),
        "logging": ([(one.level, one.propagate, [*one.handlers]) for one in loggers], log.stream),
        "process": (os.getcwd(), umask, os.nice(0), os.sched_getaffinity(0)),  # noqa: PTH109
        "rlimits": [
            resource.getrlimit(n) for name, n in vars(resource).items() if name.startswith("RLIMIT_")
        ],
        "prctl": (subreaper.value, libc.prctl(PR_GET_DUMPABLE)),
        "streams": [(one, one.encoding, one.errors) for one in (sys.stdin, sys.stdout, sys.stderr)],
        "interpreter": ([*sys.path], sys.getrecursionlimit(), sys.excepthook, [*warnings.filters]),
        "locale": locale.setlocale(locale.LC_ALL),
        "csv": csv.field_size_limit(),
        "random": (random.getstate(), np.random.get_state()[1].tolist()),
        "numpy": (np.geterr(), np.get_printoptions()),
        "arrow": (pa.cpu_count(), pa.io_thread_count(), pa.default_memory_pool().backend_name),
        "yaml": repr((yaml.SafeLoader.yaml_implicit_resolvers, yaml.SafeDumper.yaml_representers)),
    }


if __name__ == "__main__":
    logging.getLogger().addHandler(log := logging.FileHandler("caller.log", "w"))
    signal.signal(signal.SIGINT, lambda *_: None)
    for number in (signal.SIGUSR1, signal.SIGTERM):
        faulthandler.register(number)
    before, collector = state(), []
    # A change that lasts only while we work would still reach the caller's other threads.
    gc.disable = gc.set_threshold = lambda *_: collector.append("gc, for a while")
    exec(sys.stdin.read(), {"print": lambda *_: None})
    print([name for name, value in state().items() if value != before[name]] + collector)
