"""Multi-bit mutations of solved words, since a single bit flip may not reach the next valid word."""

from collections.abc import Sequence
from itertools import islice
from random import Random

from kernelscope.isa.bits import BODY_BITS, bits_of, every_value, mask_of
from kernelscope.isa.layout import Layout
from kernelscope.isa.solver import samples
from kernelscope.isa.solver.oracle import Oracle, is_valid

_MAX_MUTANTS, _MAX_MUTANTS_THOROUGH = 512, 2048
_MAX_ENUMERATED_BITS = 12
_RANDOM_WORDS = 32  # an opcode's first probes, which are random (see opcode.py)


def is_sparse(oracle: Oracle, layouts: Sequence[Layout]) -> bool:
    """Tell whether an opcode's valid words lie far apart: some shape has several encodings, and few are valid."""
    texts = oracle.texts.values()
    is_split = len({layout.encoding.shape for layout in layouts}) < len(layouts)
    return is_split and sum(map(is_valid, islice(texts, _RANDOM_WORDS))) < _RANDOM_WORDS // 4


def mutants(oracle: Oracle, layouts: Sequence[Layout], random: Random, *, thorough: bool) -> list[int]:
    """Randomise the bits that an opcode's encodings fix or ignore, and those whose flip makes a word invalid."""
    invalid = operands = 0
    for layout in layouts:
        invalid |= mask_of(bit for bit in BODY_BITS if not oracle.line(layout.word ^ 1 << bit))
        operands |= sum({slot.mask for slot in layout.slots})
    if not invalid:
        return []
    words = []
    for number in range(min(4 << invalid.bit_count(), _MAX_MUTANTS_THOROUGH if thorough else _MAX_MUTANTS)):
        layout = random.choice(layouts)
        mutable = invalid | (layout.required | layout.ignored) & ~operands
        # Most valid combinations are also valid with all other modifiers clear.
        plain = layout.word & ~(layout.table_mask | mutable)
        words.append(
            (samples.sample(layout, 1, random)[0] if number % 2 else plain)
            ^ random.getrandbits(105) & mutable
        )
    return words + (_enumerate_modifiers(layouts, operands, random) if thorough else [])


def _enumerate_modifiers(layouts: Sequence[Layout], operands: int, random: Random) -> list[int]:
    """Try every combination of the mandatory modifiers, such as a conversion's types, and no optional one."""
    optional = modifiers = 0
    for layout in layouts:
        modifiers |= layout.required | layout.table_mask
        for mask, rows in layout.tables:
            optional |= mask * (0 in rows and not any(rows[0].values()))
    bits = list(bits_of(modifiers & ~optional & ~operands))
    random.shuffle(bits)
    return every_value(random.choice(layouts).word & ~optional, bits[:_MAX_ENUMERATED_BITS])
