"""What a reader is given."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

# Given a target and a file's counters, names those that the caller will read, so that one pass parses them all.
Prefetch = Callable[[str, Collection[str]], Collection[str]]


def prefetch_nothing(arch: str, counters: Collection[str]) -> Collection[str]:
    """The Prefetch of a caller that does not know yet."""
    return ()


@dataclass(frozen=True)
class Source:
    """A file with its first bytes, unpacked, or a folder."""

    path: Path
    start: bytes = b""
    prefetch: Prefetch = prefetch_nothing
    # Whether a folder is known to hold the processes of one run, each in files named by its id, and nothing older.
    one_run: bool = False


def table_name(path: Path) -> str:
    """Give the name under which a profiler wrote a CSV file that may since have been gzipped or renamed .CSV."""
    return re.sub(r"(?i)\.csv(\.gz)?$", ".csv", path.name)
