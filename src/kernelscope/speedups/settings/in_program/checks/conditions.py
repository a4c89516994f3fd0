"""What makes runs of one call comparable: equal random numbers, no dropout, and a known precision."""

import random
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from ..changes.backends import ATTENTION_BACKENDS
from .copies import tensors_in
from .judge import ROUNDING

_CUDNN_MODULES = (torch.nn.modules.conv._ConvNd, torch.nn.RNNBase)


@contextmanager
def setting(changes: Iterable[tuple[Any, str, Any]]) -> Iterator[None]:
    """Give attributes of objects other values for a while."""
    with ExitStack() as stack:
        for owner, name, value in changes:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield


@contextmanager
def same_draws(device: Any) -> Iterator[None]:
    """Put every generator back afterwards, so that the next run draws the same numbers."""
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else []))
        stack.callback(random.setstate, random.getstate())
        if numpy := sys.modules.get("numpy"):
            stack.callback(numpy.random.set_state, numpy.random.get_state())
        yield


@contextmanager
def full_precision(device: Any) -> Iterator[None]:
    """Turn autocast and TF32 off, and allow the attention back ends that take FP32 and FP64."""
    cuda, cudnn = torch.backends.cuda, torch.backends.cudnn
    with ExitStack() as stack:
        stack.enter_context(torch.autocast(device.type, enabled=False))
        if not cuda.math_sdp_enabled():
            stack.enter_context(sdpa_kernel([getattr(SDPBackend, name) for name in ATTENTION_BACKENDS]))
        for older, newer in ((cuda.matmul, cuda.matmul), (cudnn, getattr(cudnn, "conv", None))):
            try:
                # Setting it even to the same value changes the key of Inductor's cache.
                if older.allow_tf32:
                    stack.enter_context(setting([(older, "allow_tf32", False)]))
            except RuntimeError:  # PyTorch refuses the old switch once a program has used the new one.
                stack.enter_context(setting([(newer, "fp32_precision", "ieee")]))
        yield


def _allows_tf32(module: Any) -> bool:
    has_cudnn = any(isinstance(one, _CUDNN_MODULES) for one in module.modules())
    try:
        return bool(torch.backends.cuda.matmul.allow_tf32 or (has_cudnn and torch.backends.cudnn.allow_tf32))
    except RuntimeError:
        return True


@dataclass
class Traits:
    """What one run of a module shows: the descendants that draw random numbers, and its lowest precision."""

    drawing: set[str] = field(default_factory=set)
    rounding: float = 0


def probe(twin: Any, run: Callable[[], object]) -> Traits:
    """Watch `run` call a copy of a module, which keeps the hooks."""
    device, traits, path = next(twin.parameters()).device, Traits(), [""]

    def draws() -> list[Any]:
        on_gpu = [torch.cuda.get_rng_state(device)] if device.type == "cuda" else []
        return [state.tolist() for state in (torch.get_rng_state(), *on_gpu)]

    before = draws()

    def account() -> None:
        nonlocal before
        if before != (before := draws()):
            traits.drawing.add(path[-1])

    def enter(name: str) -> None:
        account()
        path.append(name)

    def leave(_module: Any, _args: Any, output: Any) -> None:
        account()
        path.pop()
        for _, tensor in tensors_in(output, depth=4):
            traits.rounding = max(traits.rounding, rounding_of(tensor.dtype))

    for name, module in twin.named_modules():
        module.register_forward_pre_hook(lambda *_, name=name: enter(name))
        module.register_forward_hook(leave)
    with same_draws(device), torch.no_grad():
        run()
    if device.type == "cuda" and _allows_tf32(twin):
        traits.rounding = max(traits.rounding, ROUNDING["tf32"])
    return traits


def rounding_of(dtype: Any) -> float:
    """Give the least relative error that is expected of a format."""
    return ROUNDING.get(str(dtype).removeprefix("torch."), 0)


def without_dropout(root: Any, drawing: Iterable[str]) -> list[tuple[Any, str, Any]]:
    """List the changes that keep these descendants from drawing masks. Their children go on training.

    Masks depend on the kernel, the layout and the precision, so no seed makes them equal in the three runs.
    """
    modules = [root.get_submodule(name) for name in drawing]
    # cuDNN's RNNs have a backward pass only in training mode.
    return [
        (one, "dropout", 0.0) if isinstance(one, torch.nn.RNNBase) else (one, "training", False)
        for one in modules
    ]
