"""Test words for one encoding: random ones, and boundary values."""

from random import Random

from msgspec.structs import replace

from kernelscope.isa.bits import to_hex
from kernelscope.isa.layout import Layout, Slot
from kernelscope.isa.spec import Encoding
from kernelscope.isa.syntax import REGISTERS

_MAX_EXHAUSTIVE_BITS = 4  # an integer or barrier field up to this wide is tried at every value


def default_values(slot: Slot) -> list[int]:
    """List, as bits in place, the values at which nvdisasm may omit an operand: RZ, PT, 0 or all ones."""
    field = slot.field
    if not field.bits:
        return []
    if field.kind in REGISTERS:
        return [slot.place((1 << len(field.bits)) - 1 ^ field.inverted)]
    return [0] if field.kind != "I" else [0, slot.mask]


def special_values(slot: Slot) -> list[int]:
    """List, as bits in place, the values that nvdisasm may print in a special way."""
    size = len(slot.field.bits)
    if slot.field.kind in ("I", "SB", "B") and 0 < size <= _MAX_EXHAUSTIVE_BITS:
        return [slot.place(stored) for stored in range(1 << size)]
    if slot.field.kind in REGISTERS and slot.field.lowest and size > 2:
        # The register is derived from another (such as Ra+2), so its highest values overflow the file.
        return [slot.place((1 << size) - back) for back in (1, 2, 3, 4)]
    return default_values(slot) + ([slot.place(1), slot.place(2)] if slot.field.kind == "I" and size else [])


def sample(layout: Layout, count: int, random: Random) -> list[int]:
    """Draw words with random operands and modifiers. Some may be excluded ones."""
    rows = [list(rows) for _, rows in layout.tables]
    slots = [(slot.mask, special_values(slot)) for slot in layout.slots if slot.mask]
    words = []
    for number in range(count):
        word = layout.word & ~layout.table_mask
        for values in rows:
            word |= values[int(random.random() * len(values))]
        noise, p_special = random.getrandbits(128), (0.0, 0.2, 0.6)[number % 3]
        for mask, values in slots:
            word = word & ~mask | (random.choice(values) if random.random() < p_special else noise & mask)
        words.append(word)
    return words


def with_shortest_example(layout: Layout) -> Encoding:
    """Give an encoding the example with the shortest modifiers."""
    word = layout.word
    for mask, rows in layout.tables:
        ranked = sorted((len("".join(row.values())), value) for value, row in rows.items())
        word = next((other for _, value in ranked if layout.matches(other := word & ~mask | value)), word)
    return replace(layout.encoding, word=to_hex(word))
