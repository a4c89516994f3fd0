"""The reference of a spec: an index to search, and a page for each mnemonic."""

import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from kernelscope.core.outputs import Folder
from kernelscope.isa import Refused, control, syntax
from kernelscope.isa.bitmap import Span, spans
from kernelscope.isa.bits import REUSE_SHIFT, bits_of, describe, from_hex, gather, to_hex
from kernelscope.isa.codec import preference
from kernelscope.isa.layout import Layout, Slot
from kernelscope.isa.spec import Case, Role, Spec
from kernelscope.report.isa_edits import latency_rows
from kernelscope.report.page import PAGE_MARK, render_page

_PAGES, _MARKER = "mnemonics", ".kernelscope"
_OUR_PAGE = re.compile(r"[A-Z0-9_]+\.html")
_ROW_BITS = 32
_COLOURS = 6
_READABLE: dict[str, int | str] = {"I": 4, "+I": 16, "L": 64, "F": "0.5"}
_ACCESS = {"R": "reads", "W": "writes", "RW": "reads and writes"}
_KINDS = {
    "R": "register",
    "UR": "uniform register",
    "P": "predicate",
    "UP": "uniform predicate",
    "B": "convergence barrier",
    "SB": "scoreboard",
    "I": "integer",
    "+I": "offset",
    "F": "float",
    "L": "distance from this instruction",
}


@dataclass(frozen=True)
class Cell:
    """A part of one row of the bit map."""

    style: str
    label: str
    tip: str
    bits: range


def check_reference(folder: Path) -> None:
    """Refuse, before any work is done, a folder whose pages are not ours to replace."""
    Folder(folder).check("index.html", PAGE_MARK)
    pages = Folder(folder).inner(_PAGES)
    pages.check_kind(_MARKER, "reference")
    for file in _pages_in(pages):
        pages.check(file, PAGE_MARK)


def _pages_in(folder: Folder) -> set[str]:
    return {path.name for path in folder.path.glob("*") if _OUR_PAGE.fullmatch(path.name)}


def write_reference(folder: Path, spec: Spec) -> None:
    """Write index.html, and the folder of pages beside it."""
    layouts = sorted(
        map(Layout, spec.encodings), key=lambda layout: (layout.encoding.mnemonic, preference(layout))
    )
    entries, measured = [], spec.latencies.rows if spec.latencies else ()
    with Folder(folder).inner(_PAGES, trusted=True).at_once() as draft:
        stale = _pages_in(draft)
        draft.update(_MARKER, "")
        for mnemonic, some in groupby(layouts, lambda layout: layout.encoding.mnemonic):
            forms = sorted(map(Form, some), key=lambda form: form.encoding.opcode)
            file = re.sub(r"\W", "_", mnemonic) + ".html"
            draft.write(
                file,
                render_page(
                    "isa_mnemonic.html",
                    spec=spec,
                    mnemonic=mnemonic,
                    forms=forms,
                    latencies=latency_rows(measured, mnemonic),
                ),
            )
            stale.discard(file)
            words = {word for form in forms for word in form.search_words()}
            entries.append((mnemonic, f"{_PAGES}/{file}", forms, " ".join(sorted(words)).lower()))
        for file in stale:
            draft.remove(file, PAGE_MARK)
    Folder(folder).write(
        "index.html",
        render_page("isa_index.html", spec=spec, entries=entries, latencies=latency_rows(measured)),
    )


class Form:
    """One encoding, as its page shows it."""

    def __init__(self, layout: Layout) -> None:
        self.layout, self.encoding = layout, layout.encoding
        self.opcode = f"{self.encoding.opcode:#06x}"
        word = _readable(layout)
        self.example, self.example_hex = layout.text(word), to_hex(word)
        self._operand_of = {
            at: number
            for number, o in enumerate(syntax.operands_of(self.encoding.shape), 1)
            for at in o.marks
        }

    def search_words(self) -> set[str]:
        """List what the index finds this encoding by."""
        tokens = {token for at in range(len(self.encoding.marks)) for token in self.layout.tokens(at)}
        return {self.encoding.mnemonic, self.opcode, f"{self.encoding.opcode:#x}", *tokens}

    def syntax(self) -> list[tuple[str, str]]:
        """Write the line with a name for each field and table. Each piece comes with its style."""
        encoding = self.encoding
        marks = tuple(
            "".join(self._piece(piece, at) for piece in mark) for at, mark in enumerate(encoding.marks)
        )
        fields = tuple(f"\0f{at}\0" for at in range(len(encoding.fields)))
        pieces = []
        for at, piece in enumerate((syntax.template(encoding.shape, marks) % fields).split("\0")):
            if not at % 2:
                pieces.append(("", piece))
            elif piece[0] == "t":
                pieces.append(("table", f"{{{self._table_name(int(piece[1:]))}}}"))
            else:
                number = int(piece[1:])
                pieces.append(
                    (
                        f"f{number % _COLOURS}",
                        "+" * (encoding.fields[number].kind == "+I") + self._field_name(number),
                    )
                )
        return pieces

    def _piece(self, piece: str | int, at: int) -> str:
        if isinstance(piece, str):
            return piece
        return f"\0t{piece}\0" if self.encoding.tables[piece].bits[0] < REUSE_SHIFT else ""

    def _field_name(self, number: int) -> str:
        return self.encoding.fields[number].kind.lstrip("+") + "abcdefghijklmnopqrstuvwxyz"[number % 26]

    def _table_name(self, number: int) -> str:
        """Name a flag by its text, and a longer table by its number."""
        texts = {"".join(row) for row in self.encoding.tables[number].rows.values()}
        return max(texts) if len(texts) == 2 and "" in texts else f"m{number + 1}"

    def rows(self) -> list[list[Cell]]:
        """Lay the word out from bit 127 down."""
        pieces = spans(self.encoding)[::-1]
        return [
            [
                self._cell(span, bits)
                for span in pieces
                if (bits := range(max(span.start, low), min(span.start + span.length, low + _ROW_BITS)))
            ]
            for low in range(128 - _ROW_BITS, -1, -_ROW_BITS)
        ]

    def _cell(self, span: Span, bits: range) -> Cell:
        style, label = span.purpose, span.purpose
        if span.purpose == "field":
            style, label = f"f{span.number % _COLOURS}", self._field_name(span.number)
        elif span.purpose == "table":
            label = self._table_name(span.number)
        elif span.purpose == "control":
            label = control.FIELDS[span.number][0]
        elif span.purpose in ("opcode", "fixed", "ignored"):
            label = f"{gather(self.layout.word, bits):0{len(bits)}b}"
        tip = f"bits {describe(bits)}: {span.purpose} {label if label != span.purpose else ''}"
        return Cell(style, label, tip, bits)

    def operands(self) -> list[tuple[str, ...]]:
        """List each field's style, name, kind, bits, values and role."""
        roles = {role.field: role for role in self.encoding.roles or ()}
        slots = [
            (at, f"f{at % _COLOURS}", self._field_name(at), slot) for at, slot in enumerate(self.layout.slots)
        ]
        slots += [(-1, "descriptor", "desc=", self.layout.descriptor)] if self.layout.descriptor else []
        return [
            (style, name, _KINDS[s.field.kind], describe(s.field.bits), _values(s), _role(roles.get(at)))
            for at, style, name, s in slots
        ]

    def tables(self) -> list[tuple[str, str, str, list[tuple[int, str]]]]:
        """List each table's name, bits, place in the line, and rows."""
        return [
            (
                self._table_name(number),
                describe(table.bits),
                ", ".join(
                    sorted({f"operand {self._operand_of[at]}" if at else "modifier" for at in table.marks})
                ),
                [(value, " ".join(filter(None, row))) for value, row in table.rows.items()],
            )
            for number, table in enumerate(self.encoding.tables)
        ]

    def cases(self, cases: tuple[Case, ...]) -> list[tuple[str, str]]:
        """Put each case's condition into words, beside its alias."""
        return [(self._condition(from_hex(case.mask), from_hex(case.value)), case.alias) for case in cases]

    def _condition(self, mask: int, value: int) -> str:
        parts = [
            f"{self._field_name(at)} = {slot.text(value) or '0'}"
            for at, slot in enumerate(self.layout.slots)
            if slot.mask & mask
        ]
        for its_mask, _ in self.layout.tables:
            if its_mask & mask:
                parts.append(f"bits {describe(bits_of(its_mask))} = {gather(value, bits_of(its_mask))}")
        return " and ".join(parts)


def _readable(layout: Layout) -> int:
    """Give the example distinct registers and small numbers. The solver's own are made to show signs."""
    word = layout.word
    for at, slot in enumerate(layout.slots):
        usual = {"R": 4 * at + 4, "UR": 4 * at + 4, **_READABLE}
        with suppress(Refused):
            other = word & ~slot.mask | slot.write(usual.get(slot.field.kind, at))
            word = other if layout.matches(other) and layout.aliases.find(other) is None else word
    return word


def _values(slot: Slot) -> str:
    field = slot.field
    if not field.bits:
        return f"always {slot.text(0) or '0'}"
    if field.float_format:
        return {"f64": "the upper half of an f64"}.get(field.float_format, field.float_format)
    ends = (syntax.ZERO if end == field.zero else end for end in (field.lowest, slot.highest))
    low, high = (syntax.number_text("I" if field.kind == "+I" else field.kind, end) for end in ends)
    return f"{low} to {high}" + f", in steps of {field.scale}" * (field.scale > 1)


def _role(role: Role | None) -> str:
    if not role:
        return ""
    by_count: dict[int, list[str]] = {}
    for name, count in role.counts.items():
        by_count.setdefault(count, []).append(name)
    others = [
        f"{count} with {' or '.join(names)}".replace("with without", "without")
        for count, names in sorted(by_count.items())
    ]
    return "; ".join([f"{_ACCESS[role.access]} {role.count}", *others])
