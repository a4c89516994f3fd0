"""Runs inside a PyTorch program, and tells the agent of its operators, modules, source lines and rank."""

from __future__ import annotations

import os

# Taken now, before gevent or eventlet can make it start a greenlet.
from _thread import start_new_thread

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from kernelscope.launch.site.kernelscope_hook import Hook


def start(hook: Hook) -> None:
    """Wait for PyTorch."""
    hook.when_imported("torch", lambda torch: _attach(hook, torch))
    hook.when_imported("torch.distributed.distributed_c10d", lambda c10d: _watch_rank(hook, c10d))


def _attach(hook: Hook, torch: Any) -> None:
    import ctypes
    import time

    began = time.monotonic()
    # Globally, so that the two libraries find its functions.
    agent = ctypes.CDLL(hook.options["agent"], ctypes.RTLD_GLOBAL)
    if hook.options["without_cupti"]:
        torch.cuda._lazy_call(agent.ks_start_without_cupti)
    hook.guarded(_start_operators, hook, torch)
    hook.guarded(_start_frames, hook, torch, agent)
    hook.report({"start_seconds": time.monotonic() - began, "torch": torch.__path__[0]})


def _start_operators(hook: Hook, torch: Any) -> None:
    import ctypes

    from .build import operators_library

    ctypes.CDLL(str(operators_library(hook.options, torch))).start_operators(hook.options["without_cupti"])


def _start_frames(hook: Hook, torch: Any, agent: Any) -> None:
    import atexit
    import ctypes
    import sysconfig

    from .build import frames_library

    path = str(frames_library(hook.options))
    releasing_gil, holding_gil = ctypes.CDLL(path), ctypes.PyDLL(path)
    module_call = ctypes.py_object(torch.nn.Module.__call__.__code__)
    cuda_has_started = False

    def sample() -> None:
        while releasing_gil.wait_for_pause():
            holding_gil.sample_threads()

    def start_in_process() -> None:
        # A child that was forked after CUDA started cannot use it.
        if not cuda_has_started:
            holding_gil.start_frames(module_call)
            # Without a GIL, nothing holds another thread's stack still.
            if not sysconfig.get_config_var("Py_GIL_DISABLED"):
                start_new_thread(sample, ())

    def before_fork() -> None:
        nonlocal cuda_has_started
        cuda_has_started = cuda_has_started or agent.ks_has_spool()

    start_in_process()
    os.register_at_fork(before=before_fork, after_in_child=start_in_process)
    # The interpreter frees its threads' stacks as it ends, while operators may still run.
    atexit.register(agent.ks_set_stack_walker, None)


def _watch_rank(hook: Hook, c10d: Any) -> None:
    """A program that spawns its own ranks sets no variable that would name them."""
    update = c10d._update_default_pg

    def watched(group: Any) -> None:
        update(group)
        if group is not None:
            hook.guarded(lambda: hook.report({"rank": [group.rank(), group.size()]}))

    c10d._update_default_pg = watched
