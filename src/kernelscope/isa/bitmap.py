"""What each of an encoding's 128 bits is for."""

from itertools import groupby
from typing import NamedTuple

from kernelscope.isa import control
from kernelscope.isa.bits import GUARD_SHIFT, OPCODE_BITS, REUSE_SHIFT
from kernelscope.isa.spec import Encoding


class Span(NamedTuple):
    """Contiguous bits with one purpose. `number` is that of the field, table or control field."""

    purpose: str
    number: int
    start: int
    length: int


def spans(encoding: Encoding) -> list[Span]:
    """Cut the word into opcode, guard, field, table, descriptor, control, ignored and fixed bits."""
    purposes = dict.fromkeys(range(128), ("fixed", 0))
    purposes.update(dict.fromkeys(encoding.ignored, ("ignored", 0)))
    purposes.update(dict.fromkeys(OPCODE_BITS, ("opcode", 0)))
    if encoding.guard:
        purposes.update(dict.fromkeys(range(GUARD_SHIFT, GUARD_SHIFT + 4), ("guard", 0)))
    if encoding.descriptor:
        purposes.update(dict.fromkeys(encoding.descriptor.bits, ("descriptor", 0)))
    for number, field in reversed(list(enumerate(encoding.fields))):
        purposes.update(dict.fromkeys(field.bits, ("field", number)))
    for number, table in enumerate(encoding.tables):
        purposes.update((bit, ("table", number)) for bit in table.bits if bit < REUSE_SHIFT)
    for number, (_, start, length) in enumerate(control.FIELDS):
        purposes.update(dict.fromkeys(range(start, start + length), ("control", number)))
    pieces = ((purpose, list(bits)) for purpose, bits in groupby(range(128), purposes.__getitem__))
    return [Span(*purpose, bits[0], len(bits)) for purpose, bits in pieces]
