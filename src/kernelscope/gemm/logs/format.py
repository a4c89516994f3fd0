"""What a log format must provide."""

from typing import Protocol

from kernelscope.gemm.workload import Workload


class UnreadLine(Exception):
    """A line looks like a GEMM call, and cannot be understood. The message says why."""


class LogFormat(Protocol):
    """The reader of one format in one file."""

    def feed(self, line: str, workload: Workload) -> bool:
        """Take a line, and tell whether it belonged to this format."""

    def finish(self, workload: Workload) -> None:
        """Take the end of the file."""
