"""A kernel as editable text: a header that says where it came from, then labels and a line an instruction."""

import json
import re
from bisect import bisect_right
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from kernelscope.core.errors import InputError
from kernelscope.isa import Refused
from kernelscope.isa.bits import WORD_BYTES
from kernelscope.isa.code import parse_word
from kernelscope.isa.codec import Codec
from kernelscope.isa.layout import Layout
from kernelscope.isa.statement import origin_of, read_statement, without_comments

T = TypeVar("T")
_VERSION = 1
_MAX_ERRORS = 10
_MAX_LINES = 1 << 22
_HEAD = re.compile(r'\s*\.(format|target|kernel|source|place|digest)\s+("(?:[^"\\]|\\.)*"|\w+)\s*(?://.*)?')
_LABEL = re.compile(r"([A-Za-z_.$][\w.$]*):\s*")
_MOVE = re.compile(r"(@\S+ )?U?MOV ")
_TARGET = re.compile(r"(?<= )(?:`\(([\w.$]+)\)|([A-Za-z_.$][\w.$]*))$")


@dataclass(frozen=True)
class Origin:
    """Which kernel a text was made from. `digest` is of its code, and `place` is as in `Kernel`."""

    target: str
    kernel: str
    source: str
    place: str
    digest: str


@dataclass
class Source:
    """A text, read but not yet encoded. Each instruction comes with its line's number."""

    name: str
    origin: Origin
    instructions: list[tuple[int, str]] = field(default_factory=list)
    labels: dict[str, int] = field(default_factory=dict)
    # For each `.at`: the old address that it names, and the address at which it stands.
    anchors: dict[int, int] = field(default_factory=dict)

    def line_of(self, at: int) -> int:
        """Give the number of an instruction's line. The padding after the text counts as its last."""
        return self.instructions[min(at, len(self.instructions) - 1)][0]

    def origins(self) -> list[int | None]:
        """Give the old address that starts each line, as in `/*0040*/`."""
        return [origin_of(line) for _, line in self.instructions]

    def with_nops_after(self, indices: Collection[int]) -> "Source":
        """Put a NOP with no control fields after some instructions, and before the labels that follow them."""
        ends = sorted((at + 1) * WORD_BYTES for at in indices)
        instructions = []
        for at, (number, line) in enumerate(self.instructions):
            instructions += [(number, line), *[(number, "NOP")] * (at in indices)]

        def moved(places: dict[T, int]) -> dict[T, int]:
            return {
                key: address + bisect_right(ends, address) * WORD_BYTES for key, address in places.items()
            }

        return Source(self.name, self.origin, instructions, moved(self.labels), moved(self.anchors))


def header(origin: Origin) -> list[str]:
    """Write the lines that a text starts with."""
    lines = [
        "// Edit this, then run: kernelscope isa assemble FILE --spec SPEC -o NEW.cubin",
        f".format {_VERSION}",
    ]
    return lines + [f".{name} {json.dumps(value)}" for name, value in vars(origin).items() if value]


def read_source(name: str, lines: Iterable[str]) -> Source:
    """Read a text that starts with a `header`."""
    head: dict[str, str] = {}
    body = Source(name, Origin("", "", "", "", ""))
    for number, line in enumerate(lines, 1):
        try:
            if number > _MAX_LINES:
                raise Refused(f"a kernel's text has at most {_MAX_LINES:,} lines")
            if found := _HEAD.fullmatch(line.rstrip()):
                if found[1] in head:
                    raise Refused(f".{found[1]} is given twice. A text holds one kernel")
                head[found[1]] = json.loads(found[2]) if found[2][0] == '"' else found[2]
            elif head:
                _read_line(body, number, line)
        except (Refused, ValueError) as why:
            raise InputError(f"{name}:{number}: {why}") from None
    if missing := [f".{key}" for key in ("format", "target", "kernel", "digest") if key not in head]:
        raise InputError(
            f"{name} has no {missing[0]} line. Start from the text of: kernelscope isa disassemble"
        )
    if head["format"] != str(_VERSION):
        raise InputError(f"{name} has .format {head['format']}, and this kernelscope reads up to {_VERSION}")
    body.origin = Origin(*(head.get(key, "") for key in vars(body.origin)))
    return body


def _read_line(source: Source, number: int, line: str) -> None:
    address = len(source.instructions) * WORD_BYTES
    if label := _LABEL.match(line := line.strip()):
        if label[1] in source.labels:
            raise Refused(f"the label {label[1]} is defined twice")
        source.labels[label[1]], line = address, line[label.end() :]
    bare = without_comments(line)
    if anchor := re.fullmatch(r"\.at\s+(0x[0-9a-fA-F]+)", bare):
        if source.anchors.setdefault(int(anchor[1], 16), address) != address:
            raise Refused(f".at {anchor[1][:20]} is given twice")
    elif bare:
        source.instructions.append((number, line))


class Encoded(NamedTuple):
    """A text's words. `open` has the indices of the lines that give no stall count.

    `assumed` has each encoding whose ignored bits some line leaves to the spec, with the first such line's index.
    `labelled` has the indices of the lines that name a label.
    """

    words: list[int]
    open: list[int]
    assumed: dict[Layout, int]
    labelled: set[int]


def encode_source(codec: Codec, source: Source) -> Encoded:
    """Encode every instruction, or list the lines at fault."""
    encoded, faults = Encoded([], [], {}, set()), []
    for at, (number, line) in enumerate(source.instructions):
        try:
            _encode(codec, line, at, source.labels, encoded)
        except Refused as why:
            faults.append((number, str(why)))
    if faults:
        shown = [f"{source.name}:{number}: {why}" for number, why in faults[:_MAX_ERRORS]]
        more = [f"and {len(faults) - len(shown):,} more"] * (len(faults) > len(shown))
        raise InputError("\n       ".join(shown + more))
    if not encoded.words:
        raise InputError(f"{source.name} has no instruction")
    return encoded


def _encode(codec: Codec, line: str, at: int, labels: dict[str, int], encoded: Encoded) -> None:
    bare, address = without_comments(line), at * WORD_BYTES
    if bare.startswith(".bytes"):
        encoded.words.append(parse_word(bare.removeprefix(".bytes").rstrip("; ")))
        return
    statement = read_statement(line)
    if target := _TARGET.search(statement.text):
        name = target[1] or target[2]
        if name in labels:
            # A MOV takes the address itself, as a call's return address needs.
            value = f"{labels[name]:#x}" if _MOVE.match(statement.text) else f".{labels[name] - address:+#x}"
            statement = statement._replace(text=statement.text[: target.start()] + value)
            encoded.labelled.add(at)
        elif target[1] or name.startswith("."):
            raise Refused(f"there is no label {name}")
    layout, word = codec.encode_statement(statement, address)
    encoded.words.append(word)
    if not statement.has_stall:
        encoded.open.append(at)
    if statement.ignored is None:
        encoded.assumed.setdefault(layout, at)
