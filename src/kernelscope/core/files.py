"""Reading files as people save them, and the place of the cache."""

import codecs
import gzip
import io
import os
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TextIO, cast

from platformdirs import user_cache_path

from kernelscope.core.atomic import atomic_path as atomic_path
from kernelscope.core.atomic import write_atomic as write_atomic
from kernelscope.core.errors import InputError, KernelscopeError

StrPath = str | os.PathLike[str]


def as_paths(given: StrPath | Sequence[StrPath]) -> list[Path]:
    """Take one path or several."""
    return [Path(given)] if isinstance(given, str | os.PathLike) else [Path(path) for path in given]


@contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    """Open an input, unpacking it if it is gzipped."""
    try:
        raw = path.open("rb")
    except FileNotFoundError:
        raise InputError(f"{path} does not exist") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    with raw:
        if raw.peek(2)[:2] != b"\x1f\x8b":
            yield raw
            return
        try:
            with gzip.open(raw) as unpacked:
                yield cast(BinaryIO, unpacked)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"{path} is a damaged or truncated gzip file: {error}") from None


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Open a text input, whatever its compression, byte-order mark and line ends."""
    with open_bytes(path) as stream:
        start = cast(io.BufferedReader, stream).peek(4)[:4]
        yield io.TextIOWrapper(stream, encoding=sniff_encoding(start), errors="replace")


def read_text(path: Path, limit_mib: int, noun: str) -> str:
    """Read a whole text input, or refuse one past the limit for such a `noun`."""
    parts, room = [], limit_mib << 20
    with open_text(path) as stream:
        # One `read(room)` would set aside up to four bytes for each character, however short the file is.
        while part := stream.read(1 << 20):
            parts.append(part)
            if (room := room - len(part)) < 0:
                raise InputError(f"{path} is larger than {limit_mib:,} MiB, the limit for {noun}")
    return "".join(parts)


def last_lines(log: Path) -> list[str]:
    """Give the lines at the end of a program's output, which may be very long."""
    with log.open("rb") as stream:
        stream.seek(max(log.stat().st_size - 2000, 0))
        return stream.read().decode(errors="replace").rstrip().splitlines()


def sniff_encoding(start: bytes) -> str:
    """Name the encoding of a text from its first four bytes."""
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if len(start) >= 4 and start[0] and start[2] and not start[1] and not start[3]:
        return "utf-16-le"
    return "utf-8-sig"


def cache_folder(name: str) -> Path:
    """Return a folder for things that can be made again. KERNELSCOPE_CACHE moves it."""
    try:
        folder = Path(os.environ.get("KERNELSCOPE_CACHE") or _usual_cache()).absolute() / name
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise KernelscopeError(
            f"cannot make the cache folder {error.filename}: {error.strerror}. Set KERNELSCOPE_CACHE to another place"
        ) from None
    return folder


def _usual_cache() -> Path:
    # A container's user may have no home folder, or a read-only one.
    with suppress(RuntimeError, OSError):
        if (folder := user_cache_path("kernelscope")).is_absolute():
            folder.mkdir(parents=True, exist_ok=True)
            return folder
    folder = Path(tempfile.gettempdir(), f"kernelscope-{os.geteuid()}")
    folder.mkdir(0o700, exist_ok=True)
    # The cache holds code that we load, so nobody else may write there.
    if (status := folder.lstat()).st_uid != os.geteuid() or status.st_mode & 0o022:
        raise PermissionError(0, "others can write to it", str(folder))
    return folder
