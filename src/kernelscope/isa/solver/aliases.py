"""Learns the aliases that nvdisasm prints for certain operand values, such as IMAD.MOV for a factor of zero."""

from itertools import product
from math import prod

from kernelscope.isa.bits import to_hex
from kernelscope.isa.layout import Layout, Slot
from kernelscope.isa.solver.oracle import Oracle, Probing
from kernelscope.isa.solver.samples import default_values
from kernelscope.isa.spec import Case
from kernelscope.isa.syntax import Line

_MAX_WORDS = 8192


def alias_in(line: Line | None, expected: Line | None) -> str | None:
    """Return what a line has before the expected modifiers, if that is all that differs."""
    if not line or not expected or line[:2] != expected[:2] or line.marks[1:] != expected.marks[1:]:
        return None
    alias = line.marks[0].removesuffix(expected.marks[0])
    return alias if alias + expected.marks[0] == line.marks[0] and alias.count(".") <= 1 else None


def _trigger_values(slot: Slot) -> list[int]:
    powers = [1 << bit for bit in slot.field.bits] if slot.field.kind == "I" else []
    return default_values(slot) + powers


def learn_aliases(oracle: Oracle, layout: Layout) -> Probing[tuple[Case, ...]]:
    """Try each combination of default or power-of-two operands and modifiers. `layout` has no aliases yet."""
    slots = [slot for slot in layout.slots if slot.mask and slot.field.kind in ("R", "UR", "I")]
    tables = [(mask, list(rows)) for mask, rows in layout.tables]
    choices = [[(0, 0), *((slot.mask, value) for value in _trigger_values(slot))] for slot in slots]
    if prod(map(len, choices)) * prod(len(rows) for _, rows in tables) > _MAX_WORDS:
        return ()
    modifiers = sum(mask for mask, _ in tables)
    settings = [sum(values) for values in product(*(rows for _, rows in tables))]
    cases = [(sum(m for m, _ in parts), sum(v for _, v in parts)) for parts in product(*choices)]
    cases.sort(key=lambda case: (case[0].bit_count(), case))
    base = layout.word & ~modifiers
    yield from oracle.fetch(base & ~mask | value | setting for mask, value in cases for setting in settings)
    # Build a decision list from general to specific, keeping a case only where the earlier ones mispredict it.
    kept: dict[int, dict[int, str]] = {}

    def predicted(word: int) -> str:
        ranked = sorted(kept, key=lambda mask: _rank(mask, modifiers))
        return next((kept[mask][word & mask] for mask in ranked if word & mask in kept[mask]), "")

    for mask, value in cases:
        words = [base & ~mask | value | setting for setting in settings]
        seen = {word: alias_in(oracle.line(word), layout.read(word)) for word in words}
        missed = {word: name for word, name in seen.items() if name is not None and name != predicted(word)}
        if len(missed) == len(words) and len(set(missed.values())) == 1:
            kept.setdefault(mask, {})[value] = missed[words[0]]
        else:
            for word, name in missed.items():
                kept.setdefault(mask | modifiers, {})[word & (mask | modifiers)] = name
    return tuple(
        Case(to_hex(mask), to_hex(value), name)
        for mask in sorted(kept, key=lambda mask: _rank(mask, modifiers))
        for value, name in kept[mask].items()
    )


def _rank(mask: int, modifiers: int) -> tuple[int, int, int]:
    operands = mask & ~modifiers
    return -operands.bit_count(), -operands, -mask
