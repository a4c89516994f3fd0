"""Moves the ranges and locations of DWARF's .debug_frame, which every cubin has."""

from collections.abc import Callable, Mapping

from kernelscope.core.errors import InputError
from kernelscope.isa.moving.cursor import Cursor

# DW_CFA_advance_loc1, 2 and 4, with the size of their operand.
_ADVANCES = {2: 1, 3: 2, 4: 4}
# The operands of the other instructions: `n` is a LEB128, and `b` a block.
_OPERANDS = {
    **dict.fromkeys((0x00, 0x0A, 0x0B), ""),
    **dict.fromkeys((0x06, 0x07, 0x08, 0x0D, 0x0E, 0x13), "n"),
    **dict.fromkeys((0x05, 0x09, 0x0C, 0x11, 0x12, 0x14, 0x15), "nn"),
    0x0F: "b",
    0x10: "nb",
    0x16: "nb",
}
# Three instructions have their kind in the top two bits, and an operand in the rest.
_ADVANCE_LOC, _OFFSET = 1, 2
_ADDRESS_BYTES = 8


def move_call_frames(table: memoryview, starts: Mapping[int, int], move: Callable[[int], int]) -> None:
    """Rewrite in place the entries whose start lies at a key of `starts`, which gives its old address."""
    cursor, step = Cursor(table), 0
    while not cursor.is_done:
        entry, size = cursor.unit()
        if entry.is_done:
            continue
        if entry.number(size) == (1 << 8 * size) - 1:
            # A CIE, which ptxas puts before each of its FDEs.
            version, _ = entry.number(), entry.string()
            entry.take(2 * (version >= 4))
            step = entry.leb()
        elif (start := starts.get(entry.at)) is not None:
            entry.take(_ADDRESS_BYTES)
            length = entry.take(_ADDRESS_BYTES)
            _put(length, move(start + int.from_bytes(length, "little")) - move(start))
            _move_locations(entry, start, step, move)


def _move_locations(entry: Cursor, old: int, step: int, move: Callable[[int], int]) -> None:
    new = move(old)
    while not entry.is_done:
        opcode = entry.number()
        if opcode in _ADVANCES and step:
            operand = entry.take(_ADVANCES[opcode])
            # ptxas steps back by letting 32 bits overflow.
            old = (old + step * int.from_bytes(operand, "little")) % (1 << 32)
            steps = (move(old) - new) % (1 << 32) // step
            _put(operand, steps)
            new = (new + steps * step) % (1 << 32)
        elif opcode >> 6 == _ADVANCE_LOC or (opcode < 0x40 and opcode not in _OPERANDS):
            raise InputError(f"it has the instruction {opcode:#x}, which ptxas is not known to write")
        else:
            for operand_kind in "n" if opcode >> 6 == _OFFSET else _OPERANDS.get(opcode, ""):
                entry.take(entry.leb() * (operand_kind == "b"))


def _put(place: memoryview, value: int) -> None:
    if not 0 <= value < 1 << 8 * len(place):
        raise InputError("a distance no longer fits its field")
    place[:] = value.to_bytes(len(place), "little")
