"""Turns features into probabilities, with the weights and winners that ship with the package."""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from kernelscope.core.stored import StoredFormat
from kernelscope.gemm.tensile.model.features import Features
from kernelscope.gemm.tensile.model.winners import WinnerTable

BUILT_IN = Path(__file__).parent
# The weight of votes at which they count as much as the estimate alone.
_HALF_TRUST = 0.1
_MAX_TRUST = 0.97


class Scorer(msgspec.Struct):
    """Two log-linear models of one choice: by the estimate alone, and by the estimate with the votes."""

    alone: dict[str, float]
    with_votes: dict[str, float]

    def chances(self, features: Features, closeness: float, allowed: Any = True) -> NDArray[np.float64]:
        """Give the probability of each allowed choice, along the last axis. Far from all winners, votes fade."""
        alone = _softmax(self.alone, features.estimate, allowed)
        trust = _MAX_TRUST * closeness / (closeness + _HALF_TRUST)
        if not trust:
            return alone
        voted = _softmax(self.with_votes, features.estimate | features.votes, allowed)
        return trust * voted + (1 - trust) * alone


def _softmax(
    weights: dict[str, float], features: dict[str, NDArray[Any]], allowed: Any
) -> NDArray[np.float64]:
    scores = sum(values * np.float32(weights[name]) for name, values in features.items())
    scores = np.where(allowed, scores, -1e9).astype(np.float64)
    odds: NDArray[np.float64] = np.exp((scores - scores.max(axis=-1, keepdims=True)).clip(-200)) * allowed
    odds /= np.maximum(odds.sum(axis=-1, keepdims=True), 1e-300)
    return odds


class Weights(msgspec.Struct):
    """A Scorer for each choice that makes a candidate."""

    instruction: Scorer
    depth: Scorer
    split: Scorer


WEIGHTS_FORMAT = StoredFormat("tensile-weights", 1, Weights)


@dataclass(frozen=True)
class Model:
    """All that a search space is ranked by."""

    weights: Weights
    winners: WinnerTable

    def with_winners(self, more: WinnerTable) -> "Model":
        """Let more winners vote."""
        return replace(self, winners=self.winners.joined(more))


@cache
def built_in_model() -> Model:
    """Load the model that scripts/fit_tensile_model.py made."""
    with np.load(BUILT_IN / "winners.npz") as stored:
        return Model(WEIGHTS_FORMAT.read(BUILT_IN / "weights.json"), WinnerTable(stored["columns"]))
