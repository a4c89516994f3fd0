"""Results that are slow to make again. A cache that is full, read-only or damaged costs only time."""

from contextlib import suppress
from pathlib import Path

import zstandard

from kernelscope.core.atomic import write_atomic
from kernelscope.core.errors import KernelscopeError
from kernelscope.core.files import cache_folder


def stamp_of(path: Path) -> bytes:
    """Describe a file so that any change to it shows."""
    status = path.stat()
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}\n".encode()


def recall(name: str, stamp: bytes) -> bytes | None:
    """Return what was stored under this name and stamp."""
    with suppress(OSError, KernelscopeError, zstandard.ZstdError, MemoryError):
        stored = (cache_folder("binary") / name).read_bytes()
        if stored.startswith(stamp):
            return zstandard.decompress(stored[len(stamp) :])
    return None


def remember(name: str, stamp: bytes, content: bytes) -> None:
    """Store a result, in place of any with another stamp."""
    packed = zstandard.ZstdCompressor(level=1, write_checksum=True).compress(content)
    with suppress(KernelscopeError):
        write_atomic(cache_folder("binary") / name, stamp + packed)
