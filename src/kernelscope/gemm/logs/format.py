"""What a log format must provide, and what it is given."""

from collections import Counter
from pathlib import Path
from typing import Protocol

from kernelscope.gemm.workload import Workload


class UnreadLine(Exception):
    """A line looks like a GEMM call, and cannot be understood. The message says why."""


class Chunk:
    """Some whole lines of a log. Formats take a chunk at a time: a call for each line costs too much."""

    def __init__(self, path: Path, first_line: int, text: str) -> None:
        self.path, self.first_line, self._whole = path, first_line, text
        # A line that ends in a backslash is joined with the next.
        self.joined = text.replace("\\\n", " ") if "\\" in text else text
        # The lines that no format has taken yet. Each search of a gigabyte costs half a second.
        self.text = self.joined

    def take(self, mark: str) -> Counter[str]:
        """Remove the lines that hold `mark`, and count how often each occurs."""
        if mark not in self.text:
            return Counter()
        lines = self.text.split("\n")
        self.text = "\n".join([line for line in lines if mark not in line])
        return Counter([line for line in lines if mark in line])

    def place(self, part: str) -> str:
        """Name the first line that ends with `part`, or else at which its first line begins."""
        at = self._whole.find(part + "\n")
        if at < 0:
            at = max(self._whole.find(part[:60].partition("\n")[0]), 0)
        before = self._whole.count("\n", 0, at)
        return f"{self.path}:{self.first_line + before}"

    def unread(self, workload: Workload, part: str, why: object, lines: int = 1) -> None:
        """Count the lines that hold `part` as not understood."""
        workload.add_unread(self.place(part) if workload.wants_unread else "", str(why), lines)


class LogFormat(Protocol):
    """The reader of one format in one file. The workload holds that file's calls alone."""

    def read(self, chunk: Chunk, workload: Workload) -> None:
        """Take the lines that belong to this format from the next chunk."""

    def finish(self, workload: Workload) -> None:
        """Take the end of the file."""
