"""Applies one stored Encoding: from a word to its numbers and marks (see syntax.py), and back."""

from collections.abc import Iterable, Iterator
from functools import cached_property

from kernelscope.isa import Refused, control, syntax
from kernelscope.isa.bits import BODY_MASK, GUARD_MASK, from_hex, mask_of, runs, scatter
from kernelscope.isa.floats import FORMATS, spell
from kernelscope.isa.spec import Case, Encoding, Field
from kernelscope.isa.syntax import ZERO, Line, Number

_MAX_CACHED = 1 << 14


class Slot:
    """Reads and writes one operand's bit field."""

    def __init__(self, field: Field) -> None:
        self.field = field
        self.mask = mask_of(field.bits)
        self._format = FORMATS[field.float_format] if field.float_format else None
        self._pieces, at = [], 0
        for start, size in runs(field.bits):
            self._pieces.append((start, (1 << size) - 1, at))
            at += size
        self._texts: dict[int, str] = {}

    @property
    def highest(self) -> int:
        """The largest integer that fits."""
        return self.field.lowest + self.field.scale * ((1 << len(self.field.bits)) - 1)

    def stored(self, word: int) -> int:
        """Collect the field's bits."""
        value = 0
        for start, ones, at in self._pieces:
            value |= (word >> start & ones) << at
        return value

    def place(self, stored: int) -> int:
        """Undo `stored`."""
        word = 0
        for start, ones, at in self._pieces:
            word |= (stored >> at & ones) << start
        return word

    def read(self, word: int) -> Number:
        """Return the number, as nvdisasm's text would be parsed."""
        field = self.field
        if field.fixed is not None:
            return field.fixed
        if self._format:
            return self._format.number(self.stored(word))
        value = field.lowest + field.scale * (self.stored(word) ^ field.inverted)
        return ZERO if value == field.zero else value

    def exact(self, word: int) -> Number:
        """Like `read`, but a NaN keeps its bits."""
        number = self.read(word)
        return self.text(word) if isinstance(number, str) and number.endswith("NAN") else number

    def text(self, word: int) -> str:
        """Write the number."""
        text = self._texts.get(word & self.mask)
        if text is None:
            text = self._format.text(self.stored(word)) if self._format else self._spell(self.read(word))
            if len(self._texts) < _MAX_CACHED:
                self._texts[word & self.mask] = text
        return text

    def write(self, number: Number) -> int:
        """Return the bits for a number."""
        field = self.field
        if field.fixed is not None:
            if number != field.fixed:
                raise Refused(f"{self._name(number)} can only be {self._name(field.fixed)} here")
            return 0
        if isinstance(number, str):
            return self.place(FORMATS[field.float_format or ""].raw(number))
        value = field.zero if number == ZERO and field.zero is not None else number
        steps, rest = divmod(value - field.lowest, field.scale)
        if not 0 <= steps < 1 << len(field.bits) or number == field.zero:
            last = self.highest - field.scale * (self.highest == field.zero)
            raise Refused(f"{self._name(number)} is outside {self._name(field.lowest)} to {self._name(last)}")
        if rest:
            raise Refused(f"{self._name(number)} is off this field's steps of {field.scale}")
        return self.place(steps ^ field.inverted)

    def _spell(self, number: Number) -> str:
        if isinstance(number, str) and not number.startswith("0f") and not number.endswith("NAN"):
            return spell(float(number))
        return syntax.number_text(self.field.kind, number)

    def _name(self, number: Number) -> str:
        return f"{number:#x}" if self.field.kind == "+I" else self._spell(number)


class Cases:
    """Cases, looked up by mask. Those with one mask must stand together, since their order is kept."""

    def __init__(self, cases: Iterable[Case]) -> None:
        self._by_mask: dict[int, dict[int, str]] = {}
        for case in cases:
            self._by_mask.setdefault(from_hex(case.mask), {})[from_hex(case.value)] = case.alias

    def find(self, word: int) -> str | None:
        """Return the alias of the first case that fits."""
        for mask, values in self._by_mask.items():
            if word & mask in values:
                return values[word & mask]
        return None


class Layout:
    """An Encoding with its masks and lookup tables. `variable` covers its fields and tables, `fixed` the rest."""

    def __init__(self, encoding: Encoding) -> None:
        self.encoding = encoding
        self.word = from_hex(encoding.word)
        self.slots = [Slot(field) for field in encoding.fields]
        self.descriptor = Slot(encoding.descriptor) if encoding.descriptor else None
        self.table_mask = mask_of(bit for table in encoding.tables for bit in table.bits)
        self.ignored = mask_of(encoding.ignored)
        self.variable = self.table_mask
        for slot in filter(None, [*self.slots, self.descriptor]):
            self.variable |= slot.mask
        self.fixed = ~(self.variable | control.MASK | (GUARD_MASK if encoding.guard else 0))
        self.excluded = Cases(encoding.excluded)
        self.aliases = Cases(encoding.aliases)
        self._marks: dict[int, tuple[str, ...] | None] = {}
        self._choices: dict[tuple[str, ...], list[int]] = {}

    @cached_property
    def tables(self) -> list[tuple[int, dict[int, dict[int, str]]]]:
        """Each table's mask, and by the bits under it, the piece for each mark."""
        return [
            (
                mask_of(table.bits),
                {
                    scatter(value, table.bits): dict(zip(table.marks, row, strict=True))
                    for value, row in table.rows.items()
                },
            )
            for table in self.encoding.tables
        ]

    def marks(self, word: int) -> tuple[str, ...] | None:
        """Look up a word's marks, without an alias."""
        key = word & self.table_mask
        if key not in self._marks:
            try:
                rows = [rows[key & mask] for mask, rows in self.tables]
            except KeyError:
                return None
            self._marks[key] = tuple(
                [
                    "".join([piece if isinstance(piece, str) else rows[piece][at] for piece in pieces])
                    for at, pieces in enumerate(self.encoding.marks)
                ]
            )
        return self._marks[key]

    def matches(self, word: int, dont_care: int = 0) -> bool:
        """Tell whether a word is of this encoding, apart from the `dont_care` bits."""
        return (
            not (word ^ self.word) & self.fixed & ~dont_care
            and self.marks(word) is not None
            and self.excluded.find(word) is None
        )

    def shown_marks(self, word: int) -> tuple[str, ...] | None:
        """Look up a word's marks, with its alias."""
        marks = self.marks(word)
        if marks and self.encoding.aliases and (alias := self.aliases.find(word)):
            return (alias + marks[0], *marks[1:])
        return marks

    def read(self, word: int) -> Line | None:
        """Predict nvdisasm's text, for a word that has the fixed bits."""
        marks = self.shown_marks(word)
        return Line(self.encoding.shape, tuple([s.read(word) for s in self.slots]), marks) if marks else None

    def text(self, word: int) -> str:
        """Write a word of this encoding, without its guard."""
        if not (marks := self.shown_marks(word)):
            raise Refused(f"the spec is damaged: the tables of {self.form[:200]} lack its own word")
        template = syntax.template(self.encoding.shape, marks)
        return template % tuple([slot.text(word) for slot in self.slots])

    @cached_property
    def form(self) -> str:
        """The opcode and the shape."""
        return self.encoding.form

    @cached_property
    def alias_names(self) -> set[str]:
        """The aliases, and the empty text for none."""
        return {"", *(case.alias for case in self.encoding.aliases)}

    def tokens(self, at: int) -> set[str]:
        """Collect the signs and words that one mark can hold."""
        texts = set() if at else set(self.alias_names)
        for piece in self.encoding.marks[at]:
            texts |= (
                {piece} if isinstance(piece, str) else {row[at] for row in self.tables[piece][1].values()}
            )
        return {token for text in texts for token in syntax.tokens(text)}

    def choices(self, marks: tuple[str, ...]) -> list[int]:
        """List the values of the tables' bits that spell these marks."""
        if marks not in self._choices:
            if len(self._choices) > _MAX_CACHED:
                self._choices.clear()
            self._choices[marks] = sorted(self._spellings(marks, 0, 0, marks[0], {}))
        return self._choices[marks]

    def _spellings(
        self, marks: tuple[str, ...], at: int, step: int, rest: str, chosen: dict[int, int]
    ) -> Iterator[int]:
        pieces = self.encoding.marks[at]
        while step == len(pieces):
            if rest:
                return
            if at + 1 == len(marks):
                yield sum(chosen.values())
                return
            at, step, rest, pieces = at + 1, 0, marks[at + 1], self.encoding.marks[at + 1]
        piece = pieces[step]
        if isinstance(piece, str):
            options = [(piece, chosen)]
        elif piece in chosen:
            options = [(self.tables[piece][1][chosen[piece]][at], chosen)]
        else:
            rows = self.tables[piece][1].items()
            options = [(row[at], {**chosen, piece: bits}) for bits, row in rows if rest.startswith(row[at])]
        for text, taken in options:
            if rest.startswith(text):
                yield from self._spellings(marks, at, step + 1, rest[len(text) :], taken)

    def write(self, numbers: tuple[Number, ...]) -> int:
        """Return the fixed bits with these numbers put in."""
        word, written = self.word & self.fixed, 0
        for slot, number in zip(self.slots, numbers, strict=True):
            bits = slot.write(number)
            if (word ^ bits) & written & slot.mask:
                raise Refused(f"two operands share their bits, so one must be {slot.text(word)}")
            word, written = word | bits, written | slot.mask
        return word

    @cached_property
    def required(self) -> int:
        """The fixed body bits that nvdisasm does not ignore."""
        return self.fixed & BODY_MASK & ~self.ignored
