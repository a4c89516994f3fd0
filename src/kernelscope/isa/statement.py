"""One line of assembly, as people, nvdisasm, cuobjdump and CuAssembler write it."""

import re
from functools import lru_cache
from typing import NamedTuple

from kernelscope.isa import Refused, control, ignored_bits
from kernelscope.isa.syntax import ZERO, tidy

MAX_LINE_CHARS = 2000
# CuAssembler puts the address after its control prefix.
_ADDRESS = re.compile(r"\s*(?:\[[^\]]{0,40}\]\s*)?/\*\s*([0-9a-fA-F]{1,16})\s*\*/")
_COMMENT = re.compile(r"/\*.*?\*/|\(\*.*?\*\)|//.*|#.*")
_COMMA = re.compile(r" ?, ?(?![^{]*\})")
_PADDED = re.compile(r"(?<=[\[+]) | (?=\]|\+[ 0UR-])")


class Statement(NamedTuple):
    """An instruction's text, and what stands around it."""

    text: str
    address: int | None
    # Bits 105-125, and whether the line names its stall count.
    control: int
    has_stall: bool
    descriptor: int | None
    alt: int
    # The bits that are set among those that nvdisasm ignores, where the line names them.
    ignored: int | None


def without_comments(line: str) -> str:
    """Remove comments and the blanks at both ends."""
    if len(line) > MAX_LINE_CHARS:
        raise Refused(f"the line is longer than {MAX_LINE_CHARS:,} characters")
    return _COMMENT.sub(" ", line).strip()


def read_statement(line: str) -> Statement:
    """Take a line apart."""
    text, _, notes = without_comments(line).partition(";")
    if text.startswith("["):
        prefix, _, text = text[1:].partition("]")
        notes = f"{control.from_cuassembler(prefix)} {notes}"
    text = _COMMA.sub(", ", " ".join(text.split()))
    if not text:
        raise Refused("the line has no instruction")
    if "[" in text:
        text = _PADDED.sub("", text)
    return Statement(tidy(text), origin_of(line), *_notes(notes))


def origin_of(line: str) -> int | None:
    """Read the address that starts a line, as in `/*0040*/`."""
    address = _ADDRESS.match(line)
    return int(address[1], 16) if address else None


@lru_cache(1 << 14)
def _notes(notes: str) -> tuple[int, bool, int | None, int, int | None]:
    word, descriptor, alt, ignored = control.DEFAULT, None, 0, None
    seen: set[str] = set()
    for item in notes.split():
        name, _, value = item.partition("=")
        if name in seen:
            raise Refused(f"{name} is given twice")
        seen.add(name)
        if name == "desc":
            if not re.fullmatch(r"UR([0-9]{1,3}|Z)", value):
                raise Refused(f"{item} should name a uniform register, such as desc=UR4")
            descriptor = ZERO if value == "URZ" else int(value[2:])
        elif name == "alt":
            if not re.fullmatch(r"[0-9]{1,6}", value):
                raise Refused(f"{item} should be a whole number, such as alt=1")
            alt = int(value)
        elif name == "ignored":
            ignored = ignored_bits.parse(value)
        else:
            word = control.apply(word, item)
    return word, "stall" in seen, descriptor, alt, ignored
