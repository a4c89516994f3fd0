"""Static libraries, in the GNU and BSD forms of `ar`."""

import struct
from collections.abc import Iterator

from kernelscope.binary.data import cut, fields
from kernelscope.binary.place import Part
from kernelscope.core.errors import InputError

MAGIC = b"!<arch>\n"

_HEADER = struct.Struct("16s32x10s2s")


def extent(data: memoryview) -> int:
    """An archive ends where its file ends."""
    return len(data)


def members(archive: Part) -> Iterator[Part]:
    """Yield the files."""
    at, long_names = len(MAGIC), b""
    while at < len(archive.data):
        name, digits, end = fields(_HEADER, archive.data, at, "an archive")
        if end != b"`\n" or not digits.strip().isdigit():
            raise InputError(f"an archive is damaged at offset {at:,}")
        name, size, start = name.rstrip(), int(digits), at + _HEADER.size
        body = cut(archive.data, start, size, "an archive's member")
        at = start + size + size % 2
        if name == b"//":
            long_names = bytes(body)
        if name in (b"//", b"/", b"/SYM64/"):
            continue
        if name[:1] == b"/" and name[1:].isdigit():
            name = long_names[int(name[1:]) :][:4096].partition(b"\n")[0]
        elif name[:3] == b"#1/" and name[3:].isdigit():
            length = int(name[3:])
            name, start, size = bytes(body[: min(length, 4096)]), start + length, size - length
        yield archive.cut(start, size, "an archive's member", name.rstrip(b"/\0").decode(errors="replace"))
