"""A command's output, of which the start and the end are kept, and its log file."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from kernelscope.core.errors import KernelscopeError
from kernelscope.core.outputs import Folder

KEPT_BYTES = 1 << 20

_log = logging.getLogger(__name__)


class Log(ExitStack):
    """A file such as raw_results/NAME.log of the experiment in `folder`. A full disk costs the log, not the result."""

    def __init__(self, folder: Path, name: str) -> None:
        super().__init__()
        self.path, self._stream = folder / name, None
        with self._losing_the_rest():
            logs = Folder(folder).inner(str(Path(name).parent), trusted=True)
            self._stream = self.enter_context(logs.log(self.path.name))

    def write(self, piece: bytes) -> None:
        """Add to the file at once, so that `tail -f` works and a crash of the machine leaves something."""
        with self._losing_the_rest():
            while self._stream and piece:
                piece = piece[self._stream.write(piece) :]

    @contextmanager
    def _losing_the_rest(self) -> Iterator[None]:
        try:
            yield
        except (OSError, KernelscopeError) as error:
            self._stream = None
            _log.warning(f"{self.path} is cut short: {getattr(error, 'strerror', error)}")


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
