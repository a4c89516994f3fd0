"""SHA-256 of settings, models and images. A large file is read once, until its size or its times change."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

from kernelscope.core.atomic import write_atomic
from kernelscope.core.errors import KernelscopeError
from kernelscope.core.files import cache_folder

_MIN_CACHED_BYTES = 16 << 20


def digest(value: object) -> str:
    """Give a short name to a value that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def file_hash(path: Path) -> str | None:
    """Hash a file. None means that it cannot be read."""
    try:
        if not path.is_file():
            return None
        stat = path.stat()
        if stat.st_size < _MIN_CACHED_BYTES:
            return _hash(path)
        key = [str(path.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
        kept = cache_folder("hashes") / digest(key)
        if kept.is_file():
            return kept.read_text()
        value = _hash(path)
    except OSError:
        return None
    with suppress(KernelscopeError):
        write_atomic(kept, value)
    return value


def _hash(path: Path) -> str:
    hasher = hashlib.sha256()
    with path.open("rb") as stream:
        while piece := stream.read(1 << 20):
            hasher.update(piece)
    return hasher.hexdigest()
