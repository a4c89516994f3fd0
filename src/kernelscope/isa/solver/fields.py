"""Classifies the bits of a word by how flipping each one changes nvdisasm's text."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from kernelscope.isa.bits import BODY_BITS, mask_of
from kernelscope.isa.floats import FORMATS
from kernelscope.isa.layout import Slot
from kernelscope.isa.spec import Field
from kernelscope.isa.syntax import ZERO, Line, Number, kinds_of

# The register numbers that RZ, URZ, PT and UPT may stand for.
_ZERO_REGISTERS = {"R": (255,), "UR": (63, 255), "P": (7,), "UP": (7,)}
# Negative, and far from zero, infinity and NaN in every format.
_GENERIC_FLOAT = 0xBD55_3C55

Flips = Mapping[int, Line | None]


@dataclass
class BitClasses:
    """The body bits of one word, classified by what a flip does. `flips` holds the line after each."""

    word: int
    line: Line
    flips: Flips
    fields: list[Field]
    # In this order, a flip changes nothing, changes only marks, or gives another shape or an invalid word.
    ignored: list[int]
    modifier: list[int]
    blocked: list[int]
    # A flip changes a number, but not as a bit of its field would.
    nonlinear: list[int]

    @property
    def field_bits(self) -> int:
        """How many bits the fields have in all."""
        return sum(len(field.bits) for field in self.fields)


def classify_bits(word: int, line: Line, flips: Flips) -> BitClasses:
    """Find each number's bit field, and classify the remaining bits."""
    ignored, modifier, blocked = [], [], []
    changed: list[dict[int, Number]] = [{} for _ in line.numbers]
    for bit in BODY_BITS:
        other = flips[bit]
        if other == line:
            ignored.append(bit)
        elif not other or other.shape != line.shape:
            blocked.append(bit)
        elif other.numbers == line.numbers:
            modifier.append(bit)
        elif other.marks != line.marks:
            blocked.append(bit)
        else:
            for at, number in enumerate(other.numbers):
                if number != line.numbers[at]:
                    changed[at][bit] = number
    fields = []
    for at, (kind, number) in enumerate(zip(kinds_of(line.shape), line.numbers, strict=True)):
        if isinstance(number, str):
            found = next(_floats(word, line, flips, at), None)
        else:
            found = _integer(word, kind, number, changed[at])
        fields.append(found or Field(kind, fixed=number))
    used = {bit for field in fields for bit in field.bits}
    ignored, modifier, blocked = ([b for b in some if b not in used] for some in (ignored, modifier, blocked))
    nonlinear = [bit for some in changed for bit in some if bit not in used]
    return BitClasses(word, line, flips, fields, ignored, modifier, blocked, nonlinear)


def _integer(word: int, kind: str, number: int, changed: dict[int, Number]) -> Field | None:
    """Fit a linear field: the longest run of bits whose flips change the number by doubling powers of two."""
    best: list[tuple[int, int]] = []
    start = number
    for zero in _ZERO_REGISTERS.get(kind, (ZERO,)):
        here = zero if number == ZERO else number
        weights: dict[int, tuple[int, int]] = {}
        for bit, other in changed.items():
            change = (zero if other == ZERO else int(other)) - here
            weights.setdefault(abs(change), (bit, -change if word >> bit & 1 else change))
        for size in weights:
            if size and not size & size - 1 and size // 2 not in weights:
                run = [weights[size]]
                while size << len(run) in weights:
                    run.append(weights[size << len(run)])
                if len(run) > len(best):
                    best, start = run, here
    if not best:
        return None
    inverted = sum((weight < 0) << at for at, (_, weight) in enumerate(best))
    lowest = start - sum(abs(weight) for bit, weight in best if (word >> bit & 1) != (weight < 0))
    scale = abs(best[0][1])
    highest = lowest + scale * ((1 << len(best)) - 1)
    zeros = [zero for zero in _ZERO_REGISTERS.get(kind, ()) if lowest <= zero <= highest]
    return Field(kind, tuple(bit for bit, _ in best), lowest, scale, inverted, max(zeros, default=None))


def _floats(word: int, line: Line, flips: Flips, at: int) -> Iterator[Field]:
    """Yield each float format and bit position that explains the number, and every flip within it."""
    for name, form in FORMATS.items():
        for start in range(16, 91 - form.width, 8):
            stored = word >> start & (1 << form.width) - 1
            if form.number(stored) != line.numbers[at]:
                continue
            others = (flips[start + bit] for bit in range(form.width))
            if all(
                other and other.shape == line.shape and other.numbers[at] == form.number(stored ^ 1 << bit)
                for bit, other in enumerate(others)
            ):
                yield Field("F", tuple(range(start, start + form.width)), float_format=name)


def is_special(kind: str, number: Number) -> bool:
    """Tell whether nvdisasm is apt to leave a number out, or to rename an instruction because of it."""
    return number == ZERO if kind in _ZERO_REGISTERS else number in (0, 1, "0.0")


def generic_word(probed: BitClasses, keep_special: bool) -> int:
    """Clear ignored and nonlinear bits, and give each field a value whose flips reveal its width and sign."""
    word = probed.word & ~mask_of([*probed.ignored, *probed.nonlinear])
    for field in probed.fields:
        slot, size = Slot(field), len(field.bits)
        if not size or (keep_special and is_special(field.kind, slot.read(word))):
            continue
        if field.float_format:
            stored = _GENERIC_FLOAT >> 32 - size
        elif field.kind in _ZERO_REGISTERS:
            stored = 1 ^ field.inverted
        elif size < 4:
            stored = (1 << size) - 1
        else:
            stored = 1 << size - 1 | (5 if size > 4 else 1)
        word = word & ~slot.mask | slot.place(stored)
    return word
