"""Gives sections of an ELF file new contents of any length, and moves all that lies after them."""

import struct
from collections.abc import Mapping

import numpy as np

from kernelscope.binary.data import cut
from kernelscope.binary.elf import Elf
from kernelscope.core.errors import InputError

# e_phoff and e_shoff, and then e_phnum.
_TABLES, _TABLES_AT, _SEGMENTS, _SEGMENTS_AT = struct.Struct("<QQ"), 0x20, struct.Struct("<H"), 0x38
_SEGMENT = np.dtype(
    {"names": ["offset", "stored", "size"], "formats": ["<u8"] * 3, "offsets": [8, 32, 40], "itemsize": 56}
)
_MAX_ALIGNMENT = 1 << 16


def with_sections(file: Elf, contents: Mapping[int, bytes]) -> bytes:
    """Return the file with these contents, by section index. Every offset keeps its alignment."""
    data = bytearray(file.data)
    for index, content in contents.items():
        data = _resized(data, index, content)
    return bytes(data)


def _resized(data: bytearray, index: int, content: bytes) -> bytearray:
    file = Elf(data)
    start, old = int(file.section(index)["offset"]), len(file.contents(index))
    end, growth = start + old, len(content) - old
    if not growth:
        data[start:end] = content
        return data
    sections = file.sections
    segments_at, sections_at = _TABLES.unpack_from(data, _TABLES_AT)
    (count,) = _SEGMENTS.unpack_from(data, _SEGMENTS_AT)
    segments = np.frombuffer(
        cut(file.data, segments_at, count * _SEGMENT.itemsize, "the ELF segments"), _SEGMENT
    )
    is_later = (sections["offset"] >= end) & (np.arange(len(sections)) != index)
    alignment = int(sections["align"][is_later].max(initial=8))
    tables = [(0, 64), (sections_at, sections.nbytes), (segments_at, segments.nbytes)]
    is_overlapping = any(size and at < end and start < at + size for at, size in tables)
    farthest = max(
        int(column.max(initial=0))
        for column in (sections["offset"], *(segments[n] for n in _SEGMENT.names or ()))
    )
    if is_overlapping or not old or alignment > _MAX_ALIGNMENT or max(farthest, segments_at) >> 48:
        raise InputError(f"the ELF file is damaged, so its section {index} cannot change its size")
    shift = -(-growth // alignment) * alignment

    def moved(offset: int) -> int:
        return offset + shift * (offset >= end)

    sections["offset"][is_later] = [moved(offset) for offset in sections["offset"][is_later].tolist()]
    sections["size"][index] = len(content)
    for segment in segments:
        first, last = int(segment["offset"]), int(segment["offset"]) + int(segment["stored"])
        more = (growth if last == end else shift) if first <= start and last >= end else 0
        segment["offset"], segment["stored"] = moved(first), last - first + more
        segment["size"] = max(0, int(segment["size"]) + more)
    _TABLES.pack_into(data, _TABLES_AT, moved(segments_at), moved(sections_at))
    return data[:start] + content + bytes(shift - growth) + data[end:]
