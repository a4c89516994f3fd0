"""Locks that end with their process. They lie with what they guard, so every writer meets the same one."""

import errno
import fcntl
import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kernelscope.core.errors import InputError, KernelscopeError

_POLL_SECONDS = 0.05


@contextmanager
def lock(path: Path, busy: str | None = None, *, patience: float = 0, tidy: bool = False) -> Iterator[None]:
    """Hold a lock file, or a folder itself. Wait for it, or with `busy` say that after `patience` seconds.

    `tidy` removes the file afterwards, and its folder if that was made for it and is still empty.
    """
    deadline, is_new = time.monotonic() + patience, not path.parent.exists()
    try:
        while (descriptor := _try_lock(path)) is None:
            if busy and time.monotonic() >= deadline:
                raise InputError(busy)
            time.sleep(_POLL_SECONDS)
    except OSError as error:
        raise KernelscopeError(f"cannot write in {path.parent}: {error.strerror}") from None
    try:
        yield
    finally:
        with suppress(OSError):
            if tidy and not path.stat().st_size:
                path.unlink()
                if is_new:
                    path.parent.rmdir()
        os.close(descriptor)


def _try_lock(path: Path) -> int | None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # NFS locks only a file that is open for writing. Elsewhere, a folder or another user's file will do.
    is_read_only = path.is_dir() or (path.exists() and not os.access(path, os.W_OK))
    descriptor = os.open(
        path, os.O_NOFOLLOW | (os.O_RDONLY if is_read_only else os.O_RDWR | os.O_CREAT), 0o666
    )
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # Its last holder may have removed or replaced it since we opened it.
        if os.path.samestat(path.stat(), os.fstat(descriptor)):
            return descriptor
    except OSError as error:
        if error.errno not in (errno.EAGAIN, errno.ENOENT):
            logging.getLogger(__name__).warning(
                f"cannot lock {path}: {error.strerror}. Start no other writer there"
            )
            return descriptor
    os.close(descriptor)
    return None
