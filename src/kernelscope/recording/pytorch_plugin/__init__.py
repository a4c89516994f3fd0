"""Runs inside a PyTorch program, and tells the agent of its operators, modules, source lines and rank."""

from __future__ import annotations

import os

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
    hook.report({"start_seconds": time.monotonic() - began})


def _start_operators(hook: Hook, torch: Any) -> None:
    import ctypes

    from .build import operators_library

    ctypes.CDLL(str(operators_library(hook.options, torch))).start_operators(hook.options["without_cupti"])
    hook.report({"operators": True})


def _start_frames(hook: Hook, torch: Any, agent: Any) -> None:
    import _thread
    import atexit
    import ctypes

    from .build import frames_library

    path = str(frames_library(hook.options))
    releasing_gil, holding_gil = ctypes.CDLL(path), ctypes.PyDLL(path)
    module_call = ctypes.py_object(torch.nn.Module.__call__.__code__)

    def sample() -> None:
        while True:
            releasing_gil.wait_for_pause()
            holding_gil.sample_main_thread()

    holding_gil.start_frames(module_call)
    # The interpreter frees its threads' stacks as it ends, while operators may still run.
    atexit.register(agent.ks_set_stack_walker, None)
    # Only the main thread is sure to outlive the sampler.
    if _thread.get_native_id() == os.getpid():
        _thread.start_new_thread(sample, ())
    hook.report({"frames": True})


def _watch_rank(hook: Hook, c10d: Any) -> None:
    """A program that spawns its own ranks sets no variable that would name them."""
    update = c10d._update_default_pg

    def watched(group: Any) -> None:
        update(group)
        if group is not None:
            hook.guarded(lambda: hook.report({"rank": [group.rank(), group.size()]}))

    c10d._update_default_pg = watched
