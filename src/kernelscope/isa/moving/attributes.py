"""The lists of instructions among a kernel's attributes. A record follows its instruction, and each copy of it."""

import struct
from collections.abc import Iterator, Sequence
from functools import cache

import msgspec
import numpy as np

from kernelscope.binary import cubin
from kernelscope.core.stored import load_table
from kernelscope.isa import Refused
from kernelscope.isa.analysis.program import Program
from kernelscope.isa.bits import OPERATION_MASK, WORD_BYTES, opcode_of
from kernelscope.isa.image import JUMP_TABLES, Image, jump_table_records
from kernelscope.isa.moving.moves import Moves

_EXITS, _GROUP_OFFSETS, _GROUP_MASKS = 0x1C, 0x28, 0x29
_HEAD = struct.Struct("<BBH")
_LIST = 4  # the format of an attribute whose head has its size, and not its value
_MAX_BYTES = 0xFFFF


class _Records(msgspec.Struct, frozen=True):
    number: int
    size: int = 1
    at: int = 0
    tag: int | None = None


class _Table(msgspec.Struct):
    plain: set[int]
    records: dict[str, _Records]


@cache
def _table() -> _Table:
    return load_table("kernelscope.isa.moving", "attributes.toml", _Table)


def move_attributes(image: Image, after: Program, moves: Moves) -> None:
    """Rewrite the kernel's .nv.info section."""
    lists = {kind: value.tolist() for kind, value in image.attributes()}
    # A line that has become another instruction may still start with the old address.
    copies = {
        old: [new for new in some if _operation(after.words, new) == _operation(image.words, old)]
        for old, some in moves.copies.items()
    }
    for index in image.sections_of(cubin.INFO):
        parts = []
        for form, kind, body in _split(image.elf.contents(index)):
            if form == _LIST and (kind == _GROUP_MASKS or kind not in _table().plain):
                numbers = np.frombuffer(body, "<u4", len(body) // 4).tolist()[1:]
                moved = (
                    _exits(numbers, after, moves)
                    if kind == _EXITS
                    else _moved(kind, numbers, lists, copies, moves)
                )
                body = body if moved == numbers else _packed(kind, moved)
            parts.append(body)
        if _EXITS not in lists:
            parts.append(_packed(_EXITS, _exits([], after, moves)))
        image.replaced[index] = b"".join(parts)


def _operation(words: Sequence[int], address: int) -> int:
    return opcode_of(words[address // WORD_BYTES]) & OPERATION_MASK


def _split(section: memoryview) -> Iterator[tuple[int, int, bytes]]:
    """Yield each attribute's format and kind, and all its bytes."""
    at = 0
    for kind, value in cubin.attributes(section):
        end = at + _HEAD.size + len(value) * (section[at] == _LIST)
        yield section[at], kind, bytes(section[at:end])
        at = end


def _packed(kind: int, numbers: Sequence[int]) -> bytes:
    if 4 * len(numbers) > _MAX_BYTES:
        raise Refused(f"the cubin's attribute {kind:#x} has no room for so many instructions")
    return (
        _HEAD.pack(_LIST, kind, 4 * len(numbers)) + struct.pack(f"<{len(numbers)}I", *numbers)
        if numbers
        else b""
    )


def _moved(
    kind: int, numbers: list[int], lists: dict[int, list[int]], copies: dict[int, list[int]], moves: Moves
) -> list[int]:
    if kind == JUMP_TABLES:
        return [
            number
            for branch, flags, targets in jump_table_records(numbers)
            for new in copies.get(branch, ())
            for number in (new, flags, len(targets), *map(moves.entry, targets))
        ]
    if kind == _GROUP_MASKS and len(offsets := lists.get(_GROUP_OFFSETS, [])) == len(numbers):
        return [mask for old, mask in zip(offsets, numbers, strict=True) for _ in copies.get(old, ())]
    shape = next((records for records in _table().records.values() if records.number == kind), None)
    if (
        not shape
        or len(numbers) % shape.size
        or (shape.tag is not None and {*numbers[:: shape.size]} - {shape.tag})
    ):
        if moves.is_still:
            return numbers
        raise Refused(
            f"the kernel has an attribute {kind:#x} that may hold code offsets, so no line can move"
        )
    moved: list[int] = []
    for start in range(0, len(numbers), shape.size):
        record = numbers[start : start + shape.size]
        address, within = divmod(record[shape.at], WORD_BYTES)
        for new in copies.get(address * WORD_BYTES, ()):
            moved += (*record[: shape.at], new + within, *record[shape.at + 1 :])
    return moved


def _exits(old: list[int], after: Program, moves: Moves) -> list[int]:
    """List every EXIT. One that the spec does not cover is known by the old list."""
    listed = set(old)
    exits = [
        at * WORD_BYTES
        for at, (op, origin) in enumerate(zip(after.operations, moves.origins, strict=True))
        if op.mnemonic == "EXIT" or (not op.layout and origin in listed)
    ]
    return old if set(exits) == listed else exits
