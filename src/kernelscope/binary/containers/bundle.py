"""Clang's offload bundle: code objects for several AMD targets."""

import struct
from collections.abc import Iterator

from kernelscope.binary.data import cut, fields
from kernelscope.binary.place import Part
from kernelscope.core.errors import InputError

MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"

_HEADER = struct.Struct("<24sQ")
_ENTRY = struct.Struct("<QQQ")
_MAX_ENTRIES = 4096


def extent(data: memoryview) -> int:
    """Measure the bundle at the start of `data`."""
    entries, header_end = _entries(data)
    end = max([header_end, *(offset + size for offset, size in entries)])
    if sum(size for _, size in set(entries)) > end:
        raise InputError("an offload bundle is damaged: its entries overlap")
    return len(cut(data, 0, end, "an offload bundle"))


def members(bundle: Part) -> Iterator[Part]:
    """Yield the entries. Each code object names its own target."""
    for offset, size in dict.fromkeys(_entries(bundle.data)[0]):
        yield bundle.cut(offset, size, "an offload bundle's entry", "bundle")


def _entries(data: memoryview) -> tuple[list[tuple[int, int]], int]:
    """Return the device entries' offsets and sizes, and where their table ends."""
    count = fields(_HEADER, data, 0, "an offload bundle's header")[1]
    if count > _MAX_ENTRIES:
        raise InputError(f"an offload bundle is damaged: it claims {count:,} entries")
    entries, at = [], _HEADER.size
    for _ in range(count):
        offset, size, id_size = fields(_ENTRY, data, at, "an offload bundle's table")
        target = cut(data, at + _ENTRY.size, id_size, "an offload bundle's table")
        at += _ENTRY.size + id_size
        if size and bytes(target[:5]) != b"host-":
            entries.append((offset, size))
    return entries, at
