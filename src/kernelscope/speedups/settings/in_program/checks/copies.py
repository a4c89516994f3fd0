"""Copies of modules and of their arguments, on which a check can run without touching the program's."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from ..changes.static_cache import COMPILED_CALL
from ..roots import SLOT

_MAX_DEPTH = 6


def tensors_in(value: Any, path: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Give the tensors in nested containers and plain objects, such as a key-value cache, with their paths."""
    if isinstance(value, torch.Tensor):
        yield path, value
    elif depth < _MAX_DEPTH and not callable(value):
        if isinstance(value, list | tuple):
            value = dict(enumerate(value))
        for key, item in (value if isinstance(value, Mapping) else getattr(value, "__dict__", {})).items():
            yield from tensors_in(item, f"{path}.{key}", depth + 1)


def _cast(tensor: Any, dtype: Any, *, share: bool) -> Any:
    is_raised = dtype and tensor.is_floating_point() and tensor.element_size() < dtype.itemsize
    return tensor.detach().to(dtype if is_raised else tensor.dtype, copy=not share)


def copy_arguments(arguments: Any, dtype: Any = None) -> Any:
    """Copy a call's arguments, cut off from the program's autograd graph, in at least the precision `dtype`."""
    memo = {}
    for _, tensor in tensors_in(arguments):
        memo[id(tensor)] = _cast(tensor, dtype, share=False).requires_grad_(tensor.requires_grad)
    return copy.deepcopy(arguments, memo)


def copy_module(module: Any, dtype: Any = None) -> Any:
    """Copy a module with none of our changes. Parameters that need no cast share their memory."""
    memo: dict[int, Any] = {}
    for one in module.modules():
        # What `generate` has compiled is bound to the original.
        if compiled := vars(one).get(COMPILED_CALL):
            memo[id(compiled)] = None
        for tensor in (*one.buffers(recurse=False), *vars(one).values()):
            if isinstance(tensor, torch.Tensor):
                memo[id(tensor)] = _cast(tensor, dtype, share=False)
    for parameter in module.parameters():
        if type(parameter) is not torch.nn.Parameter:
            raise TypeError(f"its parameters are of the class {type(parameter).__name__}")
        memo[id(parameter)] = torch.nn.Parameter(_cast(parameter, dtype, share=True), parameter.requires_grad)
    twin = copy.deepcopy(module, memo)
    for one in twin.modules():
        vars(one)[SLOT] = None
    return twin
