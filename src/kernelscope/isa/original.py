"""An edited cubin ends in a copy of its original, by which the loader knows what it is to replace.

The copy lies after the ELF file, where no tool looks: a zstd frame, the frame's size in 8 bytes, and a mark.
"""

import struct

import zstandard

from kernelscope.binary.compression import unpack
from kernelscope.core.errors import InputError

_MARK = b"kernelscope.original.1\n"
_END = struct.Struct(f"<Q{len(_MARK)}s")


def split_original(data: bytes) -> tuple[bytes, bytes | None]:
    """Part a file into its cubin and, if that is an edit, the original."""
    if not data.endswith(_MARK):
        return data, None
    end = len(data) - _END.size
    if end < 0 or (start := end - _END.unpack_from(data, end)[0]) < 0:
        raise InputError("the copy of the original, at the cubin's end, is damaged")
    return data[:start], bytes(unpack("zstd", memoryview(data)[start:end]))


def with_original(edited: bytes, source: bytes) -> bytes:
    """Give the file for an edit of `source`. Where that is an edit itself, its original stays the original."""
    cubin, original = split_original(edited)[0], split_original(source)[1] or source
    if cubin == original:
        return cubin
    frame = zstandard.ZstdCompressor(write_checksum=True).compress(original)
    return cubin + frame + _END.pack(len(frame), _MARK)
