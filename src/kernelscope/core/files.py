"""Reading files as people save them, and writing them so that a kill loses nothing."""

import codecs
import ctypes
import gzip
import io
import os
import shutil
import uuid
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO, cast

from platformdirs import user_cache_path

from kernelscope.core.errors import InputError, KernelscopeError

StrPath = str | os.PathLike[str]

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2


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


def write_atomic(path: Path, content: bytes | str) -> None:
    """Write a whole file, or leave the old one."""
    with atomic_path(path) as draft:
        draft.write_bytes(content.encode(errors="replace") if isinstance(content, str) else content)


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Give a path at which to make a file or folder, which then takes the place of `path` in one step."""
    path = path.resolve()
    draft = path.with_name(f".{path.name[:100]}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        if draft.is_dir() and path.is_dir():
            _exchange(draft, path)
        else:
            draft.replace(path)
    except OSError as error:
        raise KernelscopeError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        if draft.is_dir():
            shutil.rmtree(draft, ignore_errors=True)
        elif draft.exists():
            draft.unlink()


def carry_over(folder: Path, draft: Path, *, but: Collection[str]) -> None:
    """Give a folder's draft the folder's other entries, as hard links, so that a file being written stays whole."""

    def link(source: str, target: str) -> None:
        try:
            os.link(source, target)
        except OSError:
            shutil.copy2(source, target)

    def left_out(where: str, names: list[str]) -> Collection[str]:
        return but if Path(where) == folder else ()

    shutil.copytree(folder, draft, symlinks=True, ignore=left_out, copy_function=link)


def _exchange(first: Path, second: Path) -> None:
    swap = getattr(ctypes.CDLL(None), "renameat2", None)
    if swap and swap(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE) == 0:
        return
    # NFS cannot swap. A kill between these steps leaves the old folder under the name `aside`.
    aside = first.with_suffix(".old")
    second.rename(aside)
    first.rename(second)
    aside.rename(first)


def check_replaceable(folder: Path, marker: str, noun: str) -> None:
    """Refuse to write a folder of ours over anything but an earlier one, known by its file `marker`."""
    if folder.exists() and not (folder / marker).is_file() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} exists and is not a {noun}. Choose another output, or remove it")


def refuse_to_overwrite(output: Path, *inputs: StrPath) -> None:
    """Stop where an output would replace an input."""
    if output.exists() and any(Path(path).exists() and output.samefile(path) for path in inputs):
        raise InputError(f"{output} is an input. Choose another output")


def cache_folder(name: str) -> Path:
    """Return a folder for things that can be made again. KERNELSCOPE_CACHE moves it."""
    folder = Path(os.environ.get("KERNELSCOPE_CACHE") or user_cache_path("kernelscope")).absolute() / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise KernelscopeError(
            f"cannot make the cache folder {folder}: {error.strerror}. Set KERNELSCOPE_CACHE to another place"
        ) from None
    return folder
