"""Judges each tensor's error against the rounding error that the untouched program has in that tensor.

Both errors are L2 distances from a reference in higher precision. No fixed tolerance would do: a correct change of
layout can move a BatchNorm net's gradient by 100%, and a wrong attention scale a transformer's by 0.2%.
"""

import json
import math
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import torch

Tensors = Mapping[str, Any]

LIMIT = 3
# Among hundreds of tensors, a few pass the limit by chance. This share of them may, up to this ratio.
OUTLIER_SHARE, OUTLIER_LIMIT = 0.02, 5
# An error that is the sum of few roundings scatters widely, and so does a tensor whose true value is zero.
LOOSE_LIMIT, SMALL_TENSOR, ALL_NOISE = 10, 64, 0.3
# Above this median relative error of the untouched run, agreement says too little.
MAX_NOISE = 0.1
# The least relative error that is expected of each format, however lucky the untouched run was.
ROUNDING = {"bfloat16": 2e-3, "float16": 5e-4, "tf32": 5e-4, "float32": 2e-6, "float64": 1e-14}
# Indices may differ where two scores tie.
_TIED_SHARE = 0.01
_GAUSSIAN_KURTOSIS = 3
_CHUNK = 1 << 24


class Error(NamedTuple):
    """A tensor's distance from its reference, and the reference's norm. For integers, counts."""

    distance: float
    norm: float
    size: int
    is_float: bool = True
    # How many elements carry the error, by its kurtosis. In a trained model, a few outlier channels may.
    spread: float = math.inf

    @property
    def relative(self) -> float:
        """The distance as a share of the norm."""
        return self.distance / self.norm if self.norm else math.inf


def errors_of(tensors: Tensors, reference: Tensors) -> dict[str, Error]:
    """Measure each tensor. One that only a side has counts as zeros on the other, as autograd may give either."""
    return {name: _error(tensors.get(name), reference.get(name)) for name in {**reference, **tensors}}


def _error(tensor: Any, reference: Any) -> Error:
    tensor = torch.zeros_like(reference) if tensor is None else tensor
    reference = torch.zeros_like(tensor) if reference is None else reference
    if tensor.shape != reference.shape:
        return Error(math.inf, 1, reference.numel())
    tensor, reference = (_flat(one) for one in (tensor.to(reference.device), reference))
    if not reference.is_floating_point():
        return Error(int((tensor != reference).sum()), reference.numel(), reference.numel(), is_float=False)
    squares = torch.zeros(3, dtype=torch.float64, device=reference.device)
    for ours, true in zip(tensor.split(_CHUNK), reference.split(_CHUNK), strict=True):
        ours, true = ours.double(), true.double()
        # Masked logits are infinite on both sides.
        is_equal = (ours == true) | (ours.isnan() & true.isnan())
        squared = (ours - true).masked_fill(is_equal, 0).square()
        squares[0] += squared.sum()
        squares[2] += squared.square().sum()
        squares[1] += true.nan_to_num(0, 0, 0).square().sum()
    distance, norm, fourths = squares.sqrt().tolist()
    if not math.isfinite(distance):
        return Error(math.inf, norm, reference.numel())
    spread = _GAUSSIAN_KURTOSIS * (distance**2 / fourths) ** 2 if 0 < fourths < math.inf else math.inf
    return Error(distance, norm, reference.numel(), spread=spread)


def _flat(tensor: Any) -> Any:
    dense = tensor.to_dense() if tensor.is_sparse else tensor
    return (torch.view_as_real(dense) if dense.is_complex() else dense).flatten()


def noise_of(errors: Mapping[str, Error]) -> float | None:
    """Give the median relative error, or None if all is zero."""
    shares = [error.relative for error in errors.values() if error.is_float and error.norm]
    return median(shares) if shares else None


def ratios(
    changed: Mapping[str, Error], untouched: Mapping[str, Error], rounding: float, shared: float = 0
) -> dict[str, float]:
    """Divide each error by the untouched run's, scaled so that LIMIT holds for every tensor.

    `shared` is a relative error that all the tensors may have in common.
    """
    noise = min(noise_of(untouched) or 0, 1)
    typical = median(
        [one.norm / math.sqrt(one.size) for one in untouched.values() if one.is_float and one.norm] or [0]
    )
    result = {}
    for name, error in changed.items():
        own = untouched.get(name, Error(0, 0, error.size))
        if math.isinf(own.distance):
            continue
        if not error.is_float:
            allowed = max(own.distance, 1, _TIED_SHARE * error.size)
        elif own.relative >= ALL_NOISE and noise < ALL_NOISE:
            allowed = max(own.distance, rounding * typical * math.sqrt(error.size)) * LOOSE_LIMIT / LIMIT
        elif error.size < SMALL_TENSOR or not own.norm:
            allowed = max(own.distance, max(rounding, noise) * error.norm) * LOOSE_LIMIT / LIMIT
        else:
            allowed = max(own.relative, rounding) * error.norm
            allowed *= LOOSE_LIMIT / LIMIT if min(own.spread, error.spread) < SMALL_TENSOR else 1
        allowed = max(allowed, shared * error.norm)
        result[name] = error.distance / allowed if allowed else math.inf if error.distance else 0
    return result


class Judge:
    """Reports each comparison.

    A setting for the whole process, such as a variable, leaves no untouched run in it. Then an earlier run without
    it stores its errors in the folder `yardstick`, and those are the ones to divide by.
    """

    def __init__(self, options: Mapping[str, Any], report: Callable[[dict[str, Any]], None]) -> None:
        self._report, self._counts = report, Counter[str]()
        self._yardstick, self._stores = options.get("yardstick"), options.get("stores_yardstick")

    def compare(
        self,
        about: dict[str, Any],
        changed: dict[str, Error],
        untouched: dict[str, Error],
        rounding: float,
        shared: float = 0,
    ) -> bool:
        """Report on the tensors of one group. Tell whether they are too noisy to settle the matter."""
        untouched = self._exchange(about, untouched)
        found, noise = ratios(changed, untouched, rounding, shared), noise_of(untouched)
        worst = max(found, key=found.__getitem__, default="")
        ratio = min(found.get(worst, 0), 1e9)
        outliers = sum(one > LIMIT for one in found.values())
        differs = ratio > OUTLIER_LIMIT or outliers > OUTLIER_SHARE * len(found)
        if noise is None and not differs:
            return False
        is_noisy = (noise or 0) > MAX_NOISE
        verdict = "differed" if differs else "noisy" if is_noisy else "agreed"
        figures = {"tensors": len(found), "worst": worst, "ratio": ratio, "noise": min(noise or 0, 1e9)}
        self._report({"kind": "check", **about, "verdict": verdict, **figures})
        return verdict == "noisy"

    def give_up(self, about: dict[str, Any], reason: str) -> None:
        """Report that something could not be judged."""
        self._report({"kind": "check", **about, "verdict": "unjudged", "reason": reason})

    def _exchange(self, about: dict[str, Any], errors: dict[str, Error]) -> dict[str, Error]:
        if not self._yardstick or about["part"] not in ("calls", "generate"):
            return errors
        is_distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
        rank = torch.distributed.get_rank() if is_distributed else 0
        name = "-".join([str(rank), about["model"], about["group"], *about.get("how", ())])
        self._counts[name] += 1
        file = Path(self._yardstick, f"{name}-{self._counts[name]}.json")
        if self._stores:
            file.write_text(json.dumps(errors))
            return errors
        # Where shapes are drawn at random, this run may check more calls than that one did.
        text = (file if file.exists() else file.with_name(f"{name}-1.json")).read_text()
        return {tensor: Error(*error) for tensor, error in json.loads(text).items()}
