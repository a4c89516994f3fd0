"""nvdisasm as an oracle for the words of one opcode.

Starting nvdisasm costs as much as disassembling 15,000 words. So each part of the solver is a coroutine (a
`Probing`) that yields the words it needs and resumes once they have texts. One process serves hundreds of them.
"""

import re
from collections.abc import Generator, Iterable, Sequence
from typing import TypeVar

from kernelscope.isa import control
from kernelscope.isa.bits import GUARD_PT
from kernelscope.isa.solver.prober import DROPPED, REJECTED
from kernelscope.isa.syntax import Line, parse

T = TypeVar("T")
Probing = Generator[list[int], None, T]


def base_word(opcode: int) -> int:
    """Return an opcode's word with the guard PT, default control fields and a body of zeros."""
    return opcode & 0xFFF | opcode >> 12 << 91 | GUARD_PT | control.DEFAULT


def placeholders(text: str) -> list[str]:
    """List the `INVALID3` and `???` tokens, which nvdisasm prints for a field's undefined values."""
    return re.findall(r"(?:INVALID|\?\?\?)\w*", text)


def is_valid(text: str) -> bool:
    """Tell whether nvdisasm's text is a real instruction."""
    return text != REJECTED and text != DROPPED and "INVALID" not in text and "???" not in text


class Oracle:
    """The texts of one opcode's words. `candidates` are words, by shape, that may be of an unsolved encoding."""

    def __init__(self, opcode: int, pc_relative: bool, error_prone: bool) -> None:
        self.opcode = opcode
        self.texts: dict[int, str] = {}
        self.pc_relative, self.error_prone = pc_relative, error_prone
        self.candidates: dict[str, dict[int, Line]] = {}

    def fetch(self, words: Iterable[int]) -> Probing[None]:
        """Have these words disassembled into `texts`."""
        texts = self.texts
        if unknown := [word for word in words if word not in texts]:
            yield unknown

    def ask(self, words: Sequence[int], shape: str = "") -> Probing[list[Line | None]]:
        """Return each valid word's line. Those of another shape become candidates."""
        yield from self.fetch(words)
        lines = [self.line(word) for word in words]
        for word, line in zip(words, lines, strict=True):
            if line and line.shape != shape:
                self.add_candidate(word, line)
        return lines

    def line(self, word: int) -> Line | None:
        """Parse the answer for a word that was fetched."""
        text = self.texts[word]
        return parse(text) if is_valid(text) and text[0] != "@" else None

    def add_candidate(self, word: int, line: Line | None) -> None:
        """Keep a valid word for the search to look at."""
        if line:
            self.candidates.setdefault(line.shape, {})[word] = line


def interleave(coroutines: Sequence[Probing[T]]) -> Probing[list[T]]:
    """Run coroutines in lockstep and collect their results, as asyncio.gather does."""
    results: dict[int, T] = {}
    while True:
        wanted: list[int] = []
        for at, coroutine in enumerate(coroutines):
            if at not in results:
                try:
                    wanted += next(coroutine)
                except StopIteration as stop:
                    results[at] = stop.value
        if not wanted:
            return [results[at] for at in range(len(coroutines))]
        yield wanted
