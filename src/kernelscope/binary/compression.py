"""Unpacking within a limit, whatever the data or its size fields claim."""

import os
import threading
import zlib

import lz4.block
import zstandard

from kernelscope.binary.data import cut
from kernelscope.core.errors import InputError

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
GZIP_MAGIC = b"\x1f\x8b\x08"
LIMIT_VARIABLE = "KERNELSCOPE_UNPACK_MIB"

_MAX_BYTES = 1 << 30
_MAX_RATIO = 500  # the densest real libraries reach about 100
_RATIO_FREE_BYTES = 64 << 20
_CHUNK_BYTES = 1 << 20


def unpack(codec: str, data: memoryview, raw_size: int | None = None) -> memoryview:
    """Unpack one zstd frame, lz4 block, or zlib or gzip stream, to exactly `raw_size` if that is given."""
    limit = _limit(len(data))
    try:
        if codec == "zstd":
            raw = _unpack_zstd(data, raw_size, limit)
        elif codec == "lz4":
            raw = lz4.block.decompress(data, uncompressed_size=_allowed(raw_size or 0, limit))
        else:
            raw = _inflate(data, limit if raw_size is None else _allowed(raw_size, limit))[0]
    except (zstandard.ZstdError, lz4.block.LZ4BlockError, OverflowError) as error:
        raise InputError(f"{codec} data is damaged: {error}") from None
    except MemoryError:
        raise InputError(f"there is not enough memory to unpack {len(data):,} bytes of {codec}") from None
    if raw_size is not None and len(raw) != raw_size:
        raise InputError(f"{codec} data is damaged: it claims {raw_size:,} bytes and holds {len(raw):,}")
    return memoryview(raw)


def packed_size(codec: str, data: memoryview) -> int:
    """Measure the zstd frame or zlib stream at the start of `data`."""
    if codec != "zstd":
        return _inflate(data, _limit(len(data)))[1]
    try:
        at, checksum = zstandard.frame_header_size(data), zstandard.get_frame_parameters(data).has_checksum
    except zstandard.ZstdError as error:
        raise InputError(f"zstd data is damaged: {error}") from None
    while True:
        block = int.from_bytes(cut(data, at, 3, "a zstd frame"), "little")
        last, kind, size = block & 1, block >> 1 & 3, block >> 3
        if not block or size > zstandard.BLOCKSIZE_MAX:
            raise InputError("zstd data is damaged: a block's header is wrong")
        at += 3 + (1 if kind == 1 else size)
        if last:
            return len(cut(data, 0, at + 4 * checksum, "a zstd frame"))


def _limit(packed: int) -> int:
    chosen = os.environ.get(LIMIT_VARIABLE, "")
    if chosen.isdecimal():
        return int(chosen) << 20
    return min(_MAX_BYTES, max(_RATIO_FREE_BYTES, _MAX_RATIO * packed))


def _allowed(size: int, limit: int) -> int:
    if size > limit:
        raise InputError(
            f"compressed data would unpack past the limit of {limit >> 20:,} MiB. "
            f"If you trust the file, set {LIMIT_VARIABLE} higher"
        )
    return size


class _Decompressors(threading.local):
    """Threads that share a decompressor corrupt each other's output."""

    def __init__(self) -> None:
        self.zstd = zstandard.ZstdDecompressor()


_THREAD_LOCAL = _Decompressors()


def _unpack_zstd(data: memoryview, raw_size: int | None, limit: int) -> bytes | bytearray:
    in_frame = zstandard.frame_content_size(data)
    _allowed(max(in_frame, raw_size or 0), limit)
    if in_frame >= 0 or raw_size:
        return _THREAD_LOCAL.zstd.decompress(data, max_output_size=raw_size or 0)
    raw, reader = bytearray(), _THREAD_LOCAL.zstd.stream_reader(data)
    while part := reader.read(_CHUNK_BYTES):
        raw += part
        _allowed(len(raw), limit)
    return raw


def _inflate(data: memoryview, limit: int) -> tuple[bytearray, int]:
    """Return what a zlib or gzip stream holds, and its own length."""
    stream, raw, at = zlib.decompressobj(wbits=47), bytearray(), 0
    while not stream.eof:
        part = stream.unconsumed_tail or data[at : at + _CHUNK_BYTES]
        at += 0 if stream.unconsumed_tail else len(part)
        try:
            piece = stream.decompress(part, _CHUNK_BYTES)
        except zlib.error as error:
            raise InputError(f"zlib data is damaged: {error}") from None
        if not part and not piece:
            raise InputError("zlib data is truncated")
        raw += piece
        _allowed(len(raw), limit)
    return raw, at - len(stream.unused_data)
