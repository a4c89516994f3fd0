"""One kernel within its cubin: its words, and the tables elsewhere in the file that point at them."""

import struct
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from kernelscope.binary import cubin, elf
from kernelscope.binary.data import Bytes
from kernelscope.core.errors import InputError
from kernelscope.isa.bits import WORD_BYTES, from_bytes, to_bytes

# EIATTR_EXIT_INSTR_OFFSETS, EIATTR_REGCOUNT and EIATTR_INDIRECT_BRANCH_TARGETS, in .nv.info.
_EXITS, _REGISTERS, _JUMP_TARGETS = 0x1C, 0x2F, 0x34
# The attributes that list instructions' offsets, such as EIATTR_COOP_GROUP_INSTR_OFFSETS, each with the 32-bit
# numbers in its records. Those of mbarriers and of loads with unused bytes have more than the offset.
_OFFSET_LISTS = {
    **dict.fromkeys((0x1D, 0x25, 0x27, 0x28, 0x2D, 0x31, 0x46, 0x57, 0x59, 0x65), 1),
    0x39: 4,
    0x44: 2,
}
_E_SHOFF_AT = 0x28


class Image:
    """A copy of a cubin, in which one kernel can be changed."""

    def __init__(self, data: Bytes, name: str) -> None:
        self._data = bytearray(data)
        self._elf = cubin.open_cubin(self._data)
        self._symbol, self._section = cubin.find_kernel(self._elf, name)
        self._code = self._elf.contents(self._section)
        if not self._code or len(self._code) % WORD_BYTES:
            raise InputError(f"the code of {name} is not made of 128-bit words")
        self.words = from_bytes(self._code)
        self.registers = next(e.registers for e in cubin.entries(self._elf) if e.name == name) or 0
        self.max_threads = cubin.thread_limit(self._elf, name)
        self.functions = cubin.subroutines(self._elf, self._section)
        self._exits: list[int] | None = None

    def _sections(self, kind: int, owner: int) -> list[int]:
        return [index for index in self._elf.of_type(kind) if self._elf.sections["info"][index] == owner]

    def _attributes(self, owner: int) -> Iterator[tuple[int, elf.Table]]:
        for index in self._sections(cubin.INFO, owner):
            for kind, value in cubin.attributes(self._elf.contents(index)):
                yield kind, np.frombuffer(value, "<u4", len(value) // 4)

    def _relocations(self) -> Iterator[elf.Table]:
        for kind, numbers in ((elf.REL, 2), (elf.RELA, 3)):
            for table in map(self._elf.contents, self._sections(kind, self._section)):
                yield np.frombuffer(table, "<u8", len(table) // 8)[::numbers]

    def relocated(self) -> set[int]:
        """List the addresses of the instructions that have a relocation."""
        return {offset & -WORD_BYTES for offsets in self._relocations() for offset in offsets.tolist()}

    def jump_targets(self) -> set[int]:
        """List the indirect branches and the addresses in their tables."""
        lists = (value.tolist() for kind, value in self._attributes(self._section) if kind == _JUMP_TARGETS)
        return {at for some in lists for at in some if 0 < at < len(self._code) and not at % WORD_BYTES}

    def has_second_copy(self) -> bool:
        """Tell whether the cubin has .nv.capmerc, a copy of its code that a driver can compile again."""
        return b".nv.capmerc" in self._data

    def set_words(self, words: Sequence[int], moves: Mapping[int, int]) -> None:
        """Replace the code. `moves` has the new address of each instruction that has one, by its old one."""
        self._code[:] = to_bytes(words)
        lists = (v[:: _OFFSET_LISTS[k]] for k, v in self._attributes(self._section) if k in _OFFSET_LISTS)
        for offsets in (*lists, *self._relocations()):
            offsets[:] = [
                moves.get(at & -WORD_BYTES, at & -WORD_BYTES) + at % WORD_BYTES for at in offsets.tolist()
            ]

    def set_registers(self, count: int) -> None:
        """Change how many registers each thread is given."""
        self.registers = count
        for kind, value in self._attributes(0):
            if kind == _REGISTERS and len(value) == 2 and value[0] == self._symbol:
                value[1] = count
        owners = self._elf.sections["info"]
        if owners[self._section] >> 24:
            owners[self._section] = int(owners[self._section]) & 0xFFFFFF | count << 24

    def set_exits(self, addresses: list[int]) -> None:
        """Change the list of the kernel's EXIT instructions."""
        self._exits = addresses

    def to_bytes(self) -> bytes:
        """Return the cubin."""
        whole, sections = bytearray(self._data), self._elf.sections.copy()
        for index in self._sections(cubin.INFO, self._section) if self._exits is not None else ():
            info = self._elf.contents(index)
            old = next(
                (_exit_record(bytes(value)) for kind, value in cubin.attributes(info) if kind == _EXITS), b""
            )
            new = _exit_record(np.array(self._exits, "<u4").tobytes())
            content = bytes(info).replace(old, new, 1) if old else bytes(info) + new
            if len(content) == len(info):
                start = int(sections["offset"][index])
                whole[start : start + len(content)] = content
                continue
            # A longer list goes to the end. So does the section table, by which a loader finds that end.
            whole += bytes(-len(whole) % 8)
            sections["offset"][index], sections["size"][index] = len(whole), len(content)
            whole += content + bytes(-len(content) % 8)
            struct.pack_into("<Q", whole, _E_SHOFF_AT, len(whole))
            whole += sections.tobytes()
        return bytes(whole)


def _exit_record(offsets: bytes) -> bytes:
    return struct.pack("<BBH", 4, _EXITS, len(offsets)) + offsets if offsets else b""
