"""Has Tensile time the kernels that the library uses now, so that only a faster winner takes their place."""

import ast
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from kernelscope.core.errors import InputError
from kernelscope.core.files import read_text
from kernelscope.core.gemm import Gemm
from kernelscope.gemm.tensile.config import Entry
from kernelscope.gemm.tensile.effect import Concern, calls_for, label
from kernelscope.gemm.tensile.logic import Logic, Solution
from kernelscope.gemm.tensile.logic_walk import Pick, Walker
from kernelscope.gemm.tensile.problem import Size
from kernelscope.gemm.tensile.selection import origami, schema
from kernelscope.gemm.tensile.selection.problem import Machine, Problem
from kernelscope.gemm.tensile.target import Target

_DEFAULTS = "defaultBenchmarkCommonParameters"
# With a nine-number MatrixInstruction, Tensile derives these.
_DERIVED = ("ThreadTile", "MatrixInstruction")
# Origami changes with each release, so any of its first few may be the library's choice.
_LIKELY = 3
# A library file's name for each parameter.
_ORIGAMI_READS = {
    "matrixInstruction": "MatrixInstruction",
    "depthU": "DepthU",
    "CUOccupancy": "CUOccupancy",
    "nonTemporalA": "NonTemporalA",
    "nonTemporalB": "NonTemporalB",
}


def parameter_defaults(source: Path) -> dict[str, Any]:
    """Read which kernel parameters a Tensile has, with their defaults. Its source is not run."""
    try:
        for node in ast.parse(read_text(source, 16, "Tensile's source")).body:
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == _DEFAULTS:
                items = ast.literal_eval(node.value)
                return {name: values[0] for item in items for name, values in item.items()}
    except (SyntaxError, ValueError, TypeError, LookupError, AttributeError):
        pass
    raise InputError(f"{source} does not list Tensile's parameters in a form that we know")


def _is_hand_written(solution: Solution) -> bool:
    custom = solution.get("CustomKernel")
    named = isinstance(custom, dict) and custom.get("name") and not custom.get("generated")
    return bool(named or solution.get("CustomKernelName"))


def can_be_timed(pick: Pick, gemm: Gemm, target: Target) -> bool:
    """Tell whether the library's choice is surely none of the hand-written kernels, which Tensile cannot make."""
    if not any(map(_is_hand_written, pick.solutions)):
        return True
    try:
        pool = [_for_origami(index, solution) for index, solution in enumerate(pick.solutions)]
    except msgspec.ValidationError:
        return False
    ranked = origami.ranked(pool, Problem(gemm, hipblaslt=True), Machine(target.arch, target.cus))
    return not any(
        _is_hand_written(pick.solutions[one.index]) for one in (ranked or pool)[: _LIKELY if ranked else None]
    )


def _for_origami(index: int, solution: Solution) -> schema.Solution:
    mapping = {theirs: solution[name] for theirs, name in _ORIGAMI_READS.items() if name in solution}
    mapping |= {
        "workGroup": [1, 1, 1],
        "macroTile": [solution.get("MacroTile0"), solution.get("MacroTile1"), 1],
    }
    return msgspec.convert({"index": index, "name": "", "sizeMapping": mapping}, schema.Solution)


def entry_of(solution: Solution, defaults: dict[str, Any]) -> Entry | None:
    """Give the parameters from which Tensile makes a solution again. None for a hand-written kernel."""
    if _is_hand_written(solution):
        return None
    # The current Tensile tells `true` from 1, and logic files do not.
    entry = {
        name: type(usual)(value)
        if {type(usual), type(value)} <= {bool, int, float} and value in (0, 1)
        else value
        for name, usual in defaults.items()
        if (value := solution.get(name, usual)) != usual
    }
    if not entry.get("StaggerUStride", 1):
        # A merge stores 0 where StaggerU is off, and a config may not say that.
        del entry["StaggerUStride"]
    # Newer versions have other names for these, and still take the old ones.
    entry |= {name: solution[name] for name in ("StreamK", "StreamKXCCMapping") if solution.get(name)}
    if len(mfma := solution.get("MatrixInstruction") or []) == 4:
        blocks_m = solution.get("MIBlock", [1] * 6)[4]
        nine = [*mfma, blocks_m, *solution.get("MIWaveTile", []), *solution.get("MIWaveGroup", [])]
        return {"MatrixInstruction": nine} | {name: entry[name] for name in entry if name not in _DERIVED}
    return {"MatrixInstruction": []} | entry


def present_kernels(winners: Logic, library: Walker) -> dict[Size, Pick]:
    """Find what now serves each tuned size. A size that nothing serves is left out."""
    needs = calls_for(winners.header)[0]
    picks = {size: library.pick(needs, size) for size in (Size(*row.size[:4]) for row in winners.rows)}
    return {size: pick for size, pick in picks.items() if pick}


def keep_faster(
    winners: Logic, present: dict[Size, Pick], timed: Sequence[Logic], failure: str
) -> tuple[list[Logic], list[Concern]]:
    """Give what is to be merged. `timed` has the speeds of the present kernels, and `failure` why any lacks."""
    theirs = {row.size[:4]: row.efficiency for logic in timed for row in logic.rows}
    concerns = list(_losses(winners, present, theirs, failure))
    lost = {size for concern in concerns for size in concern.sizes}
    kept = [winners.without(lost)]
    if winners.header.library_type == "GridBased":
        # A hole in a grid would go to a neighbour's kernel.
        kept += [logic.without(theirs.keys() - lost) for logic in timed]
    return [logic for logic in kept if logic.rows], concerns


def _losses(
    winners: Logic, present: dict[Size, Pick], theirs: dict[tuple[int, ...], float], failure: str
) -> Iterator[Concern]:
    needs, name = calls_for(winners.header)[0], winners.header.path.name
    for row in winners.rows:
        if (size := Size(*row.size[:4])) not in present:
            continue
        speed, called = theirs.get(size), label(needs, size)
        if not speed:
            why = (
                f"the library's kernel for {called} could not be timed: {failure}. "
                f"To take the winner all the same, give {winners.header.path} to gemm merge"
            )
            yield Concern(kind="untimed", name=name, sizes=[tuple(size)], why=why, left_out=True)
        elif speed > row.efficiency:
            why = f"the winner of {called} makes {row.efficiency:,.6g} GFLOPS, and the library's kernel {speed:,.6g}"
            yield Concern(kind="slower", name=name, sizes=[tuple(size)], why=why, left_out=True)
