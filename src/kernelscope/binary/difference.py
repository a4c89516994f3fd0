"""How two listings differ, once addresses and register numbers are set aside."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Literal

import msgspec

from kernelscope.binary.disassembly.instruction import Instruction
from kernelscope.binary.listing import Listing
from kernelscope.core.errors import InputError

# The alignment works out a bit for each pair of instructions.
_MAX_PAIRS = 1 << 32
_BLOCK_ROWS = 256
_RARE_COUNT = 8
_REGISTER = re.compile(r"(?<![\w.])(v|s|a|acc|ttmp|U?R|U?P|B|SB|%[a-z]+|\$L__BB\d+_)\d+\b")
_REGISTER_RANGE = re.compile(r"\b(v|s|a|acc|ttmp)\[(\d+):(\d+)\]")


class DiffLine(msgspec.Struct, frozen=True, gc=False):
    """One line of a diff. `a` and `b` index the instructions of the two listings."""

    change: Literal["same", "removed", "added"]
    a: int | None
    b: int | None


class Difference(msgspec.Struct, frozen=True, kw_only=True):
    """The shortest edit that turns listing `a` into listing `b`."""

    a: Listing
    b: Listing
    same: int
    removed: int
    added: int
    steps: list[DiffLine]


def compare_listings(a: Listing, b: Listing) -> Difference:
    """Align two kernels instruction by instruction. Control fields count where both listings have them."""
    control = all(instruction.control for side in (a, b) for instruction in side.instructions)
    steps = align(_normalised(a.instructions, control), _normalised(b.instructions, control))
    same = sum(step.change == "same" for step in steps)
    return Difference(
        a=a, b=b, same=same, removed=len(a.instructions) - same, added=len(b.instructions) - same, steps=steps
    )


def _normalised(instructions: Sequence[Instruction], control: bool) -> list[str]:
    """Spell each instruction without what a mere shift in the code or in register allocation would change."""
    returns = {f"{i.address + 16:#x}" for i in instructions if i.opcode.startswith("CALL")}
    lines, since_getpc = [], 3
    for instruction in instructions:
        head, _, last = instruction.text.rpartition(" ")
        since_getpc = 0 if instruction.text.startswith("s_getpc") else since_getpc + 1
        is_address = (
            instruction.target is not None
            or (since_getpc < 3 and head.startswith(("s_add_u32", "s_addc_u32", "s_add_co")))
            or (last in returns and instruction.opcode == "MOV")
        )
        text = head if is_address else instruction.text
        text = f"{text} ; {instruction.control}" if control else text.replace(".reuse", "")
        text = _REGISTER_RANGE.sub(lambda span: f"{span[1]}[{int(span[3]) - int(span[2]) + 1}]", text)
        lines.append(_REGISTER.sub(r"\1", text))
    return lines


def align(a: Sequence[str], b: Sequence[str]) -> list[DiffLine]:
    """Keep a longest common subsequence. difflib takes minutes on unrolled code, and finds a shorter one."""
    if len(a) * len(b) > _MAX_PAIRS:
        raise InputError(
            f"kernels of {len(a):,} and {len(b):,} instructions are too long to compare (65,536 each)"
        )
    row_at = _rows(a, b)
    steps, i, j = [], len(a), len(b)
    while i or j:
        if i and j and a[i - 1] == b[j - 1]:
            i, j = i - 1, j - 1
            steps.append(DiffLine("same", i, j))
        elif j and row_at(i) >> (j - 1) & 1:
            j -= 1
            steps.append(DiffLine("added", None, j))
        else:
            i -= 1
            steps.append(DiffLine("removed", i, None))
    return steps[::-1]


def _rows(a: Sequence[str], b: Sequence[str]) -> Callable[[int], int]:
    """Run Hyyro's bit-parallel LCS: bit j of row i is clear where b[j] lengthens the LCS with a[:i].

    All rows would take half a GB, so only each block's first is kept. So are the masks of common lines only.
    """
    places = defaultdict(list)
    for at, line in enumerate(b):
        places[line].append(at)
    masks = {line: sum(1 << at for at in found) for line, found in places.items() if len(found) > _RARE_COUNT}
    ones = (1 << len(b)) - 1
    firsts = [ones]

    @lru_cache(1)
    def block(number: int) -> list[int]:
        rows = [firsts[number]]
        for line in a[number * _BLOCK_ROWS : (number + 1) * _BLOCK_ROWS]:
            matched = rows[-1] & (masks.get(line) or sum(1 << at for at in places[line]))
            rows.append(((rows[-1] + matched) | (rows[-1] - matched)) & ones)
        return rows

    for number in range(len(a) // _BLOCK_ROWS):
        firsts.append(block(number)[-1])
    return lambda i: block(i // _BLOCK_ROWS)[i % _BLOCK_ROWS]
