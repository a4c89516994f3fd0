"""A command's output, of which the start and the end are kept, and its log file."""

import logging
from contextlib import suppress
from pathlib import Path

KEPT_BYTES = 1 << 20

_log = logging.getLogger(__name__)


class Log:
    """A file in raw_results/. A full disk costs the log, not the result."""

    def __init__(self, path: Path) -> None:
        self.path, self._failed = path, False
        with suppress(OSError):
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(b"")

    def write(self, piece: bytes) -> None:
        """Add to the file at once, so that `tail -f` works and a crash of the machine leaves something."""
        if self._failed or not piece:
            return
        try:
            with self.path.open("ab") as stream:
                stream.write(piece)
        except OSError as error:
            self._failed = True
            _log.warning(f"{self.path} is cut short: {error.strerror}")


class Output:
    """The first and the last `KEPT_BYTES` of a stream."""

    def __init__(self, log: Log | None = None) -> None:
        self._log, self._head, self._tail, self._dropped = log, bytearray(), bytearray(), 0

    def add(self, piece: bytes) -> None:
        """Take what the command printed next."""
        room = KEPT_BYTES - len(self._head)
        self._head += piece[:room]
        self._tail += piece[room:]
        if self._log:
            self._log.write(piece[:room])
        if (excess := len(self._tail) - KEPT_BYTES) > 0:
            del self._tail[:excess]
            self._dropped += excess

    def close(self) -> str:
        """Finish the log, and give the text."""
        head, tail = bytes(self._head), bytes(self._tail)
        gap = f"\n[{self._dropped:,} bytes are left out here]\n".encode() if self._dropped else b""
        if self._log:
            self._log.write(gap + tail)
        if gap:
            # A line that is cut in two could hold half a number.
            head, tail = head.rpartition(b"\n")[0], tail.partition(b"\n")[2] or tail
        return (head + gap + tail).decode(errors="replace")
