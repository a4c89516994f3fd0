"""Little-endian ELF64 files, as numpy views over their bytes."""

import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernelscope.binary.data import Bytes, cut, fields
from kernelscope.core.errors import InputError

MAGIC = b"\x7fELF"
CUDA, AMDGPU = 190, 224  # machines
PROGBITS, SYMTAB, STRTAB, RELA, NOTE, NOBITS, REL, DYNSYM = 1, 2, 3, 4, 7, 8, 9, 11  # section types
ALLOCATED, EXECUTABLE = 2, 4  # section flags
FUNCTION = 2  # a symbol type

_HEADER = struct.Struct("<4sBBxxB7xHH4xQQQI2xHH2xHH")
_NOTE = struct.Struct("<III")
_SECTION = np.dtype(
    {
        "names": ["name", "type", "flags", "address", "offset", "size", "link", "info", "align", "entry"],
        "formats": ["<u4", "<u4", "<u8", "<u8", "<u8", "<u8", "<u4", "<u4", "<u8", "<u8"],
    }
)
_SYMBOL = np.dtype(
    {
        "names": ["name", "info", "other", "section", "value", "size"],
        "formats": ["<u4", "u1", "u1", "<u2", "<u8", "<u8"],
    }
)
_ESCAPE = 0xFFFF
_MAX_NAME = 1 << 20

Table = NDArray[Any]


def machine_of(data: memoryview) -> int | None:
    """Tell which machine an ELF file is for, or None if the data is no ELF file."""
    return int.from_bytes(data[18:20], "little") if data[:4] == MAGIC else None


class Strings:
    """A string table."""

    def __init__(self, data: memoryview) -> None:
        self._bytes = bytes(data)
        # Overlapping names could make a small table yield terabytes.
        self._budget = 64 * len(data) + _MAX_NAME

    def __getitem__(self, offset: int) -> str:
        end = self._bytes.find(0, offset, offset + _MAX_NAME)
        self._budget -= end - offset
        if end < 0 or self._budget < 0:
            raise InputError(f"an ELF string table is damaged at offset {offset:,}")
        return self._bytes[offset:end].decode(errors="replace")

    def all_at(self, offsets: Table) -> list[str]:
        """Read many names, in half the time of one by one."""
        table, starts = self._bytes, offsets.tolist()
        ends = [table.find(0, start, start + _MAX_NAME) for start in starts]
        if -1 in ends or sum(ends) - sum(starts) > self._budget:
            raise InputError("an ELF string table is damaged")
        return [table[start:end].decode("utf-8", "replace") for start, end in zip(starts, ends, strict=True)]


class Elf:
    """The sections, symbols and notes of one ELF file. Damage raises InputError."""

    def __init__(self, data: Bytes) -> None:
        self.data = memoryview(data)
        header = fields(_HEADER, self.data, 0, "the ELF header")
        magic, bits, order, _, _, _ = header[:6]
        self.abi_version: int = header[3]
        self.machine: int = header[5]
        self.flags: int = header[9]
        _, segments_at, sections_at, _, segment_size, segments, count, self._names_index = header[6:]
        if (magic, bits, order) != (MAGIC, 2, 1):
            raise InputError("this is no little-endian 64-bit ELF file")
        if sections_at and (not count or self._names_index == _ESCAPE):
            first = self._section_table(sections_at, 1)[0]
            count = count or int(first["size"])
            self._names_index = int(first["link"]) if self._names_index == _ESCAPE else self._names_index
        self.sections = self._section_table(sections_at, count)
        self._tables_end: int = max(
            sections_at + self.sections.nbytes, segments_at + segment_size * segments, 64
        )

    def _section_table(self, offset: int, count: int) -> Table:
        return np.frombuffer(cut(self.data, offset, count * 64, "the ELF section table"), _SECTION)

    def extent(self) -> int:
        """Return the length of the file, for one that lies amid other data."""
        stored = self.sections[np.isin(self.sections["type"], (PROGBITS, SYMTAB, STRTAB, NOTE, DYNSYM))]
        end = max(self._tables_end, int((stored["offset"] + stored["size"]).max(initial=0)))
        return len(cut(self.data, 0, end, "an ELF file"))

    def section(self, index: int) -> Any:
        """Return a section's header."""
        if index >= len(self.sections):
            raise InputError(f"an ELF file is damaged: it names section {index} of {len(self.sections)}")
        return self.sections[index]

    def contents(self, index: int) -> memoryview:
        """Return a section's bytes."""
        header = self.section(index).item()
        return cut(self.data, header[4], header[5], f"ELF section {index}")

    def of_type(self, kind: int) -> list[int]:
        """List the sections of one type."""
        found: list[int] = (self.sections["type"] == kind).nonzero()[0].tolist()
        return found

    def section_names(self) -> list[str]:
        """List the names of all sections."""
        if not len(self.sections):
            return []
        return Strings(self.contents(self._names_index)).all_at(self.sections["name"])

    def symbols(self, *kinds: int) -> tuple[Table, Strings]:
        """Return the first symbol table of these types that is there, and its names."""
        for kind in kinds:
            for index in self.of_type(kind):
                table = self.contents(index)
                names = Strings(self.contents(int(self.sections[index]["link"])))
                return np.frombuffer(table, _SYMBOL, len(table) // _SYMBOL.itemsize), names
        return np.zeros(0, _SYMBOL), Strings(memoryview(b""))

    def notes(self, kind: int) -> Iterator[memoryview]:
        """Yield the bodies of the notes of one type."""
        for index in self.of_type(NOTE):
            notes, at = self.contents(index), 0
            end, header, read = len(notes), _NOTE.size, _NOTE.unpack_from
            while at + header <= end:
                owner_size, size, found = read(notes, at)
                start = at + header + (owner_size + 3 & ~3)
                if start + size > end:
                    cut(notes, start, size, "an ELF note")
                if found == kind:
                    yield notes[start : start + size]
                at = start + (size + 3 & ~3)
