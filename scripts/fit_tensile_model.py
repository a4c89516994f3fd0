"""Fits the model of `kernelscope gemm tensile` to a table of winners, and stores it in the package.

The weights are fitted by maximum likelihood, with each winner left out of its own neighbours.
"""

import argparse
import csv
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from kernelscope.gemm.tensile.model import features
from kernelscope.gemm.tensile.model.features import DEPTHS, SPLITS, Features, Pool
from kernelscope.gemm.tensile.model.predict import BUILT_IN, WEIGHTS_FORMAT, Model, Scorer, Weights
from kernelscope.gemm.tensile.model.winners import Floats, Shape, Winner, WinnerTable
from kernelscope.gemm.tensile.problem import Problem, Size
from kernelscope.gemm.tensile.rules import Instruction, fit
from kernelscope.gemm.tensile.target import architectures

_TYPES = {"f8": "f8e4m3", "bf8": "f8e5m2"}
_MATHS = {"xf32": "tf32", "f8bf8": "f8", "bf8f8": "f8", "bf8": "f8"}
_INSTRUCTION_COLUMNS = ("mi_block_m", "wave_tile_m", "wave_tile_n", "wave_group_m", "wave_group_n")
_RIDGE = 1.0
_MAX_STEPS = 25


def csv_problem(row: dict[str, str]) -> Problem:
    """Read the problem type of a row of winners or of Tensile's verdicts."""
    names = (row.get("a_type") or row["in_type"], row.get("b_type") or row["in_type"], row["d_type"])
    a, b, d = (_TYPES.get(name, name) for name in names)
    math = _MATHS.get(row["math_type"], row["math_type"])
    return Problem(a, b, d, math, row["trans_a"] == "T", row["trans_b"] == "T")


def read_winners_csv(path: Path) -> list[Winner]:
    """Read a table of winners, one shape a row."""
    with path.open() as stream:
        return [
            Winner(
                Shape(
                    row["arch"], int(row["cu"]), csv_problem(row), Size(*(int(row[x]) for x in Size._fields))
                ),
                Instruction(*map(int, [*row["mi"].split("x"), *(row[x] for x in _INSTRUCTION_COLUMNS)])),
                int(row["depth_u"]),
                int(row["gsu"]),
            )
            for row in csv.DictReader(stream)
        ]


class _Examples:
    """Choices that were made: for each, the features of all options, with the chosen one's subtracted."""

    def __init__(self) -> None:
        self._tables: list[Floats] = []
        self._names = Features({}, {})

    def add(
        self, described: Features, options: Sequence[object], chosen: object, allowed: object = True
    ) -> None:
        if chosen not in options:
            return
        rows = np.broadcast_arrays(*described.estimate.values(), *described.votes.values())
        table = np.array(rows, np.float32).reshape(len(rows), -1)
        mask, index = np.broadcast_to(np.asarray(allowed), len(options)), options.index(chosen)
        if mask[index]:
            self._names = described
            self._tables.append((table - table[:, index, None])[:, mask].astype(np.float16))

    def scorer(self) -> Scorer:
        estimate, votes = self._names
        return Scorer(self._weights(list(estimate)), self._weights([*estimate, *votes]))

    def _weights(self, names: list[str]) -> dict[str, float]:
        """Newton's method, with a backtracking line search."""
        weights, step, best = np.zeros(len(names)), np.zeros(len(names)), np.inf
        for _ in range(_MAX_STEPS):
            trial = weights - step
            loss, slope, curve = (
                float(_RIDGE * trial @ trial / 2),
                _RIDGE * trial,
                _RIDGE * np.eye(len(names)),
            )
            for stored in self._tables:
                table = stored[: len(names)].astype(np.float32)
                # BLAS would wake its threads for each of these small products, at ten times the cost.
                scores = np.einsum("f,fo->o", trial.astype(np.float32), table)
                odds = np.exp(scores - scores.max())
                likely = odds > 1e-6
                table, chances = table[:, likely], odds[likely] / odds.sum()
                mean = np.einsum("fo,o->f", table, chances)
                loss += float(scores.max() + np.log(odds.sum()))
                slope += mean
                curve += np.einsum("fo,go->fg", table * chances, table) - np.outer(mean, mean)
            if loss > best:
                step /= 2
                continue
            weights, gain, best = trial, best - loss, loss
            if gain < 1e-3 * len(self._tables):
                break
            step[:] = np.linalg.solve(curve, slope)
        return {name: round(float(weight), 3) for name, weight in zip(names, weights, strict=True)}


@cache
def _pool(arch: str, unit: str) -> Pool:
    return Pool(
        [each for mfma in architectures()[arch].instructions[unit] for each in features.tilings(mfma)]
    )


def fit_model(winners: Sequence[Winner], every: int = 1) -> Model:
    """Fit a model. All winners vote, and each `every`th is an example for the weights."""
    table = WinnerTable.of(winners)
    instructions, depths, splits = _Examples(), _Examples(), _Examples()
    for index in range(0, len(winners), every):
        shape, instruction, depth, split = winners[index]
        near, pool = table.near(shape, leave_out=index), _pool(shape.arch, shape.problem.unit)
        tile = np.array([instruction.macro_tile], np.float32)
        builds = [bool(fit(shape.problem, shape.arch, instruction, each)) for each in DEPTHS.tolist()]
        instructions.add(features.instruction_features(shape, pool, near), pool.instructions, instruction)
        depths.add(features.depth_features(shape, tile, near), DEPTHS.tolist(), depth, builds)
        splits.add(features.split_features(shape, tile, near), SPLITS.tolist(), split)
    return Model(Weights(instructions.scorer(), depths.scorer(), splits.scorer()), table)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("winners", type=Path, help="equality_winners.csv")
    model = fit_model(read_winners_csv(parser.parse_args().winners))
    (BUILT_IN / "weights.json").write_bytes(WEIGHTS_FORMAT.encode(model.weights))
    np.savez_compressed(BUILT_IN / "winners.npz", columns=model.winners.columns)
