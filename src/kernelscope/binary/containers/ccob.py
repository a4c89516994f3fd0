"""Clang's compressed offload bundle."""

import struct
from collections.abc import Iterator

from kernelscope.binary.compression import packed_size
from kernelscope.binary.data import cut, fields
from kernelscope.binary.place import Part
from kernelscope.core.errors import InputError

MAGIC = b"CCOB"

_START = struct.Struct("<4sHH")
# By version: the total size (not in version 1), the unpacked size, and a hash.
_SIZES = {1: struct.Struct("<I8x"), 2: struct.Struct("<II8x"), 3: struct.Struct("<QQ8x")}
_CODECS = {0: "zlib", 1: "zstd"}


def extent(data: memoryview) -> int:
    """Measure the compressed bundle at the start of `data`."""
    version, codec, header_size, sizes = _header(data)
    total = header_size + packed_size(codec, data[header_size:]) if version == 1 else sizes[0]
    return header_size + len(cut(data, header_size, total - header_size, "a compressed bundle"))


def members(compressed: Part) -> Iterator[Part]:
    """Yield the plain bundle."""
    version, codec, header_size, sizes = _header(compressed.data)
    packed = compressed.rest(header_size)
    packed.container += (f"CCOB v{version}",)
    yield packed.unpacked(codec, sizes[-1])


def _header(data: memoryview) -> tuple[int, str, int, tuple[int, ...]]:
    _, version, method = fields(_START, data, 0, "a compressed bundle's header")
    if version not in _SIZES or method not in _CODECS:
        raise InputError(
            f"a compressed bundle is damaged or of an unknown kind (version {version}, method {method})"
        )
    sizes = fields(_SIZES[version], data, _START.size, "a compressed bundle's header")
    return version, _CODECS[method], _START.size + _SIZES[version].size, sizes
