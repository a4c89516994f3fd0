"""The debugging tables that count addresses from a relocation: call frames, source lines and PTX registers."""

import struct
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress

from kernelscope.binary import elf
from kernelscope.core.errors import InputError
from kernelscope.isa import Refused
from kernelscope.isa.image import Image
from kernelscope.isa.moving.call_frames import move_call_frames
from kernelscope.isa.moving.cursor import Cursor
from kernelscope.isa.moving.line_tables import move_line_table
from kernelscope.isa.moving.moves import Moves
from kernelscope.isa.moving.symbols import Reference

_RANGE = struct.Struct("<II")


def move_debugging(image: Image, moves: Moves, references: Sequence[Reference]) -> None:
    """Rewrite each table. The relocations must have been moved, since a line table's may shift."""
    names = image.elf.section_names()
    for index, name in enumerate(names):
        starts = {
            reference.offset: reference.address for reference in references if reference.section == index
        }
        try:
            if name == ".debug_frame":
                move_call_frames(image.elf.contents(index), starts, moves.boundary)
            elif name in (".debug_line", ".nv_debug_line_sass") and starts:
                # .debug_info names each later unit of a line table by an offset that nothing marks.
                _move_lines(
                    image, index, starts, moves, is_pinned=name == ".debug_line" and ".debug_info" in names
                )
            elif name == ".nv_debug_info_reg_sass":
                _move_register_ranges(image.elf.contents(index), image.name, moves)
        except InputError as why:
            raise Refused(
                f"the offsets in {name} cannot be moved: {why}. Compile without -G and -lineinfo"
            ) from None


def _move_lines(image: Image, index: int, starts: dict[int, int], moves: Moves, *, is_pinned: bool) -> None:
    image.replaced[index], shifts = move_line_table(
        image.elf.contents(index), starts, moves.boundary, is_pinned
    )
    places = [place for place, _ in shifts]
    for table in (*image.sections_of(elf.REL, index), *image.sections_of(elf.RELA, index)):
        offsets = image.relocations(table)[:, 0]
        with suppress(OverflowError):
            offsets[:] = [offset + shifts[bisect_right(places, offset) - 1][1] for offset in offsets.tolist()]


def _move_register_ranges(table: memoryview, kernel: str, moves: Moves) -> None:
    """For each function: its name and a count, then each PTX register's index, name, place and range of addresses."""
    cursor = Cursor(table)
    while not cursor.is_done:
        function = cursor.string()
        for _ in range(cursor.number(4)):
            cursor.number(4), cursor.string(), cursor.number(4)
            span = cursor.take(_RANGE.size)
            if function == kernel.encode():
                span[:] = _RANGE.pack(*map(moves.boundary, _RANGE.unpack(span)))
