"""NVIDIA's fat binary: cubins and PTX for several targets."""

import struct
from collections.abc import Iterator

from kernelscope.binary.data import cut, fields
from kernelscope.binary.place import Part
from kernelscope.core.errors import InputError

MAGIC = b"\x50\xed\x55\xba"

_HEADER = struct.Struct("<4sHHQ")
_ENTRY = struct.Struct("<H2xIQI8xI8xQ8xQ")
_PREFIXES = {1: "compute", 2: "sm"}  # by kind; the others hold link-time IR
_LZ4, _ZSTD, _ONE_CHIP, _ONE_FAMILY = 0x2000, 0x8000, 0x100000, 0x200000


def extent(data: memoryview) -> int:
    """Measure the fatbin at the start of `data`."""
    _, version, header_size, size = fields(_HEADER, data, 0, "a fatbin's header")
    if (version, header_size) != (1, _HEADER.size):
        raise InputError(f"a fatbin is damaged or of an unknown version ({version})")
    return len(cut(data, 0, header_size + size, "a fatbin"))


def members(fatbin: Part) -> Iterator[Part]:
    """Yield the cubins and PTX texts, unpacked."""
    at = _HEADER.size
    while at < len(fatbin.data):
        kind, header_size, size, packed, sm, flags, raw_size = fields(
            _ENTRY, fatbin.data, at, "a fatbin entry"
        )
        if header_size < _ENTRY.size:
            raise InputError(f"a fatbin entry is damaged: its header claims {header_size} bytes")
        member = fatbin.cut(at + header_size, size, "a fatbin entry", "fatbin")
        at += header_size + size
        if kind not in _PREFIXES:
            continue
        member.arch = f"{_PREFIXES[kind]}_{sm}" + (
            "a" if flags & _ONE_CHIP else "f" if flags & _ONE_FAMILY else ""
        )
        if flags & (_LZ4 | _ZSTD):
            member = member.cut(0, packed, "a fatbin entry").unpacked(
                "zstd" if flags & _ZSTD else "lz4", raw_size
            )
        yield member
