"""Putting a file or folder in place in one step. What may be replaced is decided in `outputs`."""

import ctypes
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kernelscope.core.errors import KernelscopeError

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2
_MAX_SYMLINKS = 40


def write_atomic(path: Path, content: bytes | str) -> None:
    """Write a whole file, or leave the old one."""
    with atomic_path(path) as draft:
        draft.write_bytes(as_bytes(content))


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Give a path at which to make a file or folder, which then takes the place and the mode of `path`.

    A stream is not replaced but gets the finished file, so the writer may seek all the same.
    """
    streamed, target = is_stream(path), real(path)
    try:
        if not streamed:
            target.parent.mkdir(parents=True, exist_ok=True)
        # Only we can enter this folder, so the draft of a private file is private too.
        private = tempfile.mkdtemp(".tmp", f".{target.name[:50]}.", None if streamed else target.parent)
        try:
            yield (draft := Path(private, "draft"))
            if streamed:
                _copy_to_stream(draft, path)
            else:
                _put_in_place(draft, target)
        finally:
            shutil.rmtree(private, ignore_errors=True)
    except OSError as error:
        raise KernelscopeError(f"cannot write {path}: {error.strerror or error}") from None


def as_bytes(content: bytes | str) -> bytes:
    """Encode a text as we store it."""
    return content.encode(errors="replace") if isinstance(content, str) else content


def real(path: Path) -> Path:
    """Resolve links. Before Python 3.13, `Path.resolve` raises on a loop."""
    return Path(os.path.realpath(path))


def is_stream(path: Path) -> bool:
    """Tell whether a path is a pipe, a device, or one of our descriptors, such as /dev/stdout."""
    special = os.access(path, os.F_OK) and not path.is_file() and not path.is_dir()
    return special or descriptor_of(path) is not None


def descriptor_of(path: Path) -> int | None:
    """Give the descriptor that a path such as /dev/stdout or /dev/fd/3 stands for."""
    with suppress(OSError):  # The last path of the chain is no link.
        for _ in range(_MAX_SYMLINKS):
            if path.name.isdecimal() and real(path.parent) == real(Path("/proc/self/fd")):
                return int(path.name)
            path = path.parent / path.readlink()
    return None


def link_tree(folder: Path, draft: Path) -> None:
    """Copy a folder as hard links, so that a file that is being written stays whole."""

    def link(source: str, target: str) -> None:
        try:
            os.link(source, target)
        except OSError:
            shutil.copy2(source, target)

    shutil.copytree(folder, draft, symlinks=True, copy_function=link)


def _copy_to_stream(draft: Path, stream: Path) -> None:
    descriptor = descriptor_of(stream)
    # A reader that closes the pipe early, as `head` does, is no error.
    with suppress(BrokenPipeError), draft.open("rb") as source:
        sys.stdout.flush()
        # Opening /dev/stdout anew would lose its offset, and fail for a socket.
        with stream.open("wb") if descriptor is None else os.fdopen(os.dup(descriptor), "wb") as sink:
            shutil.copyfileobj(source, sink)


def _put_in_place(draft: Path, target: Path) -> None:
    if os.access(target, os.F_OK):
        old = target.stat()
        with suppress(OSError):  # Only root can keep the owner, and some file systems have neither.
            os.chown(draft, -1 if os.geteuid() else old.st_uid, old.st_gid)
        with suppress(OSError):
            draft.chmod(stat.S_IMODE(old.st_mode))
    if not (draft.is_dir() and target.is_dir()):
        draft.replace(target)
        return
    swap = getattr(ctypes.CDLL(None), "renameat2", None)
    if not swap or swap(_AT_FDCWD, bytes(draft), _AT_FDCWD, bytes(target), _RENAME_EXCHANGE):
        # NFS cannot swap. A kill between these steps leaves the old folder under the name `aside`.
        aside = draft.parent.with_suffix(".old")
        target.rename(aside)
        draft.rename(target)
        aside.rename(draft)
