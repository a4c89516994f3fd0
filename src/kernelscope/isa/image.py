"""One kernel within its cubin: its words, and the sections that describe them."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from kernelscope.binary import cubin, elf
from kernelscope.binary.data import Bytes
from kernelscope.binary.elf_resize import with_sections
from kernelscope.core.errors import InputError
from kernelscope.isa import Refused
from kernelscope.isa.analysis.program import Landmarks
from kernelscope.isa.bits import WORD_BYTES, from_bytes

# EIATTR_REGCOUNT and EIATTR_INDIRECT_BRANCH_TARGETS, in .nv.info.
_REGISTERS, JUMP_TABLES = 0x2F, 0x34


class Code:
    """A kernel of a cubin, to be read. `section` and `symbol` are its indices in the file."""

    def __init__(self, file: elf.Elf, symbol: int, section: int, name: str) -> None:
        self.elf, self.symbol, self.section, self.name = file, symbol, section, name
        code = file.contents(section)
        if not code or len(code) % WORD_BYTES:
            raise InputError(f"the code of {name} is not made of 128-bit words")
        self.words = from_bytes(code)
        self.functions = cubin.subroutines(file, section)

    def sections_of(self, kind: int, owner: int | None = None) -> list[int]:
        """List the sections of one type that belong to another, by default to the kernel's code."""
        sections = self.elf.sections
        is_owned = sections["info"] == (self.section if owner is None else owner)
        found: list[int] = (is_owned & (sections["type"] == kind)).nonzero()[0].tolist()
        return found

    def attributes(self, owner: int | None = None) -> Iterator[tuple[int, elf.Table]]:
        """Yield the kind and the 32-bit numbers of each attribute of the kernel, or with `owner` 0 of the file."""
        for index in self.sections_of(cubin.INFO, owner):
            for kind, value in cubin.attributes(self.elf.contents(index)):
                yield kind, np.frombuffer(value, "<u4", len(value) // 4)

    def relocations(self, index: int) -> elf.Table:
        """Give a relocation section's rows: an offset, a symbol above a type and, for RELA, an addend."""
        table, width = self.elf.contents(index), 3 if self.elf.section(index)["type"] == elf.RELA else 2
        return np.frombuffer(table, "<i8", len(table) // (8 * width) * width).reshape(-1, width)

    @cached_property
    def landmarks(self) -> Landmarks:
        """What the analyses need to know of the cubin."""
        tables = (self.relocations(index) for kind in (elf.REL, elf.RELA) for index in self.sections_of(kind))
        relocated = {offset & -WORD_BYTES for table in tables for offset in table[:, 0].tolist()}
        lists = (value.tolist() for kind, value in self.attributes() if kind == JUMP_TABLES)
        jump_tables = {
            branch: targets for numbers in lists for branch, _, targets in jump_table_records(numbers)
        }
        return Landmarks(cubin.target(self.elf), frozenset(self.functions), jump_tables, frozenset(relocated))


class Image(Code):
    """A copy of a cubin, in which one kernel can be changed. The sections of `elf` can be written in place."""

    def __init__(self, data: Bytes, name: str) -> None:
        self._data = bytearray(data)
        file = cubin.open_cubin(self._data)
        super().__init__(file, *cubin.find_kernel(file, name), name)
        self.registers = next(e.registers for e in cubin.entries(file) if e.name == name) or 0
        self.max_threads = cubin.thread_limit(file, name)
        # New contents for the sections that may change their size.
        self.replaced: dict[int, bytes] = {}

    def has_second_copy(self) -> bool:
        """Tell whether the cubin has .nv.capmerc, from which a driver may compile the code again."""
        return b".nv.capmerc" in self._data

    def set_registers(self, count: int) -> None:
        """Change how many registers each thread is given."""
        self.registers = count
        for kind, value in self.attributes(0):
            if kind == _REGISTERS and len(value) == 2 and value[0] == self.symbol:
                value[1] = count
        owners = self.elf.sections["info"]
        if owners[self.section] >> 24:
            owners[self.section] = int(owners[self.section]) & 0xFFFFFF | count << 24

    def to_bytes(self) -> bytes:
        """Return the cubin."""
        return with_sections(self.elf, self.replaced)


def functions_of(data: Bytes) -> Iterator[Code]:
    """Yield all code of a cubin: the kernels, and the device functions that have a section of their own."""
    file = cubin.open_cubin(data)
    symbols, names = file.symbols(elf.SYMTAB)
    is_whole = (symbols["info"] & 15 == elf.FUNCTION) & (symbols["section"] != 0) & (symbols["value"] == 0)
    for section, index in {int(symbols[i]["section"]): i for i in is_whole.nonzero()[0].tolist()}.items():
        yield Code(file, index, section, names[int(symbols[index]["name"])])


def jump_table_records(numbers: list[int]) -> Iterator[tuple[int, int, list[int]]]:
    """Split the attribute that lists indirect branches: each one's address, its flags, and its targets."""
    at = 0
    while at < len(numbers):
        branch, flags, count = (*numbers[at : at + 3], 0, len(numbers))[:3]
        if at + 3 + count > len(numbers):
            raise Refused("the cubin's list of indirect branches is damaged")
        yield branch, flags, numbers[at + 3 : at + 3 + count]
        at += 3 + count
