"""Finds what an encoding allows outside its operands: the guard, the control fields and a hidden descriptor."""

from collections.abc import Sequence

from msgspec.structs import replace

from kernelscope.isa import control
from kernelscope.isa.bits import GUARD_MASK, REUSE_MASK, REUSE_SHIFT, bits_of, from_hex, to_hex
from kernelscope.isa.layout import Layout
from kernelscope.isa.solver.oracle import Oracle, Probing, interleave, is_valid
from kernelscope.isa.spec import Case, Encoding, Field, Schedule, Table
from kernelscope.isa.syntax import operands_of, split_guard

_REUSE_BITS = range(REUSE_SHIFT, REUSE_SHIFT + 4)
_REUSE = ".reuse"


def _field_probes(word: int) -> list[int]:
    barriers = [word & ~(7 << shift) for shift in (control.WRITE_SHIFT, control.READ_SHIFT)]
    return [*barriers, word | 63 << control.WAIT_SHIFT, *(word | 1 << bit for bit in _REUSE_BITS)]


def _stall_probes(word: int) -> list[int]:
    return [word & ~(31 << control.STALL_SHIFT) | index << control.STALL_SHIFT for index in range(32)]


def _reuse_probes(word: int) -> list[int]:
    bare = word & ~(REUSE_MASK | control.NO_YIELD)
    return [bare | (index & 15) << REUSE_SHIFT | control.NO_YIELD * (index >> 4) for index in range(32)]


def add_scheduling(oracle: Oracle, encodings: Sequence[Encoding]) -> Probing[list[Encoding]]:
    """Probe each encoding's control fields. Of encodings that accept the same probes, one is tried in full."""
    words = [from_hex(encoding.word) for encoding in encodings]
    yield from oracle.fetch(p for word in words for p in (word, word & ~GUARD_MASK, *_field_probes(word)))
    signatures = [tuple(is_valid(oracle.texts[probe]) for probe in _field_probes(word)) for word in words]
    examples = dict(zip(signatures, words, strict=True))
    yield from oracle.fetch(p for w in examples.values() for p in (*_stall_probes(w), *_reuse_probes(w)))

    def accepted(probes: list[int]) -> int:
        return sum(is_valid(oracle.texts[probe]) << at for at, probe in enumerate(probes))

    done = []
    for encoding, word, signature in zip(encodings, words, signatures, strict=True):
        stalls, reuses = _stall_probes(examples[signature]), _reuse_probes(examples[signature])
        schedule = Schedule(accepted(stalls), accepted(reuses), *signature[:3])
        guard = split_guard(oracle.texts[word & ~GUARD_MASK])[0]
        done.append(replace(_with_reuse(oracle, encoding), guard=guard, schedule=schedule))
    return (yield from interleave([_limit_reuse(oracle, Layout(encoding)) for encoding in done]))


def _limit_reuse(oracle: Oracle, layout: Layout) -> Probing[Encoding]:
    """Exclude the modifiers that forbid or hide a `.reuse`."""
    flags = layout.table_mask & REUSE_MASK
    rows = [(mask, value) for mask, values in layout.tables if flags and not mask & flags for value in values]
    words = {row: word for row in rows if layout.matches(word := layout.word & ~row[0] | row[1])}
    yield from oracle.fetch(word | flags for word in words.values())
    wrong = [row for row, word in words.items() if oracle.line(word | flags) != layout.read(word | flags)]
    tries = {
        (mask | 1 << b, value | 1 << b): words[mask, value] | 1 << b
        for mask, value in wrong
        for b in bits_of(flags)
    }
    yield from oracle.fetch(tries.values())
    cases = sorted(case for case, word in tries.items() if oracle.line(word) != layout.read(word))
    excluded = (*layout.encoding.excluded, *(Case(to_hex(mask), to_hex(value)) for mask, value in cases))
    return replace(layout.encoding, excluded=excluded)


def _with_reuse(oracle: Oracle, encoding: Encoding) -> Encoding:
    """Add a table for each bit that puts `.reuse` after a register."""
    word, tables, marks = from_hex(encoding.word), list(encoding.tables), list(encoding.marks)
    base = oracle.line(word)
    for bit in _REUSE_BITS:
        line = oracle.line(word | 1 << bit)
        if not line or not base or line[:2] != base[:2]:
            continue
        if changed := tuple(at for at, mark in enumerate(line.marks) if mark == _REUSE + base.marks[at]):
            for at in changed:
                marks[at] = (len(tables), *marks[at])
            tables.append(Table((bit,), changed, {0: ("",) * len(changed), 1: (_REUSE,) * len(changed)}))
    return replace(encoding, tables=tuple(tables), marks=tuple(marks))


def add_descriptors(layouts: Sequence[Layout]) -> list[Encoding]:
    """Find the registers that nvdisasm prints as `desc[URn]` only while a further bit is set."""
    shown = [(layout, field) for layout in layouts if (field := _printed_descriptor(layout.encoding))]
    encodings = []
    for layout in layouts:
        encoding = layout.encoding
        for printing, field in shown:
            switch = (layout.word ^ printing.word) & printing.required & layout.required
            if switch.bit_count() == 1 and set(field.bits) <= set(encoding.ignored):
                ignored = tuple(bit for bit in encoding.ignored if bit not in field.bits)
                encoding = replace(encoding, descriptor=field, ignored=ignored)
        encodings.append(encoding)
    return encodings


def _printed_descriptor(encoding: Encoding) -> Field | None:
    operands = (operand for operand in operands_of(encoding.shape) if operand.shape.startswith("desc[UR]"))
    return next((field for o in operands if (field := encoding.fields[o.numbers[0]]).bits), None)
