"""Checks an optimizer's updates against plain twins that get the same gradients, and a checkpoint likewise."""

import io
from collections import defaultdict
from typing import Any

import torch

from .conditions import rounding_of
from .judge import Judge, errors_of

FIRST_STEPS = 3
# The twins take about 60 bytes an element, so of a larger model they follow the tensors that fit.
MAX_ELEMENTS = 1 << 27
# CUDA's fused Adam is off by a share that all elements have in common, as it takes 1 - beta2 in FP32.
# On an H200, that was up to 3e-5 after a checkpoint.
_MIN_ROUNDING = 1e-4


class _Twin:
    """What the plain program makes of a checkpoint: an optimizer of the same class, for some of the parameters."""

    def __init__(self, optimizer: Any, followed: dict[str, Any], dtype: Any = None) -> None:
        self.parameters = {name: one.detach().to(dtype, copy=True) for name, one in followed.items()}
        names = {id(one): name for name, one in followed.items()}
        checkpoint, groups = optimizer.state_dict(), []
        for live, saved in zip(optimizer.param_groups, checkpoint["param_groups"], strict=True):
            pairs = zip(live["params"], saved["params"], strict=True)
            kept = {key: self.parameters[names[id(one)]] for one, key in pairs if id(one) in names}
            saved["params"] = list(kept)
            groups.append({**live, "params": list(kept.values())})
        keys = {key for group in checkpoint["param_groups"] for key in group["params"]}
        checkpoint["state"] = {key: state for key, state in checkpoint["state"].items() if key in keys}
        torch.save(checkpoint, file := io.BytesIO())
        file.seek(0)
        self._optimizer = object.__new__(type(optimizer))
        self._optimizer.__setstate__(
            {"defaults": dict(optimizer.defaults), "state": defaultdict(dict), "param_groups": groups}
        )
        self._optimizer.load_state_dict(torch.load(file, weights_only=False))

    def update(self, optimizer: Any, followed: dict[str, Any]) -> dict[str, Any]:
        """Take the step that the program's optimizer is about to, and give each parameter's change."""
        for own, live in zip(self._optimizer.param_groups, optimizer.param_groups, strict=True):
            # What a scheduler changes.
            own.update({key: live[key] for key in ("lr", "momentum", "betas", "weight_decay") if key in live})
        for name, own in self.parameters.items():
            own.copy_(followed[name].detach())
            gradient = followed[name].grad
            own.grad = None if gradient is None else gradient.to(own.dtype, copy=True)
        self._optimizer.step()
        return _changes(self.parameters, followed)


def _changes(after: dict[str, Any], before: dict[str, Any]) -> dict[str, Any]:
    return {name: one.detach().double() - before[name].detach().double() for name, one in after.items()}


class UpdateCheck:
    """Follows one optimizer through its first steps. In the next, a twin resumes from its checkpoint."""

    def __init__(self, judge: Judge, about: dict[str, Any], optimizer: Any) -> None:
        self._judge, self._about, self._steps = judge, about, 0
        self._followed: dict[str, Any] = {}
        room = MAX_ELEMENTS
        parameters = [one for group in optimizer.param_groups for one in group["params"] if one.requires_grad]
        for at, parameter in sorted(enumerate(parameters), key=lambda pair: pair[1].numel()):
            if (room := room - parameter.numel()) >= 0 or not self._followed:
                self._followed[f"parameter {at} {list(parameter.shape)}"] = parameter
        self._rounding = max(_MIN_ROUNDING, *(rounding_of(one.dtype) for one in self._followed.values()))
        self._twins = [_Twin(optimizer, self._followed, dtype) for dtype in (torch.float64, None)]

    def before_step(self, optimizer: Any) -> None:
        """Step the twins."""
        if not self._twins:
            return
        self._reference = self._twins[0].update(optimizer, self._followed)
        self._untouched = errors_of(self._twins[1].update(optimizer, self._followed), self._reference)
        self._before = {name: one.detach().clone() for name, one in self._followed.items()}
        if self._steps == FIRST_STEPS:
            self._compare("resumed", _Twin(optimizer, self._followed).update(optimizer, self._followed))

    def after_step(self) -> None:
        """Judge the step that the program took."""
        if not self._twins:
            return
        self._compare("updates", _changes(self._followed, self._before))
        self._steps += 1
        self._reference, self._before = {}, {}
        if self._steps > FIRST_STEPS:
            self._twins = []

    def _compare(self, group: str, changes: dict[str, Any]) -> None:
        errors = errors_of(changes, self._reference)
        about = {**self._about, "group": group, "number": self._steps + 1}
        if self._judge.compare(about, errors, self._untouched, self._rounding):
            self._judge.give_up(self._about, "rounding swallows most of the untouched optimizer's update")
