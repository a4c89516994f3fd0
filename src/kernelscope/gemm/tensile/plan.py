"""Which shapes to tune, in which groups, and on which GPU."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kernelscope.core.errors import Progress
from kernelscope.core.gemm import Gemm
from kernelscope.gemm.ranking import RankedGemm, floor_ns
from kernelscope.gemm.tensile.config import Group
from kernelscope.gemm.tensile.groups import GroupMaker
from kernelscope.gemm.tensile.problem import Problem, Size, Untunable, problem_of
from kernelscope.gemm.tensile.target import Target
from kernelscope.gemm.tensile.template import FLOPS_PER_TIMING, Template

# The estimate of tuning time. Only the CPU second of a kernel was measured: the rest are assumptions.
_GROUP_SECONDS = 30
_KERNEL_SECONDS = 1 / 16
_LAUNCH_SECONDS = 5e-6
_OVER_ROOFLINE = 2
_CHECK_SECONDS = 5e-3
# Bounds the shapes enumerated again while exhaustive configs are balanced: about two seconds.
_REBALANCED_SHAPES = 600


@dataclass
class Wanted:
    """A shape to tune, with the calls that it stands for."""

    problem: Problem
    size: Size
    gemm: Gemm
    calls: int = 0
    total_ns: float = 0


class Job(NamedTuple):
    """A group, with its shapes and the time that Tensile may take over it."""

    group: Group
    shapes: list[Wanted]
    seconds: float


def wanted_shapes(rows: Sequence[RankedGemm], target: Target) -> tuple[list[Wanted], dict[Gemm, str]]:
    """Pool the GEMMs that share a table entry, costliest first. Also say why the others cannot be tuned."""
    shapes: dict[tuple[Problem, Size], Wanted] = {}
    skipped = {}
    for row in rows:
        gemm = row.gemm
        try:
            problem = problem_of(gemm, target)
        except Untunable as why:
            skipped[gemm] = str(why)
            continue
        size = Size(gemm.m, gemm.n, gemm.batch, gemm.k)
        # One kernel serves all the bias types on its list.
        listed = problem._replace(bias_type=problem.bias_type and problem.bias_types[0])
        problem = listed if listed.bias_types == problem.bias_types else problem
        shape = shapes.setdefault((problem, size), Wanted(problem, size, gemm))
        shape.calls += row.calls
        shape.total_ns += row.total_ns
    return sorted(shapes.values(), key=lambda shape: -shape.total_ns), skipped


class Planner:
    """Makes jobs, and deals them out to GPUs."""

    def __init__(self, maker: GroupMaker, target: Target, template: Template) -> None:
        self._maker, self._device, self._settings = maker, target.device, template.global_parameters

    def ranked(
        self, shapes: Sequence[Wanted], gpus: int, progress: Progress, *, grid: bool
    ) -> list[list[Job]]:
        """Give each shape its own candidates. In a grid, shapes that differ only a little in k share them."""
        sets = defaultdict(list)
        for shape in shapes:
            band = (max(shape.size.k - 1, 127).bit_length() - 5) // 3
            sets[shape.problem, shape.size._replace(k=band) if grid else shape.size].append(shape)
        jobs = []
        for done, together in enumerate(sets.values()):
            progress("choosing candidates", done, len(sets))
            if group := self._maker.ranked(together[0].problem, [shape.size for shape in together]):
                jobs.append(self._job(group, together))
        return [[jobs[index] for index in hand] for hand in deal([job.seconds for job in jobs], gpus)]

    def exhaustive(self, shapes: Sequence[Wanted], gpus: int, progress: Progress) -> list[list[Job]]:
        """Pool the space of all the shapes of one type on one GPU, as AMD's generator does."""
        progress("enumerating candidates")
        costs = [self._pooled([shape])[0].seconds if gpus > 1 else 1 for shape in shapes]
        hands = [self._pooled([shapes[index] for index in hand]) for hand in deal(costs, gpus)]
        # A shape meets the candidates of all that are pooled with it, so costs do not add up: try moves.
        trials = _REBALANCED_SHAPES // len(shapes) if len(hands) > 1 else 0
        while trials > 0:
            hands.sort(key=_seconds)
            light, heavy = ([shape for job in hand for shape in job.shapes] for hand in (hands[0], hands[-1]))
            moves = [
                (
                    self._pooled([*light, moved]),
                    self._pooled([shape for shape in heavy if shape is not moved]),
                )
                for moved in heavy[:trials]
            ]
            trials -= len(moves)
            best = min(moves, key=lambda pair: max(map(_seconds, pair)))
            if max(map(_seconds, best)) >= _seconds(hands[-1]):
                break
            hands[0], hands[-1] = best
        return hands

    def _pooled(self, shapes: Sequence[Wanted]) -> list[Job]:
        by_type = defaultdict(list)
        for shape in shapes:
            by_type[shape.problem].append(shape)
        return [
            self._job(self._maker.exhaustive(problem, [shape.size for shape in its]), its)
            for problem, its in by_type.items()
        ]

    def _job(self, group: Group, shapes: list[Wanted]) -> Job:
        settings = self._settings
        sleep = settings.get("SleepPercent")
        pause = 1 + (sleep if isinstance(sleep, int) else 300) / 100
        each = 0.0
        for shape in shapes:
            repeats = max(settings["EnqueuesPerSync"], FLOPS_PER_TIMING // shape.gemm.flops)
            launches = settings["NumWarmups"] + min(repeats, settings["MaxEnqueuesPerSync"]) * pause
            call = _OVER_ROOFLINE * floor_ns(shape.gemm, self._device) / 1e9 + _LAUNCH_SECONDS
            each += launches * call + _CHECK_SECONDS
        return Job(group, shapes, _GROUP_SECONDS + group.kernels * _KERNEL_SECONDS + group.candidates * each)


def _seconds(jobs: Sequence[Job]) -> float:
    return sum(job.seconds for job in jobs)


def deal(costs: Sequence[float], hands: int) -> list[list[int]]:
    """Deal indices out, the costliest first and each to the lightest hand. A hand keeps the given order."""
    loads = [(0.0, hand) for hand in range(min(hands, len(costs)))]
    dealt: list[list[int]] = [[] for _ in loads]
    for index in sorted(range(len(costs)), key=lambda index: -costs[index]):
        load, hand = loads[0]
        heapq.heapreplace(loads, (load + costs[index], hand))
        dealt[hand].append(index)
    return [sorted(hand) for hand in dealt]
