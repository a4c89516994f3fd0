"""Standard streams whose failure stops no work, and hides no exit code."""

import io
import os
import select
import sys
from typing import Any, TextIO


class _Outlet(io.FileIO):
    """A descriptor that notes its first error, and drops what is written from then on."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        while not self.error:
            try:
                if (written := super().write(data)) is not None:
                    return written
                # A program that shares the stream has made it non-blocking.
                select.select([], [self], [])
            except OSError as error:
                self.error = error
        return len(data)


def guard_streams() -> None:
    """Replace sys.stdout and sys.stderr by streams that never raise."""
    # No file of ours may take a closed stream's number. These close on exec, so a program finds it closed.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(spare)
    sys.stdout, sys.stderr = _guarded(1, sys.stdout), _guarded(2, sys.stderr)


def stdout_error() -> OSError | None:
    """Tell why stdout takes no more. A BrokenPipeError is no fault: a reader such as `head` has had enough."""
    outlet = getattr(getattr(sys.stdout, "buffer", None), "raw", None)
    return outlet.error if isinstance(outlet, _Outlet) else None


def _guarded(descriptor: int, old: TextIO | None) -> TextIO:
    buffer = io.BufferedWriter(_Outlet(descriptor, "w", closefd=False))
    if not isinstance(old, io.TextIOWrapper):
        return io.TextIOWrapper(buffer, "utf-8", "backslashreplace")
    old.flush()
    by_line = bool(old.line_buffering or old.write_through)
    return io.TextIOWrapper(buffer, old.encoding, old.errors, line_buffering=by_line)
