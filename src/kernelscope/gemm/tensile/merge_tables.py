"""Merges the sizes of one logic file into another of the same problem type."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import msgspec

from kernelscope.gemm.tensile.logic import Logic, Row, Solution

# These say where a solution stands in its file, not what it is.
_PLACE = ("SolutionIndex", "SolutionNameMin", "ProblemType")
_STAGGER_DETAILS = ("StaggerUMapping", "StaggerUStride", "_staggerStrideShift")


@dataclass(frozen=True)
class Policy:
    """The choices that AMD's merge.py offers."""

    # Replace a known size even by a solution with a lower efficiency.
    force: bool = True
    no_efficiency: bool = False
    trim: bool = True
    # Let a size have one solution with an MFMA and one without.
    solution_tags: bool = False


class SizeChange(msgspec.Struct, frozen=True):
    """What happened to an incremental size. `kept` means that the base's entry was at least as efficient."""

    size: tuple[int, ...]
    action: Literal["added", "replaced", "kept", "same"]
    old_efficiency: float | None
    new_efficiency: float
    kernel: str


def merge_tables(base: Logic, incremental: Logic, policy: Policy) -> list[SizeChange]:
    """Change `base` in place. If no size is added or replaced, it stays exactly as it was."""
    theirs, ours = _by_size(incremental, policy), _by_size(base, policy)
    known = {identity(solution): position for position, solution in reversed(list(enumerate(base.solutions)))}
    changes, taken, own = [], {}, list(base.solutions)
    for key, rows in theirs.items():
        old = ours.get(key, [])
        new = rows[-1] if policy.force else max(rows, key=lambda row: row.efficiency)
        stored = 0.0 if policy.no_efficiency else new.efficiency
        before = max((row.efficiency for row in old), default=None)
        action: Literal["added", "replaced", "kept", "same"]
        if before is None:
            action = "added"
        elif _entries(base, old, zeroed=False) == _entries(incremental, rows, zeroed=policy.no_efficiency):
            action = "same"
        else:
            action = "replaced" if policy.force or new.efficiency > before else "kept"
        solution = incremental.solutions[new.position]
        if action in ("added", "replaced"):
            position = known.setdefault(identity(solution), len(base.solutions))
            if position == len(base.solutions):
                base.solutions.append(_adopted(solution, base))
            taken[key] = Row(key[1], position, stored)
        changes.append(SizeChange(key[1], action, before, new.efficiency, describe(solution)))
    if taken:
        _rewrite_rows(base, ours, taken, policy)
        _drop_unknown_keys(base, own, incremental)
        _tidy_solutions(base)
    return changes


def merge_solutions(base: Logic, incremental: Logic) -> bool:
    """Add to an Origami or FreeSize file the solutions that it lacks. Tell whether there were any."""
    own, known = list(base.solutions), set(map(identity, base.solutions))
    for key, solution in {identity(each): each for each in incremental.solutions}.items():
        if key not in known:
            base.solutions.append(_adopted(solution, base))
    if len(base.solutions) == len(own):
        return False
    _drop_unknown_keys(base, own, incremental)
    _tidy_solutions(base)
    return True


_Key = tuple[bool, tuple[int, ...]]


def _key(logic: Logic, row: Row, policy: Policy) -> _Key:
    tag = policy.solution_tags and bool(logic.solutions[row.position].get("MatrixInstruction"))
    # The eight numbers of a Range are its bounds.
    trim = policy.trim and len(row.size) >= 8 and logic.header.library_type != "Range"
    return tag, row.size[:-4] if trim else row.size


def _by_size(logic: Logic, policy: Policy) -> dict[_Key, list[Row]]:
    rows: dict[_Key, list[Row]] = {}
    for row in logic.rows:
        rows.setdefault(_key(logic, row, policy), []).append(row)
    return rows


def _entries(logic: Logic, rows: Iterable[Row], *, zeroed: bool) -> list[tuple[bytes, float]]:
    return [(identity(logic.solutions[row.position]), 0.0 if zeroed else row.efficiency) for row in rows]


def identity(solution: Solution) -> bytes:
    """Give what two solutions share if they are the same kernel with the same settings."""
    plain = {str(name): value for name, value in _normalised(solution).items() if name not in _PLACE}
    # Tensile writes one setting as `true` here and as 1 there.
    numbers = {name: float(value) if isinstance(value, int) else value for name, value in plain.items()}
    return msgspec.json.encode(_with_text_keys(numbers), order="sorted", enc_hook=str)


def _with_text_keys(value: object) -> object:
    """YAML's keys may be of any type, and only texts can be sorted."""
    if isinstance(value, dict):
        return {str(key): _with_text_keys(inner) for key, inner in value.items()}
    return [_with_text_keys(inner) for inner in value] if isinstance(value, list) else value


def _normalised(solution: Solution) -> Solution:
    return solution | dict.fromkeys(_STAGGER_DETAILS, 0) if solution.get("StaggerU") == 0 else solution


def _adopted(solution: Solution, base: Logic) -> Solution:
    """Repeat the problem type in a solution only if the base's own solutions do, as those of ROCm 6.4."""
    if base.is_mapping or (base.solutions and "ProblemType" not in base.solutions[0]):
        return {name: value for name, value in solution.items() if name != "ProblemType"}
    # Tensile 6.4 stops at a solution that differs from its file. In a solution, a missing key counts as true.
    own, user_args = solution.get("ProblemType"), base.header.problem_type.get("SupportUserArgs", True)
    if isinstance(own, dict) and own.get("SupportUserArgs", True) != user_args:
        solution = solution | {"ProblemType": own | {"SupportUserArgs": user_args}}
    return {"ProblemType": base.header.problem_type, **solution} if base.solutions else dict(solution)


def _rewrite_rows(base: Logic, ours: dict[_Key, list[Row]], taken: dict[_Key, Row], policy: Policy) -> None:
    rows, waiting = [], dict(taken)
    for row in base.rows:
        key = _key(base, row, policy)
        if key in waiting:
            rows.append(waiting.pop(key))
        elif key not in taken:
            # Entries that differ only in their leading dimensions keep them, so that none is lost.
            rows.append(row._replace(size=key[1]) if len(ours[key]) == 1 else row)
    base.rows = rows + list(waiting.values())


def _drop_unknown_keys(base: Logic, own: list[Solution], incremental: Logic) -> None:
    """Remove the problem type's keys that the Tensile which wrote the new solutions no longer has."""
    if base.is_mapping == incremental.is_mapping and base.header.version <= incremental.header.version:
        obsolete = base.header.problem_type.keys() - incremental.header.problem_type.keys()
        # Without these two, the file would serve other calls.
        obsolete -= {"SupportUserArgs", "BiasDataTypeList"}
        for problem_type in [base.header.problem_type, *(each.get("ProblemType") for each in own)]:
            if isinstance(problem_type, dict):
                for name in obsolete:
                    problem_type.pop(name, None)


def _tidy_solutions(base: Logic) -> None:
    keeps_all = base.has_other_tables or base.header.is_pool
    used = range(len(base.solutions)) if keeps_all else sorted({row.position for row in base.rows})
    moved = {old: new for new, old in enumerate(used)}
    base.solutions = [_normalised(base.solutions[old]) | {"SolutionIndex": new} for old, new in moved.items()]
    base.rows = [row._replace(position=moved[row.position]) for row in base.rows]


def describe(solution: Solution) -> str:
    """Name a solution for people."""
    tile = "x".join(str(solution.get(name, "?")) for name in ("MacroTile0", "MacroTile1", "DepthU"))
    stream_k = solution.get("StreamK") or solution.get("TileProcessingStrategy") == "StreamK"
    split = "Stream-K" if stream_k else f"GSU {solution.get('GlobalSplitU', 1)}"
    return str(solution.get("CustomKernelName") or f"MT{tile} {split}")
