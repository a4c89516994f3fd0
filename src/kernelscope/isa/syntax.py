"""Takes SASS text apart into a shape, numbers and marks, and tells how to put it together again.

`FADD.FTZ R1, -R2, 0.5` has the shape `FADD R,R,F` and the numbers 1, 2 and 0.5. Its marks are all the rest:
the modifiers, then what stands before and after each operand. In a shape, I is an integer, F a float, L a
code address, and N a name such as SR_TID.X, whose text is a mark.
"""

import re
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import NamedTuple

from kernelscope.isa import Refused

# RZ, URZ, PT and UPT, whose numbers differ between targets.
ZERO = -1
REGISTERS = ("R", "UR", "P", "UP", "B", "SB")

Number = int | str

_REGISTER = r"(?P<file>U?R(?!T)|U?P(?!Z)|S?B(?=\d))(?P<index>\d{1,9}|[ZT])"
_INTEGER = r"(?P<integer>-?0x[0-9a-fA-F]{1,32})"
_SUFFIX = r"(?P<suffix>(?:\.\w+)*)"
_FLOAT = r"0f[0-9a-fA-F]+|[-+]?(?:\d+(?:\.\d+)?(?:e[-+]?\d{1,3})?|INF|[QS]NAN)"
_OPERAND = re.compile(
    rf"(?P<prefix>[-~!|]*?)(?:{_REGISTER}|{_INTEGER}|(?P<float>{_FLOAT})|\.(?P<relative>[-+]0x[0-9a-f]{{1,32}})"
    rf"|(?P<space>[a-z]*)\[(?P<inside>.+)\]){_SUFFIX}",
    re.ASCII,
)
_TERM = re.compile(rf"{_REGISTER}{_SUFFIX}|{_INTEGER}", re.ASCII)
_CLOSING_BAR = re.compile(r"(?<=[\w\]])\|")
_MINUS = re.compile(r"(?<=\w)-(?=0x)")
_TOKEN = re.compile(r"[-~!|]|\.[^.]*|.+")
_KIND = re.compile(r"[A-Z]+")
_GUARD = re.compile(r"@(!?)(U?P)([0-6T]) ")
# These write `|R1.H1|`, and the others `|R1|.H1`. Either is read.
_BAR_LAST = ("F2F", "F2I", "FRND", "MUFU")


class Line(NamedTuple):
    """An instruction without its guard."""

    shape: str
    numbers: tuple[Number, ...]
    marks: tuple[str, ...]


def tidy(text: str) -> str:
    """Remove the blanks that nvdisasm puts in unevenly."""
    return (
        text.replace(" ,", ",")
        .replace("] [", "][")
        .replace("] .", "].")
        .replace("INF .", "INF.")
        .replace("NAN .", "NAN.")
    )


def split_guard(text: str) -> tuple[str, int, str]:
    """Return the guard's kind (empty if there is none), its four bits, and the rest of the text."""
    if not text.startswith("@"):
        return "", 7, text
    guard = _GUARD.match(text)
    if not guard:
        raise Refused(f"{text.split()[0]} is no guard. Write it like @P0 or @!UP1, before an instruction")
    return guard[2], 8 * len(guard[1]) + "0123456T".index(guard[3]), text[guard.end() :]


def guard_text(kind: str, guard: int) -> str:
    """Undo `split_guard`."""
    return "" if guard == 7 else f"@{'!' * (guard >> 3)}{kind}{'0123456T'[guard & 7]} "


def parse(text: str) -> Line:
    """Take apart an instruction without a guard, spaced as nvdisasm spaces it."""
    head, _, operands = text.partition(" ")
    mnemonic, dot, modifiers = head.partition(".")
    numbers: tuple[Number, ...] = ()
    marks: tuple[str, ...] = (dot + modifiers,)
    if not operands:
        return Line(mnemonic, numbers, marks)
    shapes = []
    for operand in operands.split(", "):
        shape, its_numbers, its_marks = _operand(operand)
        shapes.append(shape)
        numbers += its_numbers
        marks += its_marks
    return Line(f"{mnemonic} {','.join(shapes)}", numbers, marks)


@lru_cache(1 << 16)
def _operand(text: str) -> Line:
    if " " in text:  # as in `RET R4 0x0`
        shapes, numbers, all_marks = zip(*map(_operand, text.split(" ")), strict=True)
        return Line(" ".join(shapes), sum(numbers, ()), sum(all_marks, ()))
    found = _OPERAND.fullmatch(_CLOSING_BAR.sub("", text) if text.count("|") == 2 else text)
    if not found or text.count("|") != 2 * found["prefix"].count("|"):
        return Line("N", (), (text,))
    marks = found["prefix"], found["suffix"]
    if found["inside"]:
        return _address(found["space"], found["inside"], *marks) or Line("N", (), (text,))
    if found["relative"]:
        return Line("L", (int(found["relative"], 16),), marks)
    if number := found["float"]:
        is_bits = number.startswith("0f") or number.endswith("NAN")
        # A number too large for a double must not turn into infinity.
        if not is_bits and "inf" in repr(float(number)) and not number.endswith("INF"):
            return Line("N", (), (text,))
        return Line("F", (number if is_bits else repr(float(number)),), marks)
    kind, value = _term(found)
    return Line(kind, (value,), marks)


def _term(found: re.Match[str]) -> tuple[str, int]:
    if found["integer"]:
        return "I", int(found["integer"], 16)
    return found["file"], int(found["index"]) if found["index"].isdigit() else ZERO


def _address(space: str, inside: str, prefix: str, suffix: str) -> Line | None:
    brackets: list[list[str]] = []
    numbers, marks = [], [prefix]
    for bracket in inside.split("]["):
        brackets.append([])
        for term in _MINUS.sub("+-", bracket).split("+"):
            found = _TERM.fullmatch(term)
            if not found:
                return None
            kind, value = _term(found)
            brackets[-1].append(kind)
            numbers.append(value)
            if kind != "I":
                marks.append(found["suffix"])
    # An offset of zero is not printed, and should not make another shape.
    if brackets[-1][-1] != "I" and not (space.endswith("desc") and len(brackets) == 1):
        brackets[-1].append("I")
        numbers.append(0)
    shape = space + "".join(f"[{'+'.join(kinds)}]" for kinds in brackets)
    return Line(shape, tuple(numbers), (*marks, suffix))


def tokens(mark: str) -> tuple[str, ...]:
    """Cut a mark into signs and dotted words. A name stays whole."""
    return tuple(_TOKEN.findall(mark))


@dataclass(frozen=True)
class Operand:
    """One operand of a shape, and which of the line's numbers and marks are its own."""

    shape: str
    separator: str
    numbers: range
    marks: range


@cache
def operands_of(shape: str) -> tuple[Operand, ...]:
    """List a shape's operands."""
    operands, number, mark = [], 0, 1
    for separator, part in re.findall(r"([ ,])([^ ,]+)", shape):
        kinds = [kind for kind in _KIND.findall(part) if kind != "N"]
        inner = sum(kind != "I" for kind in kinds) if "[" in part else 0
        count = 2 + inner if kinds else 1
        spaced = ", " if separator == "," else " "
        operands.append(Operand(part, spaced, range(number, number + len(kinds)), range(mark, mark + count)))
        number, mark = number + len(kinds), mark + count
    return tuple(operands)


@cache
def kinds_of(shape: str) -> tuple[str, ...]:
    """Name the kind of each number. `+I` is an offset, which is left out where it is zero."""
    found = re.findall(r"\+I|[A-Z]+", shape.partition(" ")[2])
    return tuple(kind for kind in found if kind != "N")


def mnemonic_of(shape: str) -> str:
    """Return a shape's first word."""
    return shape.partition(" ")[0]


@lru_cache(1 << 14)
def template(shape: str, marks: tuple[str, ...]) -> str:
    """Write a line with `%s` for each number."""
    shape, marks = shape.replace("%", "%%"), tuple(mark.replace("%", "%%") for mark in marks)
    parts = [mnemonic_of(shape), marks[0]]
    for operand in operands_of(shape):
        bar_first = operand.shape == "R" and parts[0] not in _BAR_LAST
        parts += (
            operand.separator,
            _operand_template(operand.shape, [marks[at] for at in operand.marks], bar_first),
        )
    return "".join(parts)


def _operand_template(shape: str, marks: list[str], bar_first: bool) -> str:
    """Write an operand with `%s` for each number."""
    if shape == "N":
        return marks[0]
    prefix, *inner, suffix = marks
    suffixes = iter(inner)
    body = re.sub(r"\+I|[A-Z]+", lambda kind: "%s" + ("" if "I" in kind[0] else next(suffixes, "")), shape)
    bar = "|" * ("|" in prefix)
    return prefix + body + (bar + suffix if bar_first else suffix + bar)


def number_text(kind: str, number: Number) -> str:
    """Write a number. A code address is written as its distance from the start of the instruction."""
    if isinstance(number, str):
        return number
    if kind == "I":
        return f"{number:#x}"
    if kind == "+I":
        return f"+{number:#x}" if number else ""
    if kind == "L":
        return f".{number:+#x}"
    return kind + (str(number) if number != ZERO else "T" if kind.endswith("P") else "Z")
