"""Checks a root's outputs, buffers and gradients by running one call three ways: reference, untouched, changed."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import Any

import torch

from ..roots import Call, plain_call
from .conditions import full_precision, probe, same_draws, setting, without_dropout
from .copies import copy_arguments, copy_module, tensors_in
from .judge import ROUNDING, Judge, Tensors, errors_of

# CUDA graphs are first replayed in the third call.
FIRST_CALLS = 3
MAX_OTHER_SHAPES = 3
# An input that rounding moves across a ReLU's kink changes the gradient by far more than FP32's rounding.
_KINK_ROUNDING = 5e-3
_KINKS = re.compile("Relu|Threshold|Hard|Max|Min|Clamp|Abs|Topk|Sort|L1")
# A classifier's loss turns the rounding of a few logits into one error that all gradients share, and that scatters.
_FEW_LOGITS, _FEW_LOGITS_FACTOR = 4096, 12
# With most of its ReLUs open, a deep BatchNorm net no longer amplifies rounding errors, and the same code runs.
_BIAS_SHIFT = 1.0
_BatchNorm = torch.nn.modules.batchnorm._BatchNorm


class CallCheck:
    """Checks the first calls in each mode of each root, and the first with each of a few other shapes."""

    def __init__(self, judge: Judge, untouched: Call, changed: Call) -> None:
        self._judge, self._untouched, self._changed = judge, untouched, changed
        self._calls = Counter[object]()
        self._shapes: dict[object, set[object]] = {}

    def is_due(self, root: Any, arguments: Any) -> bool:
        """Count a call, and tell whether it is one to check."""
        if any(map(torch.nn.parameter.is_lazy, root.parameters())):
            return False
        mode = id(root), root.training, torch.is_grad_enabled()
        shapes = tuple((path, one.shape, one.dtype) for path, one in tensors_in(arguments))
        self._calls[mode] += 1
        known = self._shapes.setdefault(mode, set())
        if self._calls[mode] > FIRST_CALLS and (shapes in known or len(known) > MAX_OTHER_SHAPES):
            return False
        known.add(shapes)
        return True

    def check(self, about: dict[str, Any], root: Any, arguments: Any) -> None:
        """Where the untouched run is too noisy to judge by, go on under calmer conditions."""
        for how, subject, inputs in self._conditions(root, arguments):
            with ExitStack() as stack:
                if "fp32" in how:
                    stack.enter_context(full_precision(next(root.parameters()).device))
                if not self._compare_in_memory(about, how, subject, inputs):
                    return
        self._judge.give_up(about, "the untouched program's own rounding error is too large to judge by")

    def _conditions(self, root: Any, arguments: Any) -> Iterator[tuple[list[str], Any, Any]]:
        yield [], root, arguments
        how = []
        if any(isinstance(one, _BatchNorm) and one.training and one.affine for one in root.modules()):
            root, how = copy_module(root), ["shifted_biases"]
            for one in root.modules():
                if isinstance(one, _BatchNorm) and one.bias is not None:
                    one.bias.data = one.bias.data + _BIAS_SHIFT
            yield how, root, arguments
        yield [*how, "fp32"], copy_module(root, torch.float32), copy_arguments(arguments, torch.float32)

    def _compare_in_memory(self, *comparison: Any) -> bool:
        # The reference's activations are twice the program's, which may already fill the GPU.
        with suppress(torch.cuda.OutOfMemoryError):
            return self._compare(*comparison)
        with torch.autograd.graph.save_on_cpu():
            return self._compare(*comparison)

    def _compare(self, about: dict[str, Any], how: list[str], root: Any, arguments: Any) -> bool:
        """Report one comparison, and tell whether it was too noisy."""
        weight = next(root.parameters())
        traits = self._probe(root, arguments)
        with ExitStack() as stack:
            if traits.drawing:
                stack.enter_context(setting(without_dropout(root, traits.drawing)))
                if root.training or any(one.training for one in root.modules()):
                    how = [*how, "no_dropout"]
                if self._probe(root, arguments).drawing:
                    from torch._inductor import config

                    stack.enter_context(config.patch(fallback_random=True))
                    how = [*how, "eager_random"]
            is_half = weight.element_size() < 4 or torch.is_autocast_enabled(weight.device.type)
            higher = torch.float32 if is_half else torch.float64
            with full_precision(weight.device):
                reference = _Run(plain_call, copy_module(root, higher), copy_arguments(arguments, higher))
            untouched = _Run(self._untouched, copy_module(root), copy_arguments(arguments)).errors(reference)
            changed = _Run(self._changed, root, copy_arguments(arguments)).errors(reference)
        if not any(one.is_floating_point() for one in reference.groups["outputs"].values()):
            raise ValueError("it returns no floating-point tensor")
        is_noisy = False
        for group in reference.groups:
            rounding = traits.rounding or ROUNDING["float32"]
            shared = 0.0
            if group == "gradients":
                shared = rounding * _FEW_LOGITS_FACTOR * reference.has_loss_of_few
                rounding = max(rounding, _KINK_ROUNDING * reference.has_kinks)
            own = {**about, "group": group, "how": how}
            is_noisy |= self._judge.compare(own, changed[group], untouched[group], rounding, shared)
        return is_noisy

    def _probe(self, root: Any, arguments: Any) -> Any:
        twin, (args, kwargs) = copy_module(root), copy_arguments(arguments)
        return probe(twin, lambda: self._untouched(twin, *args, **kwargs))


class _Run:
    """One forward and backward pass, after which the module's buffers and gradients are as before."""

    def __init__(self, call: Call, root: Any, arguments: Any) -> None:
        args, kwargs = arguments
        device = next(root.parameters()).device
        leaves = dict(root.named_parameters()) | dict(tensors_in(arguments, "input"))
        leaves = {name: one for name, one in leaves.items() if one.requires_grad}
        buffers = [(one, one.clone()) for one in root.buffers() if one.layout == torch.strided]
        with same_draws(device), setting((one, "grad", None) for one in leaves.values()):
            outputs = dict(tensors_in(call(root, *args, **kwargs), "output"))
            self.groups: dict[str, Tensors] = {
                "outputs": {name: one.detach() for name, one in outputs.items()},
                "buffers": {name: one.detach().clone() for name, one in root.named_buffers()},
            }
            ends = [one for one in outputs.values() if one.requires_grad]
            self.has_kinks = _has_kinks(ends)
            is_few = sum(one.numel() for one in ends) < _FEW_LOGITS
            self.has_loss_of_few = is_few and any(not one.dim() for one in ends)
            with torch.autocast(device.type, enabled=False):
                _backward(ends)
            self.groups["gradients"] = {n: one.grad for n, one in leaves.items() if one.grad is not None}
        # Through `data`, since a pending backward pass of the program may have saved them.
        for buffer, before in buffers:
            if not torch.equal(buffer, before):
                buffer.data.copy_(before)
        # Autocast keeps its casts of the weights, whose graph is now spent.
        torch.clear_autocast_cache()

    def errors(self, reference: "_Run") -> dict[str, Any]:
        """Measure each group of tensors."""
        return {group: errors_of(own, reference.groups[group]) for group, own in self.groups.items()}


def _backward(outputs: list[Any]) -> None:
    """Differentiate the loss if the model returns one, or else all outputs against fixed random gradients."""
    if losses := [one for one in outputs if not one.dim()]:
        torch.autograd.backward(losses)
    elif outputs:
        generator = torch.Generator(outputs[0].device).manual_seed(0)
        drawn = (torch.randn(one.shape, generator=generator, device=generator.device) for one in outputs)
        # Rounded to BF16, so that every precision gets the same numbers.
        torch.autograd.backward(
            outputs, [one.bfloat16().to(like) for one, like in zip(drawn, outputs, strict=True)]
        )


def _has_kinks(outputs: list[Any]) -> bool:
    waiting = [one.grad_fn for one in outputs if one.grad_fn]
    seen = set(waiting)
    while waiting:
        if _KINKS.search((node := waiting.pop()).name()):
            return True
        waiting += (found := {one for one, _ in node.next_functions if one} - seen)
        seen |= found
    return False
