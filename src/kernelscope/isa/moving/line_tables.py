"""Moves the rows of a DWARF line table. Its steps have no fixed size, so the table is written anew."""

from collections.abc import Callable, Iterator, Mapping

from kernelscope.core.errors import InputError
from kernelscope.isa.moving.cursor import Cursor, leb

_EXTENDED, _ADVANCE_PC, _CONST_ADD_PC, _FIXED_ADVANCE_PC = 0, 2, 8, 9  # DW_LNS_*
_END_SEQUENCE, _SET_ADDRESS = 1, 2  # DW_LNE_*

# From this old offset on, the table's bytes lie so many further.
Shifts = list[tuple[int, int]]


def move_line_table(
    table: memoryview, starts: Mapping[int, int], move: Callable[[int], int], is_pinned: bool
) -> tuple[bytes, Shifts]:
    """Rewrite the sequences whose start lies at a key of `starts`, which gives its old address.

    If the table `is_pinned`, no unit may come to start elsewhere.
    """
    cursor, new, shifts = Cursor(table), bytearray(), [(0, 0)]
    while not cursor.is_done:
        first = cursor.at
        if is_pinned and first != len(new):
            raise InputError("it has several units")
        unit, size = cursor.unit()
        body, copied = len(new) + unit.at - first, first
        is_ours = any(first <= offset < cursor.at for offset in starts)
        for span, replacement in _steps(unit, size, starts, move) if is_ours else ():
            new += bytes(table[copied : span.start]) + replacement
            shifts.append((copied := span.stop, len(new) - span.stop))
        new += table[copied : cursor.at]
        new[body - size : body] = (len(new) - body).to_bytes(size, "little")
    return bytes(new), shifts


def _steps(
    unit: Cursor, size: int, starts: Mapping[int, int], move: Callable[[int], int]
) -> Iterator[tuple[range, bytes]]:
    """Yield each instruction that must advance the address by another amount, and what replaces it."""
    version = unit.number(2)
    unit.take(2 * (version >= 5))
    header = Cursor(unit.take(unit.number(size)))
    step = header.number()
    header.take(2 + (version >= 4))
    line_range, opcode_base = header.number(), header.number()
    operand_counts = header.take(max(opcode_base - 1, 0))
    if not step or not line_range or opcode_base <= _FIXED_ADVANCE_PC:
        raise InputError("its header is damaged")
    old, new = None, 0
    while not unit.is_done:
        at, opcode, advance, rest = unit.at, unit.number(), 0, b""
        if opcode >= opcode_base:
            # A special opcode also advances the line and adds a row, which the rest of it still does.
            steps, line = divmod(opcode - opcode_base, line_range)
            advance, rest = steps * step, bytes([opcode_base + line])
        elif opcode == _EXTENDED:
            operands = unit.take(unit.leb())
            if operands and operands[0] in (_SET_ADDRESS, _END_SEQUENCE):
                old = starts.get(unit.at - len(operands) + 1) if operands[0] == _SET_ADDRESS else None
                new = move(old or 0)
        elif opcode == _ADVANCE_PC:
            advance = unit.leb() * step
        elif opcode == _CONST_ADD_PC:
            advance = (255 - opcode_base) // line_range * step
        elif opcode == _FIXED_ADVANCE_PC:
            advance = unit.number(2)
        else:
            for _ in range(operand_counts[opcode - 1]):
                unit.leb()
        if old is not None and advance:
            old += advance
            steps = max(move(old) - new, 0) // step
            new += steps * step
            if steps * step != advance:
                yield range(at, unit.at), bytes([_ADVANCE_PC]) + leb(steps) + rest
