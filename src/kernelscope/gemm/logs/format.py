"""What a log format must provide, and what it is given."""

from functools import cached_property
from pathlib import Path
from typing import Protocol

from kernelscope.gemm.workload import Workload


class UnreadLine(Exception):
    """A line looks like a GEMM call, and cannot be understood. The message says why."""


class Piece:
    """Some whole lines of a log. Formats take a piece at a time: a call for each line costs too much."""

    def __init__(self, path: Path, first_line: int, text: str) -> None:
        self.path, self.first_line, self.text = path, first_line, text

    @cached_property
    def lines(self) -> list[str]:
        """All of the piece's lines."""
        return self.text.split("\n")

    def lines_with(self, mark: str) -> list[str]:
        """List the lines that hold `mark`."""
        return [line for line in self.lines if mark in line] if mark in self.text else []

    def place(self, part: str) -> str:
        """Name the first line that ends with `part`, or at which `part` begins."""
        at = self.text.find(part + "\n")
        before = self.text.count("\n", 0, at if at >= 0 else max(self.text.find(part), 0))
        return f"{self.path}:{self.first_line + before}"

    def unread(self, workload: Workload, part: str, why: object, lines: int = 1) -> None:
        """Count the lines that hold `part` as not understood."""
        workload.add_unread(self.place(part) if workload.wants_unread else "", str(why), lines)


class LogFormat(Protocol):
    """The reader of one format in one file. The workload holds that file's calls alone."""

    def read(self, piece: Piece, workload: Workload) -> None:
        """Take the lines that belong to this format from the next piece."""

    def finish(self, workload: Workload) -> None:
        """Take the end of the file."""
