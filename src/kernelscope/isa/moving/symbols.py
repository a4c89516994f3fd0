"""The symbols within a kernel's code, and the relocations that lie in it or point into it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kernelscope.binary import elf
from kernelscope.binary.data import cut
from kernelscope.isa import Refused
from kernelscope.isa.analysis.program import Program
from kernelscope.isa.bits import WORD_BYTES, opcode_of
from kernelscope.isa.image import Image
from kernelscope.isa.moving.moves import Moves

# R_CUDA_64, and the type that has the linker clear a discarded function's range.
_ADDRESS_64, _CLEAR_UNUSED = 2, 0x49
_LOADER = "the loader puts an address into"


class Reference(NamedTuple):
    """A relocation at `offset` in `section`, to `address` in the kernel's code, which is `base` plus its addend."""

    section: int
    offset: int
    base: int
    address: int
    row: elf.Table


def find_references(image: Image) -> Iterator[Reference]:
    """Yield the relocations, anywhere in the cubin, whose symbol is in the kernel's code."""
    file = image.elf
    symbols = file.symbols(elf.SYMTAB)[0]
    own = {
        int(index): int(symbols[index]["value"])
        for index in (symbols["section"] == image.section).nonzero()[0]
    }
    for index in (*file.of_type(elf.REL), *file.of_type(elf.RELA)):
        section, table = int(file.section(index)["info"]), image.relocations(index)
        for at, (offset, info, *addend) in enumerate(table.tolist()):
            if info >> 32 in own and info & 0xFFFFFFFF != _CLEAR_UNUSED:
                if not addend and info & 0xFFFFFFFF == _ADDRESS_64:
                    addend = [int.from_bytes(_place(image, section, offset), "little")]
                yield Reference(section, offset, own[info >> 32], own[info >> 32] + sum(addend), table[at])


def move_relocations(
    image: Image, before: Program, words: Sequence[int], moves: Moves, references: Sequence[Reference]
) -> None:
    """Move the addends of `references`, and the offsets of the relocations in the code."""
    names = image.elf.section_names()
    for reference in references:
        old, new = (
            reference.address - reference.base,
            _target(image, before, moves, reference) - moves.boundary(reference.base),
        )
        if old != new:
            if len(reference.row) == 3:
                reference.row[2] = new
            # REL has its addend in place, and .debug_frame repeats that of RELA there.
            is_in_place = len(reference.row) == 2 or names[reference.section] == ".debug_frame"
            if is_in_place and reference.row[1] & 0xFFFFFFFF == _ADDRESS_64:
                place = _place(image, reference.section, reference.offset)
                if int.from_bytes(place, "little") == old:
                    place[:] = (new % (1 << 64)).to_bytes(8, "little")
    for index in (*image.sections_of(elf.REL), *image.sections_of(elf.RELA)):
        offsets = image.relocations(index)[:, 0]
        for at, offset in enumerate(offsets.tolist()):
            old, within = offset & -WORD_BYTES, offset % WORD_BYTES
            new = moves.instruction(old, _LOADER)
            if opcode_of(words[new // WORD_BYTES]) != opcode_of(image.words[old // WORD_BYTES]):
                raise Refused(
                    f"{_LOADER} the instruction that was at {old:#x}. Keep that instruction as it was"
                )
            offsets[at] = new + within


def move_symbols(image: Image, moves: Moves) -> None:
    """Move and resize the kernel and its subroutines."""
    starts = [moves.entry(start) for start in sorted(image.functions)]
    if starts != sorted(set(starts)):
        raise Refused("the subroutines must stay in their order, and none may be empty")
    symbols = image.elf.symbols(elf.SYMTAB)[0]
    for index in (symbols["section"] == image.section).nonzero()[0]:
        start, size = int(symbols[index]["value"]), int(symbols[index]["size"])
        symbols["value"][index] = moves.boundary(start)
        symbols["size"][index] = max(0, moves.boundary(start + size) - moves.boundary(start))


def _target(image: Image, before: Program, moves: Moves, reference: Reference) -> int:
    address, flags = reference.address, int(image.elf.section(reference.section)["flags"])
    if not flags & elf.ALLOCATED or address == reference.base:
        return moves.boundary(address)
    call = address // WORD_BYTES - 1
    if (
        flags & elf.EXECUTABLE
        and 0 <= call < len(before.words)
        and before.operations[call].mnemonic == "CALL"
    ):
        return moves.return_address(address)
    return moves.entry(address)


def _place(image: Image, section: int, offset: int) -> memoryview:
    return cut(image.elf.contents(section), offset, 8, "a relocation")
