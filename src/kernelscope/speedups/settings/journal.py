"""The timed runs of a search, stored as they end, so that the same search resumes without repeating them."""

from pathlib import Path

import msgspec

from kernelscope.core.outputs import Folder
from kernelscope.core.stored import StoredFormat

FILE = "search.json"


class Timing(msgspec.Struct, frozen=True, kw_only=True):
    """One run with some settings. With no `cost`, `failure` says why."""

    cost: float | None = None
    failure: str | None = None
    one_off_ns: float = 0
    # By setting: why it took no effect, or the words for its source lines.
    idle: dict[str, str] = {}
    words: dict[str, dict[str, str]] = {}


class _Entry(msgspec.Struct, frozen=True):
    settings: tuple[str, ...]
    timing: Timing


class _Stored(msgspec.Struct, frozen=True):
    identity: str
    runs: list[_Entry]


_FORMAT = StoredFormat("settings-search", 1, _Stored)


class Journal:
    """Starts afresh where the stored search had another `identity`."""

    def __init__(self, folder: Path, identity: str) -> None:
        self._folder = Folder(folder)
        self._folder.check(FILE, _FORMAT.mark)
        stored = _FORMAT.read(folder / FILE) if (folder / FILE).is_file() else None
        self._stored = stored if stored and stored.identity == identity else _Stored(identity, [])

    def __len__(self) -> int:
        return len(self._stored.runs)

    def timings(self, settings: tuple[str, ...]) -> list[Timing]:
        """List the runs with exactly these settings."""
        return [entry.timing for entry in self._stored.runs if entry.settings == settings]

    def add(self, settings: tuple[str, ...], timing: Timing) -> None:
        """Store a run."""
        self._stored.runs.append(_Entry(settings, timing))
        self._folder.write(FILE, _FORMAT.encode(self._stored))
