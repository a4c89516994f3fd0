"""What nvdisasm has said about the words of one opcode.

Starting nvdisasm costs as much as 15,000 words do. So each step of the solver is a generator that yields the
words it needs, and goes on once they are answered. That lets one run serve hundreds of steps.
"""

import re
from collections.abc import Generator, Iterable, Sequence
from typing import TypeVar

from kernelscope.isa import control
from kernelscope.isa.bits import ALWAYS
from kernelscope.isa.solver.prober import DROPPED, REJECTED
from kernelscope.isa.syntax import Line, parse

T = TypeVar("T")
Probing = Generator[list[int], None, T]


def blank(opcode: int) -> int:
    """Return an opcode's word with no guard, plain control and all else clear."""
    return opcode & 0xFFF | opcode >> 12 << 91 | ALWAYS | control.PLAIN


def flaws(text: str) -> list[str]:
    """List the values for which nvdisasm had no name."""
    return re.findall(r"(?:INVALID|\?\?\?)\w*", text)


def is_valid(text: str) -> bool:
    """Tell whether an answer is a real instruction."""
    return text != REJECTED and text != DROPPED and "INVALID" not in text and "???" not in text


class Oracle:
    """The answers for one opcode, and the words among them that may be of an encoding not yet solved."""

    def __init__(self, opcode: int, moving: bool, doubtful: bool) -> None:
        self.opcode = opcode
        self.texts: dict[int, str] = {}
        # Whether the text can hold a code address, and whether nvdisasm has called some word an error.
        self.moving, self.doubtful = moving, doubtful
        self.leads: dict[str, dict[int, Line]] = {}

    def fetch(self, words: Iterable[int]) -> Probing[None]:
        """Have these words answered."""
        texts = self.texts
        if unknown := [word for word in words if word not in texts]:
            yield unknown

    def ask(self, words: Sequence[int], shape: str = "") -> Probing[list[Line | None]]:
        """Return each valid word's line. Those of another shape become leads."""
        yield from self.fetch(words)
        lines = [self.line(word) for word in words]
        for word, line in zip(words, lines, strict=True):
            if line and line.shape != shape:
                self.note(word, line)
        return lines

    def line(self, word: int) -> Line | None:
        """Parse the answer for a word that was fetched."""
        text = self.texts[word]
        return parse(text) if is_valid(text) and text[0] != "@" else None

    def note(self, word: int, line: Line | None) -> None:
        """Keep a word as a lead."""
        if line:
            self.leads.setdefault(line.shape, {})[word] = line


def together(steps: Sequence[Probing[T]]) -> Probing[list[T]]:
    """Run steps side by side."""
    results: dict[int, T] = {}
    while True:
        wanted: list[int] = []
        for at, step in enumerate(steps):
            if at not in results:
                try:
                    wanted += next(step)
                except StopIteration as stop:
                    results[at] = stop.value
        if not wanted:
            return [results[at] for at in range(len(steps))]
        yield wanted
