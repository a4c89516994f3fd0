"""A kernel as editable text: a header that says where it came from, then labels and a line an instruction."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from kernelscope.core.errors import InputError
from kernelscope.isa import Refused
from kernelscope.isa.bits import WORD_BYTES, to_hex
from kernelscope.isa.code import parse_word
from kernelscope.isa.codec import Codec
from kernelscope.isa.image import Image
from kernelscope.isa.statement import origin_of, read_statement, without_comments

_VERSION = 1
_MAX_ERRORS = 10
_MAX_LINES = 1 << 22
_TEXT_WIDTH = 60
_HEAD = re.compile(r'\s*\.(format|target|kernel|source|place|digest)\s+("(?:[^"\\]|\\.)*"|\w+)\s*(?://.*)?')
_LABEL = re.compile(r"([A-Za-z_.$][\w.$]*):\s*")
_DISTANCE = re.compile(r"\.([-+]0x[0-9a-f]+)$")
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
    # For each `.at`: its line's number, the address that it names, and the address at which it stands.
    anchors: list[tuple[int, int, int]] = field(default_factory=list)


def write_source(codec: Codec, image: Image, origin: Origin) -> tuple[str, int]:
    """Return the text, and how many words had to stay bytes."""
    size, relocated = len(image.words) * WORD_BYTES, image.relocated()
    rows, targets, raw = [], {}, 0
    anchors = image.jump_targets() | image.functions.keys()
    for address, word in zip(range(0, size, WORD_BYTES), image.words, strict=True):
        try:
            text, _, notes = codec.decode(word).partition(" ; ")
        except Refused as why:
            text, notes, raw = f".bytes {to_hex(word)}", f"// {why}", raw + 1
        if address in relocated:
            notes += "  // the loader puts an address into this instruction"
        elif (jump := _DISTANCE.search(text)) and (target := address + int(jump[1], 16)) in range(
            0, size, WORD_BYTES
        ):
            text, targets[address] = text[: jump.start()], target
            anchors |= {target} if "RET." in text else set()
        rows.append((address, text, notes))
    labels = {address: f".L{number}" for number, address in enumerate(sorted({*targets.values()}))}
    lines = [
        "// Edit this, then run: kernelscope isa assemble FILE --spec SPEC -o NEW.cubin",
        f".format {_VERSION}",
    ]
    lines += [f".{name} {json.dumps(value)}" for name, value in vars(origin).items() if value]
    lines.append("")
    for address, text, notes in rows:
        if address in anchors:
            what = (
                f"the function {json.dumps(image.functions[address][:200])}"
                if address in image.functions
                else "this"
            )
            lines.append(f".at {address:#x}  // {what} is reached by its address, so it cannot move")
        if address in labels:
            lines.append(f"{labels[address]}:")
        text += labels[targets[address]] if address in targets else ""
        lines.append(f"    /*{address:04x}*/  {text:{_TEXT_WIDTH}} ; {notes}")
    return "\n".join(lines) + "\n", raw


def read_source(name: str, lines: Iterable[str]) -> Source:
    """Read a text that `write_source` began."""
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
        source.anchors.append((number, int(anchor[1], 16), address))
    elif bare:
        source.instructions.append((number, line))


def encode_source(codec: Codec, source: Source) -> list[int]:
    """Encode every instruction, or list the lines at fault."""
    words, faults = [], list(_moved_anchors(source))
    for at, (number, line) in enumerate(source.instructions):
        try:
            words.append(_encode(codec, line, at * WORD_BYTES, source.labels))
        except Refused as why:
            faults.append((number, str(why)))
    if faults:
        shown = [f"{source.name}:{number}: {why}" for number, why in sorted(faults)[:_MAX_ERRORS]]
        more = [f"and {len(faults) - len(shown):,} more"] * (len(faults) > len(shown))
        raise InputError("\n       ".join(shown + more))
    return words


def _moved_anchors(source: Source) -> Iterator[tuple[int, str]]:
    for number, wanted, address in source.anchors:
        if wanted != address:
            yield (
                number,
                f"this code must stay at {wanted:#x}, but is now at {address:#x}. Add or remove lines above it",
            )


def _encode(codec: Codec, line: str, address: int, labels: dict[str, int]) -> int:
    bare = without_comments(line)
    if bare.startswith(".bytes"):
        return parse_word(bare.removeprefix(".bytes").rstrip("; "))
    statement = read_statement(line)
    if target := _TARGET.search(statement.text):
        name = target[1] or target[2]
        if name in labels:
            statement = statement._replace(
                text=f"{statement.text[: target.start()]}.{labels[name] - address:+#x}"
            )
        elif target[1] or name.startswith("."):
            raise Refused(f"there is no label {name}")
    word = codec.encode_statement(statement, address)
    if not statement.has_stall:
        raise Refused(
            "say how long the instruction stalls, as in `; stall=15 yield`. Too short a stall gives wrong results"
        )
    return word


def find_moves(source: Source) -> dict[int, int]:
    """Map old addresses to new ones, by the `/*0040*/` that starts a line. Of copies, one in place counts."""
    moves: dict[int, int] = {}
    for at, (_, line) in enumerate(source.instructions):
        old = origin_of(line)
        if old is not None and (old not in moves or old == at * WORD_BYTES):
            moves[old] = at * WORD_BYTES
    return moves
