"""What a merge does to the library's choices: for the sizes that were tuned, and for those that were not."""

import math
from collections.abc import Collection, Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from kernelscope.gemm.tensile.logic import Header, Solution
from kernelscope.gemm.tensile.logic_walk import OPTIONAL, Needs, Pick, Walker, refusal
from kernelscope.gemm.tensile.merge_tables import describe, identity
from kernelscope.gemm.tensile.pairing import plain_name, traits
from kernelscope.gemm.tensile.problem import Size

_SIDES = (1, 16, 128, 1024, 8192)
_DEPTHS = (128, 1024, 8192)
# So many tuned sizes also have their neighbours tried.
_CENTRES = 32
_I32, _I8, _F32 = 6, 8, 0
_TYPE_NAMES = {"0": "f32", "1": "f64", "4": "f16", "7": "bf16", "8": "i8"} | dict.fromkeys(
    map(str, range(11, 19)), "f8"
)
_FEATURES = dict(
    zip(OPTIONAL, ("bias", "activation", "alpha vector", "scales", "C and D scales"), strict=True)
)


class CallChange(msgspec.Struct, frozen=True, kw_only=True):
    """A call that gets another kernel. `size` is m, n, batch and k. None stands for no kernel."""

    label: str
    size: tuple[int, ...]
    tuned: bool
    old_file: str | None
    old_kernel: str | None
    new_file: str | None
    new_kernel: str | None


class Concern(msgspec.Struct, frozen=True, kw_only=True):
    """A reason not to merge into the file `name`. `sizes` are the winners, or the captured sizes, that it is about."""

    kind: Literal["unreached", "captures", "wrong_results", "slower", "untimed"]
    name: str
    sizes: list[tuple[int, ...]]
    why: str
    left_out: bool = False


class Arrival(NamedTuple):
    """The winners that enter the library's file `name`, at `path`. `header` is the one that they came with."""

    name: str
    path: Path
    header: Header
    winners: dict[Size, Solution]
    # The least and the greatest size of each new row of a Range table.
    bounds: list[Size]


def calls_for(header: Header) -> list[Needs]:
    """Give the calls that a problem type is tuned for: with all of its epilogue, and with its bias alone."""
    whole = traits(header)
    whole["BiasDataTypeList"] = (whole["BiasDataTypeList"] or [])[:1]
    biased = whole | {"ActivationType": False, "UseScaleAlphaVec": 0}
    return [biased, whole] if whole["UseBias"] and biased != whole else [whole]


def label(needs: Needs, size: Size) -> str:
    """Name a call for people."""
    layout = "".join("T" if needs[f"Transpose{side}"] else "N" for side in "AB")
    words = [layout, f"{size.m}x{size.n}x{size.k}", f"batch {size.batch}" * (size.batch != 1)]
    words.append(_TYPE_NAMES.get(str(needs["DataType"]), f"type {needs['DataType']}"))
    return " ".join(filter(None, words + [f"+{word}" for name, word in _FEATURES.items() if needs[name]]))


def follow(
    arrival: Arrival, before: Walker, after: Walker, workspace: int, beside: Collection[Path]
) -> tuple[list[CallChange], list[Concern]]:
    """Walk the library before and after. The files `beside` the merged folder are named with their own."""
    own = calls_for(arrival.header)
    bare = own[0] | {name: 0 for name in OPTIONAL if own[0][name]}
    tuned = dict.fromkeys([*arrival.winners, *arrival.bounds])
    sizes = tuned | dict.fromkeys(_untuned_sizes(arrival))
    changes, captured = [], []
    for needs, size in product(own if bare in own else [bare, *own], sizes):
        old, new = before.pick(needs, size), after.pick(needs, size)
        if _same_kernels(old, new):
            continue
        change = CallChange(
            label=label(needs, size),
            size=tuple(size),
            tuned=size in tuned,
            old_file=_file(old, beside),
            old_kernel=_kernel(old),
            new_file=_file(new, beside),
            new_kernel=_kernel(new),
        )
        changes.append(change)
        if old and new and not change.tuned and _captures(arrival, size, old, new):
            captured.append(change)
    return changes, [
        *_wrong_results(arrival),
        *_unreached(arrival, after, workspace),
        *_captured(arrival, captured),
    ]


def bounds_of(row: Sequence[int]) -> list[Size]:
    """Give the ends of a Range row, in which -1 is no limit."""
    least = Size(*(max(side, 1) for side in row[::2]))
    most = (max(low, _SIDES[-1]) if side == -1 else side for low, side in zip(least, row[1::2], strict=True))
    return [least, Size(*most)]


def _untuned_sizes(arrival: Arrival) -> list[Size]:
    if arrival.header.library_type == "Equality":
        return []
    sizes = [Size(m, n, 1, k) for m, n, k in product(_SIDES, _SIDES, _DEPTHS)]
    # A grid rounds m up first, so a new m answers for every n.
    for centre in list(arrival.winners)[:: 1 + len(arrival.winners) // _CENTRES]:
        sizes += [centre._replace(**{axis: side}) for axis in "mnk" for side in _SIDES[1:]]
    return [size for size in dict.fromkeys(sizes) if size not in arrival.winners]


def _same_kernels(old: Pick | None, new: Pick | None) -> bool:
    if not old or not new or len(old.solutions) != len(new.solutions):
        return old is new
    pairs = zip(old.solutions, new.solutions, strict=True)
    return all(first is second or identity(first) == identity(second) for first, second in pairs)


def _file(pick: Pick | None, beside: Collection[Path]) -> str | None:
    if pick and pick.header.path in beside:
        return "/".join(pick.header.path.parts[-3:])
    return plain_name(pick.header) if pick else None


def _kernel(pick: Pick | None) -> str | None:
    if pick and not pick.row:
        return f"Origami's choice among {len(pick.solutions):,}"
    return describe(pick.solutions[0]) if pick else None


def _captures(arrival: Arrival, size: Size, old: Pick, new: Pick) -> bool:
    """A grid is meant to serve the sizes around its rows, but not those that were served from nearer."""
    if new.header.path != arrival.path:
        return False
    if old.row and new.row and _octaves(size, new.row) > _octaves(size, old.row) + 1:
        return True
    if old.header.path == arrival.path:
        return False
    return not new.row or (_octaves(size, new.row) > 1 and not _among(size, list(arrival.winners)))


def _octaves(first: Size, second: Size) -> float:
    return sum(abs(math.log2(max(a, 1)) - math.log2(max(b, 1))) for a, b in zip(first, second, strict=True))


def _among(size: Size, tuned: Sequence[Size]) -> bool:
    return bool(tuned) and all(
        min(axis) <= value <= max(axis) for value, *axis in zip(size, *tuned, strict=True)
    )


def _captured(arrival: Arrival, changes: Sequence[CallChange]) -> Iterator[Concern]:
    if changes:
        worst = max(changes, key=lambda change: math.prod(change.size))
        sizes = list(dict.fromkeys(change.size for change in changes))
        why = (
            f"it captures sizes that it was not tuned for ({len(sizes):,} of those tried): {worst.label} "
            f"goes from {worst.old_kernel} in {worst.old_file} to {worst.new_kernel}. "
            "Tune a grid that spans all sizes, or tune these sizes as Equality"
        )
        yield Concern(kind="captures", name=arrival.name, sizes=sizes, why=why)


def _unreached(arrival: Arrival, after: Walker, workspace: int) -> Iterator[Concern]:
    calls, by_reason = calls_for(arrival.header), dict[str, list[tuple[int, ...]]]()
    for size, winner in arrival.winners.items():
        picks = [pick for needs in calls if (pick := after.pick(needs, size))]
        if not any(identity(each) == identity(winner) for pick in picks for each in pick.solutions):
            first = (
                f"{picks[0].header.path} answers first" if picks else "hipBLASLt does not look in its file"
            )
            by_reason.setdefault(refusal(arrival.header, winner, size, workspace) or first, []).append(
                tuple(size)
            )
    for reason, sizes in by_reason.items():
        more = f" (and {len(sizes) - 1:,} more)" * (len(sizes) > 1)
        why = f"the winner of {label(calls[0], Size(*sizes[0]))}{more} would never be reached: {reason}"
        yield Concern(kind="unreached", name=arrival.name, sizes=sizes, why=why)


def _wrong_results(arrival: Arrival) -> Iterator[Concern]:
    given = traits(arrival.header)
    if (given["DataType"], given["ComputeDataType"]) == (_I8, _F32) and given["DestDataType"] in (_I8, _I32):
        why = (
            "its int8 kernels take alpha as a float, so calls with compute type i32 would get wrong results. "
            "Tune again with compute type I and no bias"
        )
        yield Concern(
            kind="wrong_results", name=arrival.name, sizes=list(map(tuple, arrival.winners)), why=why
        )
