"""What the readers of binaries share: bounds-checked reads, and the record that they give for a kernel."""

import mmap
import struct
from typing import Any

import msgspec

from kernelscope.core.errors import InputError

Bytes = bytes | bytearray | memoryview | mmap.mmap


class Entry(msgspec.Struct, array_like=True, gc=False):
    """The fields of a Kernel that differ within a code object, in the compact form that the index stores."""

    name: str
    address: int
    size: int
    registers: int | None = None
    shared_bytes: int | None = None
    stack_bytes: int | None = None
    wave_size: int | None = None
    scalar_registers: int | None = None
    accumulator_registers: int | None = None
    spills: int | None = None
    max_threads: int | None = None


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
