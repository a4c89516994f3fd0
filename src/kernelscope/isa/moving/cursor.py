"""Reads DWARF's numbers in turn. pyelftools cannot say where each one lies, which a rewrite needs."""

from kernelscope.binary.data import cut
from kernelscope.core.errors import InputError

_MAX_LEB_BYTES = 10
_DWARF_64 = 0xFFFFFFFF


class Cursor:
    """A position in a table. Reading past its end raises InputError."""

    def __init__(self, data: memoryview, at: int = 0) -> None:
        self.data, self.at = data, at

    @property
    def is_done(self) -> bool:
        """Whether all has been read."""
        return self.at >= len(self.data)

    def take(self, size: int) -> memoryview:
        """Read bytes, which can be written in place."""
        self.at += size
        return cut(self.data, self.at - size, size, "the table")

    def number(self, size: int = 1) -> int:
        """Read an unsigned number of a fixed size."""
        return int.from_bytes(self.take(size), "little")

    def leb(self) -> int:
        """Read an unsigned LEB128, or pass over a signed one."""
        value = 0
        for shift in range(0, 7 * _MAX_LEB_BYTES, 7):
            value |= ((byte := self.number()) & 0x7F) << shift
            if byte < 0x80:
                return value
        raise InputError("a number is too long")

    def string(self) -> bytes:
        """Read up to a zero."""
        return bytes(iter(self.number, 0))

    def unit(self) -> tuple["Cursor", int]:
        """Read a length and pass over that much. Returns a cursor for it, and the size of its offsets."""
        length, size = self.number(4), 4
        if length == _DWARF_64:
            length, size = self.number(8), 8
        self.take(length)
        return Cursor(self.data[: self.at], self.at - length), size


def leb(value: int) -> bytes:
    """Write an unsigned LEB128."""
    shifts = range(0, value.bit_length() or 1, 7)
    return bytes(value >> shift & 0x7F | 0x80 * (shift != shifts[-1]) for shift in shifts)
