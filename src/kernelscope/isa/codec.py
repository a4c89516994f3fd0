"""Words to text and back, from a spec alone.

A line is nvdisasm's text, a semicolon, and what that text leaves out: `LDG.E R0, [R2.64] ; stall=1 desc=UR4`.
"""

import logging
from difflib import get_close_matches

from kernelscope.isa import Refused, control, ignored_bits, syntax
from kernelscope.isa.bits import GUARD_MASK, GUARD_SHIFT, REUSE_MASK, bits_of, describe, opcode_of
from kernelscope.isa.layout import Layout
from kernelscope.isa.spec import Spec
from kernelscope.isa.statement import Statement, read_statement
from kernelscope.isa.syntax import Line

_MAX_CACHED = 1 << 18
# Bits 24-39, the registers Ra and Rb.
_SOURCES = (1 << 40) - (1 << 24)

# An encoding, and values for its tables' bits.
Spelling = tuple[Layout, int]


class Codec:
    """Encodes and decodes the instructions of one target. What the spec does not cover raises Refused."""

    def __init__(self, spec: Spec) -> None:
        self.arch = spec.arch
        self.latencies = spec.latencies
        # The opcodes that can hold a code address.
        self.branching = {e.opcode for e in spec.encodings if "L" in syntax.kinds_of(e.shape)}
        self._by_opcode: dict[int, list[Layout]] = {}
        self._by_shape: dict[str, list[Layout]] = {}
        for layout in sorted(map(Layout, spec.encodings), key=preference):
            self._by_opcode.setdefault(opcode_of(layout.word), []).append(layout)
            self._by_shape.setdefault(layout.encoding.shape, []).append(layout)
        self._spellings: dict[tuple[str, tuple[str, ...]], list[Spelling]] = {}
        self._decoded: dict[int, tuple[Layout, str, str, int]] = {}
        self._encoded: dict[tuple[str, int], tuple[Layout, int]] = {}
        self._vetted: set[Layout] = set()

    def decode(self, word: int) -> str:
        """Write a word as a line that `encode` turns back into it."""
        body = control.without_flags(word) & ~control.MASK
        layout, text, notes, shown = self._decoded.get(body) or self._decode(body)
        if not word & control.NO_YIELD and ".reuse" in text:
            raise Refused("the word has a reuse flag among its operands' bits, which does not go with yield")
        return f"{text} ; {control.checked(word & ~shown, shown, layout.encoding.schedule)}{notes}"

    def decode_compiled(self, word: int) -> str:
        """Like `decode`, for a word that a compiler wrote: the bits that nvdisasm ignores may have any value."""
        layout = self.layout_of(word, compiled=True)
        usual = word & ~layout.ignored | layout.word & layout.ignored
        if usual == word or layout.matches(word & ~REUSE_MASK):
            return self.decode(word)
        text = f"{self.decode(usual)} ignored={ignored_bits.spell(word & layout.ignored)}"
        if self.encode_back(text) != word:
            raise Refused(f"{layout.encoding.shape} has no text for this word")
        return text

    def layout_of(self, word: int, *, compiled: bool = False) -> Layout:
        """Find a word's encoding. Its control fields play no part, nor the ignored bits of a `compiled` word."""
        word &= ~REUSE_MASK
        layouts = self._by_opcode.get(opcode_of(word))
        if not layouts:
            raise Refused(f"the spec has no opcode {opcode_of(word):#06x}")
        for layout in layouts:
            if layout.matches(word):
                return layout
        for layout in layouts if compiled else ():
            if layout.matches(word, layout.ignored):
                return layout
        near = min(layouts, key=lambda layout: ((word ^ layout.word) & layout.fixed).bit_count())
        odd = bits_of((word ^ near.word) & near.fixed)
        why = f"bits {describe(odd)} differ" if odd else "the modifiers or operands are not among its own"
        raise Refused(f"no encoding has this word. The nearest is {near.encoding.shape}, but {why}")

    def _decode(self, body: int) -> tuple[Layout, str, str, int]:
        layout = self.layout_of(body)
        _require_proven(layout)
        shown = body & layout.table_mask & REUSE_MASK
        word = body & ~REUSE_MASK | shown
        marks = layout.shown_marks(word)
        if marks is None or layout.excluded.find(word) is not None:
            raise Refused(f"{layout.encoding.shape} does not take these reuse flags with these modifiers")
        key = layout.encoding.shape, marks
        guard = syntax.guard_text(layout.encoding.guard, word >> GUARD_SHIFT & 15)
        text = guard + syntax.template(*key) % tuple([slot.text(word) for slot in layout.slots])
        notes = f" desc={layout.descriptor.text(word)}" if layout.descriptor else ""
        if self._spell(*key)[:1] != [(layout, word & layout.table_mask)]:
            line = Line(key[0], tuple([slot.exact(word) for slot in layout.slots]), marks)
            hidden = GUARD_MASK | (layout.descriptor.mask if layout.descriptor else 0)
            if (plain := word & ~hidden) not in (words := self._words(line)):
                raise Refused(f"the spec is damaged: it cannot encode its own line {text[:200]}")
            if rank := list(words).index(plain):
                notes += f" alt={rank}"
        if len(self._decoded) > _MAX_CACHED:
            self._decoded.clear()
        self._decoded[body] = found = layout, text, notes, shown
        return found

    def encode(self, text: str, address: int | None = None) -> int:
        """Turn a line into a word. A target that is given as an address needs the line's own `address`."""
        layout, word = self.encode_statement(statement := read_statement(text), address)
        if statement.ignored is None and layout not in self._vetted:
            self._vetted.add(layout)
            if doubt := ignored_bits.doubt(self.arch, layout):
                logging.getLogger(__name__).warning("%s", doubt)
        return word

    def encode_back(self, text: str) -> int:
        """Like `encode`, for a line that was decoded, whose ignored bits are therefore no guess."""
        return self.encode_statement(read_statement(text))[1]

    def encode_statement(self, statement: Statement, address: int | None = None) -> tuple[Layout, int]:
        """Give the encoding and the word of a line that has been read."""
        address = statement.address if address is None else address
        kind, guard, text = syntax.split_guard(statement.text)
        layout, word = self._encoded.get((text, statement.alt)) or self._encode(text, address, statement.alt)
        encoding = layout.encoding
        if kind and kind != encoding.guard:
            takes = f"a guard such as @{encoding.guard}0" if encoding.guard else "no guard"
            raise Refused(f"{encoding.mnemonic} takes {takes}")
        word |= guard << GUARD_SHIFT | statement.control | _descriptor(layout, statement.descriptor)
        if statement.ignored is not None:
            word = ignored_bits.put(layout, word, statement.ignored)
        shown = word & REUSE_MASK & layout.table_mask if ".reuse" in text else 0
        if ".reuse" in text and not word & control.NO_YIELD:
            raise Refused(".reuse does not go with yield. Remove one of them")
        if word & control.NO_YIELD and statement.control & REUSE_MASK & layout.table_mask:
            raise Refused("without yield, these flags= mean reuse. Write .reuse on the operand")
        control.checked(word & ~shown, shown, encoding.schedule)
        return layout, word

    def _encode(self, text: str, address: int | None, alt: int) -> tuple[Layout, int]:
        line = syntax.parse(text)
        known = self._with_distance(line, address) or line
        if known.shape not in self._by_shape:
            raise Refused(self._no_shape(known.shape))
        words = self._words(known) or self._words(known, lenient=True)
        if not words:
            raise Refused(self._why_not(known))
        if alt >= len(words):
            raise Refused(f"alt={alt} is too high: this line has {len(words)} encodings, counted from 0")
        word, layout = list(words.items())[alt]
        _require_proven(layout)
        if known is line:
            if len(self._encoded) > _MAX_CACHED:
                self._encoded.clear()
            self._encoded[text, alt] = layout, word
        return layout, word

    def _with_distance(self, line: Line, address: int | None) -> Line | None:
        """Take the last integer for a code address, as nvdisasm writes those, unless it is one as in CALL.ABS."""
        shape = line.shape[:-1] + "L"
        if not line.shape.endswith((" I", ",I")) or shape not in self._by_shape:
            return None
        if line.shape in self._by_shape and self._spell(line.shape, line.marks):
            return None
        if address is None:
            raise Refused(
                "the target is an address, but the line's own is not known. Start the line with it, as in "
                "/*0040*/, or write the distance, as in .+0x20"
            )
        return Line(shape, (*line.numbers[:-1], int(line.numbers[-1]) - address), line.marks)

    def _spell(self, shape: str, marks: tuple[str, ...]) -> list[Spelling]:
        """List the ways to spell these marks, the usual one first."""
        found = self._spellings.get((shape, marks))
        if found is None:
            found = []
            for layout in self._by_shape[shape]:
                aliases = sorted(name for name in layout.alias_names if f"{marks[0]}.".startswith(f"{name}."))
                for alias in aliases:
                    found += [(layout, bits) for bits in layout.choices((marks[0][len(alias) :], *marks[1:]))]
            if len(self._spellings) > _MAX_CACHED:
                self._spellings.clear()
            self._spellings[shape, marks] = found
        return found

    def _words(self, line: Line, lenient: bool = False) -> dict[int, Layout]:
        """List the words that read as this line. If `lenient`, the line may lack its alias."""
        words: dict[int, Layout] = {}
        for layout, bits in self._spell(line.shape, line.marks):
            try:
                word = layout.write(line.numbers) | bits
            except Refused:
                continue
            marks = layout.marks(word) if lenient else layout.shown_marks(word)
            if marks == line.marks and layout.excluded.find(word) is None:
                words.setdefault(word & ~GUARD_MASK, layout)
        return words

    def _no_shape(self, shape: str) -> str:
        mnemonic = syntax.mnemonic_of(shape)
        shapes = [known for known in self._by_shape if syntax.mnemonic_of(known) == mnemonic]
        if not shapes:
            near = get_close_matches(mnemonic.upper(), {*map(syntax.mnemonic_of, self._by_shape)}, 1)
            return f"the spec has no instruction {mnemonic[:40]!r}" + "".join(f". Is it {n}?" for n in near)
        if shape.replace(",F", ",I") in shapes:
            return f"{mnemonic} takes an integer there. Write it in hex, as in 0x5"
        near = get_close_matches(shape[:200], shapes, 3, 0)
        return f"the spec has no form {shape[:200]}. The nearest are {'; '.join(near)}"

    def _why_not(self, line: Line) -> str:
        reasons = []
        for layout, bits in self._spell(line.shape, line.marks):
            try:
                word = layout.write(line.numbers) | bits | 7 << GUARD_SHIFT
            except Refused as why:
                reasons.append(str(why))
                continue
            try:
                text = self.decode(word | control.DEFAULT).partition(" ;")[0]
            except Refused:
                return f"{line.shape} does not take these operands with these modifiers"
            return f"these bits are written otherwise: {text}"
        if reasons:
            # An encoding that fixes an operand gives the least useful reason.
            return min(reasons, key=lambda reason: "can only be" in reason)
        layouts = self._by_shape[line.shape]
        for at, mark in enumerate(line.marks):
            known = {token for layout in layouts for token in layout.tokens(at)}
            for token in syntax.tokens(mark):
                if token not in known:
                    place = "among its modifiers" if not at else "at that operand"
                    near = get_close_matches(token[:40], known, 1)
                    hint = "".join(f". Is it {name}?" for name in near)
                    return f"{line.shape} has no {token[:40]} {place}{hint}"
        example = layouts[0].text(layouts[0].word)
        return (
            f"{line.shape} lacks a modifier, or does not take these in this mix or order. Compare: {example}"
        )


def preference(layout: Layout) -> tuple[object, ...]:
    """Order the encodings that can give one text, so that the compiler's own comes first."""
    places = [slot.field.bits[:1] or (128,) for slot in layout.slots]
    # A left-out operand is an immediate 0 rather than RZ, as in BAR.SYNC 0x0.
    hidden = (layout.word & layout.required & _SOURCES).bit_count()
    unusual = bool(layout.encoding.unproven), not layout.descriptor, hidden
    return *unusual, opcode_of(layout.word), places, layout.word & layout.fixed


def _require_proven(layout: Layout) -> None:
    if layout.encoding.unproven:
        raise Refused(f"{layout.encoding.shape} is unproven: {layout.encoding.unproven}")


def _descriptor(layout: Layout, register: int | None) -> int:
    if layout.descriptor and register is None:
        raise Refused(
            "this instruction reads a descriptor register that nvdisasm does not print. "
            "Name it after the semicolon, as in desc=UR4"
        )
    if not layout.descriptor and register is not None:
        raise Refused(f"{layout.encoding.shape} has no hidden descriptor. Remove desc=")
    return layout.descriptor.write(register) if layout.descriptor and register is not None else 0
