"""Jump tables and tables of function pointers, which lie in the kernel's constant bank 2 with no relocation."""

import numpy as np

from kernelscope.binary import elf
from kernelscope.isa import Refused
from kernelscope.isa.analysis.program import Program
from kernelscope.isa.bits import WORD_BYTES
from kernelscope.isa.image import Image
from kernelscope.isa.moving.moves import Moves
from kernelscope.isa.moving.pointers import indirect_calls, move_variables


def move_constants(image: Image, before: Program, moves: Moves) -> None:
    """Rewrite the tables in place."""
    names = image.elf.section_names()
    banks = [
        np.frombuffer(bank := image.elf.contents(index), "<u4", len(bank) // 4)
        for index, owner in enumerate(image.elf.sections["info"].tolist())
        if names[index].startswith(".nv.constant2") and owner == image.section
    ]
    # Each search is in the old numbers, from which a table that is found is struck.
    unclaimed = [bytearray(bank) for bank in banks]
    tables = {tuple(targets): branch for branch, targets in before.landmarks.jump_tables.items()}
    for targets in sorted(filter(None, tables), key=len, reverse=True):
        new = [moves.entry(target) for target in targets]
        if not _replace(banks, unclaimed, list(targets), new, 4) and new != list(targets):
            raise Refused(
                f"the jump table of the branch at {tables[targets]:#x} cannot be found, so its targets cannot move"
            )
    if not indirect_calls(before):
        return
    found = {
        start
        for start in image.functions
        if _replace(banks, unclaimed, [start, 0], [moves.entry(start), 0], 8)
    }
    found = found or move_variables(image, before, moves)
    found |= {at * WORD_BYTES + (before.operations[at].distance or 0) for at in before.indices_of("CALL")}
    for start, name in image.functions.items():
        if start not in found and moves.entry(start) != start:
            raise Refused(f"the pointer to the function {name[:200]} cannot be found, so it cannot move")


def _replace(
    banks: list[elf.Table], unclaimed: list[bytearray], old: list[int], new: list[int], alignment: int
) -> bool:
    if max(old) >> 32:
        return False
    pattern, is_found = np.array(old, "<u4").tobytes(), False
    for bank, rest in zip(banks, unclaimed, strict=True):
        at = rest.find(pattern)
        while at >= 0:
            if not at % alignment:
                bank[at // 4 : at // 4 + len(new)] = new
                rest[at : at + len(pattern)], is_found = b"\xff" * len(pattern), True
            at = rest.find(pattern, at + 1)
    return is_found
