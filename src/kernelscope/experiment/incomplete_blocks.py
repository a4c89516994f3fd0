"""The intra-block analysis of an incomplete block design: cells that ran in different rounds, linked by others."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

# The fit is cubic in the cells. A bisection runs few.
_MAX_CELLS = 2000


@dataclass(frozen=True)
class BlockFit:
    """Least-squares estimates of each cell's log figure, less the effect of its rounds."""

    index: dict[str, int]
    levels: NDArray[np.float64]
    covariance: NDArray[np.float64]
    df: int

    def level(self, id: str) -> float:
        """Give a cell's estimate, up to a constant that all share."""
        return float(self.levels[self.index[id]])

    def contrast(self, ids: Sequence[str]) -> tuple[float, float, int]:
        """Give the mean log ratio of the pairs a, b, a, b.., with its variance and degrees of freedom."""
        at = [self.index[id] for id in ids]
        weights = np.resize([-2 / len(ids), 2 / len(ids)], len(ids))
        variance = float(weights @ self.covariance[np.ix_(at, at)] @ weights)
        return float(weights @ self.levels[at]), max(variance, 0), self.df


def fit_blocks(values: Mapping[str, Mapping[int, float]]) -> BlockFit | None:
    """Fit log figure = cell + round. None means that the rounds do not link all cells, or leave no residual."""
    rounds = sorted({at for each in values.values() for at in each})
    if len(values) > _MAX_CELLS or any(value <= 0 for each in values.values() for value in each.values()):
        return None
    ran = np.array([[at in each for at in rounds] for each in values.values()], dtype=float)
    logs = np.array([[math.log(each.get(at, 1)) for at in rounds] for each in values.values()])
    sizes, df = ran.sum(axis=0), int(ran.sum()) - len(values) - len(rounds) + 1
    information = np.diag(ran.sum(axis=1)) - (ran / sizes) @ ran.T
    if df < 1 or np.linalg.matrix_rank(information, tol=1e-8, hermitian=True) < len(values) - 1:
        return None
    # Its null space is the constant, which no contrast sees.
    inverse = np.linalg.inv(information + 1)
    levels = inverse @ (ran * (logs - logs.sum(axis=0) / sizes)).sum(axis=1)
    rest = ran * (logs - levels[:, None])
    variance = ((ran * (rest - rest.sum(axis=0) / sizes)) ** 2).sum() / df
    return BlockFit({id: at for at, id in enumerate(values)}, levels, variance * inverse, df)
