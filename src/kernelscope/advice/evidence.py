"""All that a page shows of one capture."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelscope.advice.step import Step
from kernelscope.advice.steps import best_steps
from kernelscope.advice.trail import Trail, follow
from kernelscope.advice.winners import WinnerCode, winners_code
from kernelscope.gemm.call import Call
from kernelscope.gemm.tuning_folder import GemmTuning
from kernelscope.profile.analysis import Analysis
from kernelscope.profile.call_tree import Node, call_trees
from kernelscope.profile.series import Series, gather_series
from kernelscope.profile.study import Study


@dataclass(frozen=True)
class Evidence:
    """An analysis, the values to plot, the trail to GEMMs and code, and what to do."""

    analysis: Analysis
    series: Series
    trail: Trail
    steps: list[Step]
    trees: dict[str, Node]
    winners: list[WinnerCode]


def gather_evidence(
    study: Study,
    analysis: Analysis,
    tuning: GemmTuning | None = None,
    libraries: Sequence[Path] = (),
    *,
    tuning_path: Path | None = None,
    tuning_helps: bool = True,
    calls: Sequence[Call] = (),
) -> Evidence:
    """Gather it. Unless `tuning_helps`, the tuning was tried on the program and did not."""
    trail = follow(study, tuning, libraries, calls)
    steps = best_steps(study, analysis, trail, tuning_helps=tuning_helps)
    winners = winners_code(trail, tuning_path) if tuning and tuning_path else []
    return Evidence(analysis, gather_series(study), trail, steps, call_trees(study), winners)
