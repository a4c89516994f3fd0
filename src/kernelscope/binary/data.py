"""Bounds-checked reading of bytes whose size fields may lie."""

import mmap
import struct
from typing import Any

from kernelscope.core.errors import InputError

Bytes = bytes | bytearray | memoryview | mmap.mmap


def cut(data: memoryview, offset: int, size: int, what: str) -> memoryview:
    """Return `size` bytes at `offset`, which must all be there."""
    if offset < 0 or size < 0 or offset + size > len(data):
        raise InputError(
            f"{what} is truncated or damaged: it claims {size:,} bytes at offset {offset:,} of {len(data):,}"
        )
    return data[offset : offset + size]


def fields(layout: struct.Struct, data: memoryview, offset: int, what: str) -> tuple[Any, ...]:
    """Read a fixed header."""
    return layout.unpack(cut(data, offset, layout.size, what))
