"""Words that differ from solved ones in several bits, since a single flip may not reach the next valid word."""

from collections.abc import Sequence
from itertools import islice
from random import Random

from kernelscope.isa.bits import BODY_BITS, bits_of, every_value, mask_of
from kernelscope.isa.layout import Layout
from kernelscope.isa.solver import samples
from kernelscope.isa.solver.oracle import Oracle, is_valid

_FEW, _MANY = 512, 2048
_MOST_DECIDING_BITS = 12
# The first words of an opcode are random ones.
_LOOKED_AT = 32


def is_sparse(oracle: Oracle, layouts: Sequence[Layout]) -> bool:
    """Tell whether an opcode's valid words lie far apart: some shape has several encodings, and few words fit."""
    texts = oracle.texts.values()
    is_split = len({layout.encoding.shape for layout in layouts}) < len(layouts)
    return is_split and sum(map(is_valid, islice(texts, _LOOKED_AT))) < _LOOKED_AT // 4


def mutants(oracle: Oracle, layouts: Sequence[Layout], random: Random, *, thorough: bool) -> list[int]:
    """Vary the bits that the encodings of one opcode hold still."""
    refusing = operands = 0
    for layout in layouts:
        refusing |= mask_of(bit for bit in BODY_BITS if not oracle.line(layout.word ^ 1 << bit))
        operands |= sum({slot.mask for slot in layout.slots})
    if not refusing:
        return []
    words = []
    for number in range(min(4 << refusing.bit_count(), _MANY if thorough else _FEW)):
        layout = random.choice(layouts)
        loose = refusing | (layout.pinned | layout.ignored) & ~operands
        # Most mixes that are valid at all are so with their other modifiers clear.
        plain = layout.word & ~(layout.table_mask | loose)
        words.append(
            (samples.sample(layout, 1, random)[0] if number % 2 else plain) ^ random.getrandbits(105) & loose
        )
    return words + (_every_mix(layouts, operands, random) if thorough else [])


def _every_mix(layouts: Sequence[Layout], operands: int, random: Random) -> list[int]:
    """Cross the modifiers that must be named, such as a conversion's types, with the optional ones clear."""
    optional = deciding = 0
    for layout in layouts:
        deciding |= layout.pinned | layout.table_mask
        for mask, rows in layout.tables:
            optional |= mask * (0 in rows and not any(rows[0].values()))
    bits = list(bits_of(deciding & ~optional & ~operands))
    random.shuffle(bits)
    return every_value(random.choice(layouts).word & ~optional, bits[:_MOST_DECIDING_BITS])
