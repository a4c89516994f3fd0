"""`--run`: tunes, times the library's own kernels beside the winners, and merges what is faster."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from kernelscope.core.errors import InputError, Progress
from kernelscope.gemm.tensile import yaml_files
from kernelscope.gemm.tensile.checkout import Checkout
from kernelscope.gemm.tensile.config import Group, LibraryType
from kernelscope.gemm.tensile.effect import Concern
from kernelscope.gemm.tensile.logic import Header, Logic, read_logic
from kernelscope.gemm.tensile.logic_tree import LogicTree
from kernelscope.gemm.tensile.logic_walk import Pick, Walker, lazy_name
from kernelscope.gemm.tensile.merge import Checks, merge_results
from kernelscope.gemm.tensile.merged_library import headers_in
from kernelscope.gemm.tensile.pairing import Gpu
from kernelscope.gemm.tensile.plan import Job, Wanted
from kernelscope.gemm.tensile.present import (
    can_be_timed,
    entry_of,
    keep_faster,
    parameter_defaults,
    present_kernels,
)
from kernelscope.gemm.tensile.problem import Size
from kernelscope.gemm.tensile.results import TensileRun
from kernelscope.gemm.tensile.run import Runner
from kernelscope.gemm.tensile.target import Target

# Tensile's codes of the types for which AMD ships files without user arguments.
_CODES = {"f32": 0, "f64": 1, "f16": 4, "bf16": 7}
_DISTINGUISHING = (
    "DataType",
    "DestDataType",
    "TransposeA",
    "TransposeB",
    "UseE",
    "Gradient",
    "GroupedGemm",
    "SwizzleTensorA",
    "SwizzleTensorB",
)


def fit_to_library(shapes: Sequence[Wanted], checkout: Checkout, target: Target, kind: LibraryType) -> None:
    """Do without user arguments where a shipped file does: its shorter name would answer before the winners."""
    library = checkout.logic_folder(target, kind)
    tree, gpu = LogicTree(library), Gpu(target.arch, target.cus, target.chip)
    hidden = set()
    for problem in {shape.problem for shape in shapes if shape.problem.math in _CODES}:
        if problem.a_type == problem.b_type == problem.math and problem.d_type in _CODES:
            given = problem.config(target) | {
                "DataType": _CODES[problem.math],
                "DestDataType": _CODES[problem.d_type],
            }
            if any(gpu.runs(header) and _hides(header, given) for header in tree.beside([given])):
                hidden.add(problem)
    for shape in shapes:
        shape.problem = shape.problem._replace(user_args=shape.problem not in hidden)


def _hides(header: Header, given: dict[str, Any]) -> bool:
    theirs = header.problem_type
    alike = all((theirs.get(name) or 0) == (given.get(name) or 0) for name in _DISTINGUISHING)
    answers_any_size = header.library_type in ("GridBased", "Prediction")
    is_plain = not theirs.get("F32XdlMathOp") and theirs.get("DataTypeA") == theirs.get("DataTypeB")
    return alike and answers_any_size and is_plain and lazy_name(theirs) == lazy_name(given)


def tune_and_merge(runner: Runner, jobs: Sequence[Job], progress: Progress) -> TensileRun:
    """Run the jobs, and merge into the runner's checkout."""
    target, checkout = runner.target, runner.checkout
    library = checkout.logic_folder(target, runner.library_type)
    outcome = runner.run(jobs, progress)
    tuned = [(job, read_logic(path)) for job in jobs for path in runner.results(job)]
    merged = None
    if tuned:
        library.mkdir(parents=True, exist_ok=True)
        progress("looking up the library's present kernels")
        tree = LogicTree(library)
        headers = [*headers_in(library), *tree.beside([logic.header.problem_type for _, logic in tuned])]
        walker = Walker(
            headers, tree.read_to_walk, Gpu(target.arch, target.cus, target.chip), target.workspace
        )
        kept, losses = _faster(runner, tuned, walker, progress)
        progress(f"merging into {library}")
        counted = [logic.for_cus(target.logic_cus) for logic in kept]
        merged = merge_results(
            library, counted, tree, Checks(strict=True, workspace=target.workspace), losses
        )
    changed = merged and any(file.action != "unchanged" for file in merged.files)
    return TensileRun(
        folder=runner.folder,
        group_count=len(jobs),
        resumed=outcome.resumed,
        failures=outcome.failures,
        merge=merged,
        build_commands=checkout.build_commands(target) if changed else [],
    )


def _faster(
    runner: Runner, tuned: Sequence[tuple[Job, Logic]], library: Walker, progress: Progress
) -> tuple[list[Logic], list[Concern]]:
    presents = [present_kernels(logic, library) for _, logic in tuned]
    failure = "it is hand-written, or Tensile did not build it again"
    rivals: list[Job | None] = [None] * len(tuned)
    try:
        if any(presents):
            defaults = parameter_defaults(runner.checkout.parameters_source)
            rivals = [
                _rival(job, present, defaults, runner.target)
                for (job, _), present in zip(tuned, presents, strict=True)
            ]
    except InputError as error:
        failure = str(error)
    # Such a group is known by its kernels, so a library that has changed is timed anew.
    timer = replace(runner, times_library=True)
    if any(rivals):
        timer.run([rival for rival in rivals if rival], progress)
    kept, losses = [], []
    for (_, logic), present, rival in zip(tuned, presents, rivals, strict=True):
        timed = [read_logic(path) for path in timer.results(rival)] if rival else []
        why = f"{failure}. See {timer.log(rival)}" if rival else failure
        its_kept, its_losses = keep_faster(logic, present, timed, why)
        kept += its_kept
        losses += its_losses
    return kept, losses


def _rival(job: Job, present: dict[Size, Pick], defaults: dict[str, object], target: Target) -> Job | None:
    made = {
        shape.size: [entry_of(each, defaults) for each in pick.solutions]
        for shape in job.shapes
        if (pick := present.get(shape.size)) and can_be_timed(pick, shape.gemm, target)
    }
    entries = {yaml_files.one_line(entry): entry for its in made.values() for entry in its if entry}
    sizes = [size for size, its in made.items() if any(its)]
    return job._replace(group=Group(job.group.problem, sizes, {}, list(entries.values()))) if sizes else None
