"""Makes the groups of a config: each shape's ranked candidates, or a type's whole space."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kernelscope.gemm.tensile import gfx950
from kernelscope.gemm.tensile.config import Entry, Group
from kernelscope.gemm.tensile.exhaustive import USUAL_MAX_EDGE, enumerate_space, halvings
from kernelscope.gemm.tensile.families import LOAD_WIDTHS, MFMA, family_of
from kernelscope.gemm.tensile.model.predict import Model
from kernelscope.gemm.tensile.problem import Problem, Size
from kernelscope.gemm.tensile.rules import Instruction, loads_for, stagger_fits
from kernelscope.gemm.tensile.space import STREAM_K, Candidate, Limits, SpaceMaker, SpaceOptions
from kernelscope.gemm.tensile.target import Target
from kernelscope.gemm.tensile.template import Template

_SKINNY_ASPECT_RATIO = 8
_CACHE_POLICIES: list[Entry] = [
    {},
    {"NonTemporalA": 4},
    {"NonTemporalB": 4},
    {"NonTemporalA": 7},
    {"NonTemporalB": 7},
]
# Stream-K with a data-parallel part, as in most of AMD's kernels for gfx950.
_TWO_TILE_STREAM_K = 3


@dataclass(frozen=True)
class Search:
    """How much to search. The limits hold for each shape."""

    instructions: int = 32
    candidates: int = 400
    cache_policies: bool = False
    rare_instructions: bool = False
    stages: int = 8
    all_stages: bool = False
    max_edge: int | None = None


class GroupMaker:
    """Makes groups for one target, template and kind of search."""

    def __init__(self, model: Model, target: Target, template: Template, search: Search) -> None:
        self._target, self._template, self._search = target, template, search
        options = SpaceOptions(search.rare_instructions, search.max_edge, template.lds_buffers)
        self._space = SpaceMaker(model, target, options)

    def ranked(self, problem: Problem, sizes: Sequence[Size]) -> Group | None:
        """Give sizes their likeliest winners. None if no kernel can be built."""
        most = max(1, self._search.candidates // self._template.variants)
        candidates = self._candidates(problem, sizes, Limits(min(self._search.instructions, most), most))
        entries = [self._entry(problem, candidate) for candidate in candidates]
        variants = [
            entry | change
            for entry, candidate in zip(entries, candidates, strict=True)
            for change in self._refinements(problem, sizes, candidate)
        ][: most // 3]
        entries = entries[: most - len(variants)] + variants
        return Group(problem, list(sizes), self._useful_forks(problem, sizes), entries) if entries else None

    def _refinements(self, problem: Problem, sizes: Sequence[Size], candidate: Candidate) -> list[Entry]:
        changes = self._policies(candidate.design.instruction)[1:] if self._search.cache_policies else []
        if self._target.arch == "gfx950" and family_of(problem, self._target.arch) is MFMA:
            changes += gfx950.refinements(problem, sizes, self._target, candidate)
        return changes

    def exhaustive(self, problem: Problem, sizes: Sequence[Size]) -> Group:
        """Cross all that AMD's generator would try on any of the sizes, and our own instructions."""
        search, facts = self._search, self._target.facts
        mfmas = facts.instructions[problem.unit]
        if search.rare_instructions:
            mfmas = mfmas + facts.rare_instructions.get(problem.unit, [])
        instructions: set[Instruction] = set()
        splits = {1}
        for size in sizes:
            ours = self._candidates(problem, [size], Limits(search.instructions, search.instructions))
            instructions |= {candidate.design.instruction for candidate in ours}
        for size in {size._replace(batch=1, k=1) for size in sizes}:
            for mfma in mfmas:
                edge, cus = search.max_edge or USUAL_MAX_EDGE, self._target.cus
                found = enumerate_space(mfma, size, cus, edge, search.stages, all_stages=search.all_stages)
                instructions |= found[0]
                splits |= found[1]
        forks = self._template.forks | {
            "WorkGroupMapping": list(
                dict.fromkeys([*self._template.forks.get("WorkGroupMapping", [8]), 1, 4])
            ),
            "DepthU": [16] * (problem.element_bytes >= 4) + [32, 64, 128, 256],
            "GlobalSplitU": sorted(splits),
        }
        for name, limit in zip(LOAD_WIDTHS, loads_for(problem, sizes), strict=True):
            if limit * problem.element_bytes < 16:
                forks[name] = list(dict.fromkeys([*forks.get(name, [-1]), limit]))
        if not search.cache_policies:
            return Group(
                problem, list(sizes), {"MatrixInstruction": list(map(list, sorted(instructions)))} | forks, []
            )
        entries = [
            {"MatrixInstruction": list(each), **policy}
            for each in sorted(instructions)
            for policy in self._policies(each)
        ]
        return Group(problem, list(sizes), forks, entries)

    def _candidates(self, problem: Problem, sizes: Sequence[Size], limits: Limits) -> list[Candidate]:
        stages = self._search.stages if self._search.all_stages else 1
        # Sizes that are tuned together are much alike: two of them speak for all.
        typical = sorted({sorted(sizes)[(len(sizes) - 1) // 3], max(sizes)})
        guides = {part: 0.5**stage for size in typical for stage, part in enumerate(halvings(size, stages))}
        return self._space.candidates(problem, sizes, limits, guides)

    def _policies(self, instruction: Instruction) -> list[Entry]:
        short, long = sorted(instruction.macro_tile)
        return _CACHE_POLICIES if long > _SKINNY_ASPECT_RATIO * short else [{}]

    def _entry(self, problem: Problem, candidate: Candidate) -> Entry:
        design, forks = candidate.design, self._template.forks
        instruction = design.instruction
        entry: Entry = {
            "MatrixInstruction": list(instruction),
            "DepthU": design.depth,
            "GlobalSplitU": candidate.split,
        }
        if candidate.split == STREAM_K:
            entry["StreamK"] = _TWO_TILE_STREAM_K
        strides = [stride for stride in forks.get("StaggerUStride", [256]) if isinstance(stride, int)]
        if not all(stagger_fits(problem, design.depth, stride) for stride in strides):
            entry["StaggerUStride"] = -1
        return entry | family_of(problem, self._target.arch).parameters(problem, self._target.arch, design)

    def _useful_forks(self, problem: Problem, sizes: Sequence[Size]) -> dict[str, list[Any]]:
        """Keep one value of a parameter that can make no difference at these sizes."""
        idle = {
            "WorkGroupMapping": all(min(size.m, size.n) <= 16 for size in sizes),
            "StaggerU": all(size.k * problem.element_bytes < 1024 for size in sizes),
        }
        forks = self._template.forks | family_of(problem, self._target.arch).settings
        return {name: values[:1] if idle.get(name) else values for name, values in forks.items()}
