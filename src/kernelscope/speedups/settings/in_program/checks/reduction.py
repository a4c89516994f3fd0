"""Checks that the gradients which DDP hands the optimizer are the mean of the ranks' own."""

from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import torch

from .judge import ROUNDING, Judge, errors_of
from .updates import FIRST_STEPS


class ReductionCheck:
    """Sums each parameter's local gradients between steps, and reduces them a second time."""

    def __init__(
        self, judge: Judge, about: dict[str, Any], wrapper: Any, is_ours: Callable[[], bool]
    ) -> None:
        self._judge, self._about, self._is_ours = judge, about, is_ours
        self._group, self._steps = wrapper.process_group, 0
        self._parameters = {name: one for name, one in wrapper.module.named_parameters() if one.requires_grad}
        self._local: dict[str, Any] = {}
        for name, parameter in self._parameters.items():
            parameter.register_hook(partial(self._add, name))

    def _add(self, name: str, gradient: Any) -> None:
        if self._steps < FIRST_STEPS and gradient is not None and not self._is_ours():
            earlier = 0 if self._parameters[name].grad is None else self._local.get(name, 0)
            self._local[name] = earlier + gradient.to_dense().float()

    def before_step(self, optimizer: Any) -> None:
        """Compare, if this optimizer is the model's. All ranks get here together."""
        stepped = {id(one) for group in optimizer.param_groups for one in group["params"]}
        reduced = {
            n: one.grad for n, one in self._parameters.items() if id(one) in stepped and one.grad is not None
        }
        if self._steps >= FIRST_STEPS or not reduced:
            return
        self._steps += 1
        sums = {}
        for name, gradient in reduced.items():
            zeros = torch.zeros(gradient.shape, device=gradient.device)
            sums[name] = zeros + self._local.pop(name, 0)
            torch.distributed.all_reduce(sums[name], group=self._group)
        # The mean, clipping by norm and loss scaling all multiply every gradient by one factor.
        scale = median([float(reduced[n].norm() / one.norm()) for n, one in sums.items() if one.any()] or [1])
        expected = {name: one * scale for name, one in sums.items()}
        # A communication hook may compress to BF16.
        errors, exact = errors_of(reduced, expected), errors_of(expected, expected)
        about = {**self._about, "group": "reduced", "number": self._steps}
        self._judge.compare(about, errors, exact, ROUNDING["bfloat16"])
