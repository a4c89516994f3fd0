"""Failure signatures: ours, and those that users add."""

import re
from collections.abc import Iterable, Iterator
from functools import cache

import msgspec

from kernelscope.core.errors import InputError
from kernelscope.core.stored import load_table
from kernelscope.experiment.outcome import Failure

_LINE_WIDTH = 300


class Signature(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A row of failures.toml, which explains the fields."""

    name: str = msgspec.field(name="class")
    pattern: str | None = None
    cause: str = ""
    advice: str = ""
    survivable: bool = False
    warning: bool = False


class SignatureFile(msgspec.Struct, forbid_unknown_fields=True):
    """A file of signatures."""

    signature: list[Signature] = []


@cache
def _ours() -> list[Signature]:
    return load_table("kernelscope.experiment", "failures.toml", SignatureFile).signature


class Signatures:
    """The table in force. The user's rows outrank ours."""

    def __init__(self, theirs: Iterable[Signature] = ()) -> None:
        self._rows = [*theirs, *_ours()]
        patterns = [
            (row, compile_pattern(row.pattern, f"signature {row.name}")) for row in self._rows if row.pattern
        ]
        self._warnings = [(row, pattern) for row, pattern in patterns if row.warning]
        self._failures = [(row, pattern) for row, pattern in patterns if not row.warning]

    def warnings(self, text: str) -> dict[str, str]:
        """Give the first line of each kind of warning in a log."""
        return {row.name: line for row, found in self._warnings if (line := next(_lines(found, text), None))}

    def failure(self, text: str, *, survived: bool) -> Failure | None:
        """Find the best explanation of a failure. If the run `survived`, only what no run survives counts."""
        for row, pattern in self._failures:
            if survived and row.survivable:
                continue
            for line in _lines(pattern, text):
                if not any(harmless.search(line) for _, harmless in self._warnings):
                    return Failure(row.name, line)
        return None

    def explain(self, name: str) -> Signature:
        """Give the row that holds a class's cause and advice."""
        rows = (row for row in self._rows if row.name == name and (row.cause or row.advice))
        return next(rows, Signature(name))


def compile_pattern(pattern: str, owner: str) -> re.Pattern[str]:
    """Compile a regular expression in which ^ and $ stand for the ends of a line."""
    try:
        return re.compile(pattern, re.MULTILINE)
    except re.error as error:
        raise InputError(f"the pattern of {owner} is no regular expression: {error}") from None


def last_line(text: str) -> str:
    """Give the last line that holds anything."""
    return text.rstrip()[-_LINE_WIDTH:].rpartition("\n")[2].strip()


def _lines(pattern: re.Pattern[str], text: str) -> Iterator[str]:
    for match in pattern.finditer(text):
        earliest = max(0, match.start() - _LINE_WIDTH * 2 // 3)
        start = text.rfind("\n", earliest, match.start()) + 1 or earliest
        yield text[start : start + _LINE_WIDTH].partition("\n")[0].strip()
