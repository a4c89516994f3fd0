"""Picks the candidates for a shape: the likeliest winners that Tensile can build."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernelscope.core.gemm import TYPE_BITS
from kernelscope.gemm.hipblaslt.workspace import MAX_SPLIT_WORKSPACE
from kernelscope.gemm.tensile.families import family_of
from kernelscope.gemm.tensile.model import features
from kernelscope.gemm.tensile.model.features import DEPTHS, SPLITS, Pool
from kernelscope.gemm.tensile.model.predict import Model
from kernelscope.gemm.tensile.model.winners import Shape
from kernelscope.gemm.tensile.problem import Problem, Size
from kernelscope.gemm.tensile.rules import LEAST_K_PER_SPLIT, Design, Instruction, Loads, loads_for
from kernelscope.gemm.tensile.target import Target

STREAM_K = 0
# Candidates with a smaller chance than this, over the number that may be chosen, are not worth their build.
_NEGLIGIBLE = 0.01
# On gfx950, most of the kernels that AMD ships use Stream-K.
_STREAM_K_CHANCES = np.array([0.7, 0.3])


class Candidate(NamedTuple):
    """A kernel, and its GlobalSplitU or STREAM_K."""

    design: Design
    split: int


class Limits(NamedTuple):
    """The most instructions and candidates for one group of sizes."""

    instructions: int
    candidates: int


@dataclass(frozen=True)
class SpaceOptions:
    """What may be searched."""

    rare_instructions: bool = False
    max_edge: int | None = None
    lds_buffers: int = 1


class SpaceMaker:
    """Ranks the candidates of shapes on one target."""

    def __init__(self, model: Model, target: Target, options: SpaceOptions) -> None:
        self._model, self._target, self._options = model, target, options
        self._pools: dict[str, Pool] = {}
        self._designs: dict[tuple[Problem, Loads, Instruction], list[Design | None]] = {}

    def candidates(
        self,
        problem: Problem,
        sizes: Sequence[Size],
        limits: Limits,
        guides: Mapping[Size, float] | None = None,
    ) -> list[Candidate]:
        """Choose kernels that can run all the sizes, the likeliest first. `guides` are weighted sizes to rank by."""
        guides, loads = guides or dict.fromkeys(sizes, 1), loads_for(problem, sizes)
        shapes = [Shape(self._target.arch, self._target.cus, problem, size) for size in guides]
        pool, weights = self._pool(shapes[0]), self._model.weights
        nears = [self._model.winners.near(shape) for shape in shapes]
        trusts = [features.closeness(near) for near in nears]
        by_size = np.array(
            [
                weights.instruction.chances(features.instruction_features(shape, pool, near), trust)
                for shape, near, trust in zip(shapes, nears, trusts, strict=True)
            ]
        )
        by_size *= np.array(list(guides.values()))[:, None]
        chosen = self._instructions(problem, loads, pool, by_size.sum(axis=0), limits.instructions)
        if not chosen:
            return []
        designs = [self._designs[problem, loads, pool.instructions[index]] for index in chosen]
        builds = np.array([[design is not None for design in row] for row in designs])
        tiles = np.stack([pool.rows[chosen], pool.columns[chosen]], axis=1)
        splits = [STREAM_K, 1] if self._target.facts.stream_k else SPLITS.tolist()
        usable = _usable_splits(problem, sizes, min(self._target.workspace, MAX_SPLIT_WORKSPACE))
        joint = np.zeros((len(chosen), len(DEPTHS), len(splits)))
        for shape, near, trust, chances in zip(shapes, nears, trusts, by_size[:, chosen], strict=True):
            by_depth = weights.depth.chances(features.depth_features(shape, tiles, near), trust, builds)
            if self._target.facts.stream_k:
                by_split = _STREAM_K_CHANCES[None]
            else:
                described = features.split_features(shape, tiles, near)
                by_split = weights.split.chances(described, trust, usable)
            joint += chances[:, None, None] * by_depth[:, :, None] * by_split[:, None, :]
        return [
            Candidate(design, splits[split])
            for row, depth, split in _likeliest(joint, limits.candidates)
            if (design := designs[row][depth])
        ]

    def _pool(self, shape: Shape) -> Pool:
        problem, facts = shape.problem, self._target.facts
        if problem.math not in self._pools:
            mfmas = facts.instructions[problem.unit]
            if self._options.rare_instructions:
                mfmas = mfmas + facts.rare_instructions.get(problem.unit, [])
            usual = {instruction for mfma in mfmas for instruction in features.tilings(mfma)}
            self._pools[problem.math] = Pool(sorted(usual | self._model.winners.instructions(shape)))
        return self._pools[problem.math]

    def _instructions(
        self, problem: Problem, loads: Loads, pool: Pool, chances: NDArray[np.float64], most: int
    ) -> list[int]:
        order = np.argsort(-chances, kind="stable")
        order = order[np.maximum(pool.rows, pool.columns)[order] <= (self._options.max_edge or np.inf)]
        queues = [(order, most)]
        if self._options.rare_instructions:
            # They hardly ever won, so by their chances alone they would not be tried.
            rare = self._target.facts.rare_instructions.get(problem.unit, [])
            each = max(1, most // 16) if most > len(rare) else 0
            queues[:0] = [(order[(pool.table[order, :4] == mfma).all(axis=1)], each) for mfma in rare]
        chosen: dict[int, None] = {}
        for queue, count in queues:
            goal = min(most, len(chosen) + count)
            for index in queue.tolist():
                if len(chosen) >= goal:
                    break
                if self._builds(problem, loads, pool.instructions[index]):
                    chosen[index] = None
        return list(chosen)

    def _builds(self, problem: Problem, loads: Loads, instruction: Instruction) -> bool:
        key = problem, loads, instruction
        if key not in self._designs:
            arch, buffers = self._target.arch, self._options.lds_buffers
            fit = family_of(problem, arch).fit
            self._designs[key] = [
                fit(problem, arch, Design(instruction, depth, lds_buffers=buffers, loads=loads))
                for depth in DEPTHS.tolist()
            ]
        return any(self._designs[key])


def _usable_splits(problem: Problem, sizes: Sequence[Size], workspace: int) -> NDArray[np.bool_]:
    sum_bytes = TYPE_BITS[problem.compute_type] // 8
    most = min(
        min(k // LEAST_K_PER_SPLIT, workspace // (sum_bytes * m * n * batch)) for m, n, batch, k in sizes
    )
    return np.asarray(np.less_equal(SPLITS, max(1, most)))


def _likeliest(joint: NDArray[np.float64], most: int) -> list[tuple[int, int, int]]:
    """Give the indices of the largest chances, with at least one for each instruction."""
    flat = joint.reshape(len(joint), -1)
    flat /= flat.sum()
    flat[np.arange(len(flat)), flat.argmax(axis=1)] += 1
    order = np.argsort(-flat, axis=None, kind="stable")[:most]
    order = order[flat.ravel()[order] > _NEGLIGIBLE / most]
    return list(zip(*(axis.tolist() for axis in np.unravel_index(order, joint.shape)), strict=True))
