"""Finds which registers each operand reads and writes, and how many."""

import logging
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

from msgspec.structs import replace

from kernelscope.isa import Refused, syntax
from kernelscope.isa.bits import GUARD_SHIFT, REUSE_MASK
from kernelscope.isa.layout import Layout, Slot
from kernelscope.isa.registers import row_name
from kernelscope.isa.solver.life_ranges import Use, list_uses
from kernelscope.isa.solver.oracle import base_word
from kernelscope.isa.solver.prober import Prober
from kernelscope.isa.spec import Encoding, Role

# The probes' register numbers, far enough apart to show each operand's width. A 128-register one is first or last.
_NUMBERS = {"R": (8, 32, 56, 80, 104, 112), "UR": (4, 16, 28, 40, 52, 60), "P": range(7), "UP": range(7)}
_LAST_REGISTER = 120
# nvdisasm follows control flow, so these are predicated to keep the code after them reachable.
_CONTROL_FLOW = {"BRA", "BRX", "BRXU", "CALL", "EXIT", "JMX", "JMXU", "KILL", "RET", "RTT", "BPT", "BSYNC"}
_EXIT_PT = 7 << 87  # PT in the predicate operand of EXIT
_BATCH_WORDS = 1500
_MAX_BISECTIONS = 4

Map = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]


class _Probe(NamedTuple):
    """A word of the encoding at `owner`, with the register number in each field. `name` is its changed modifier."""

    owner: int
    word: int
    numbers: dict[int, int]
    name: str


def add_roles(prober: Prober, encodings: Sequence[Encoding], exit_opcode: int, run: Map) -> list[Encoding]:
    """Ask about each encoding with each of its modifiers. `run` is a `map` that uses all cores."""
    layouts = [Layout(encoding) for encoding in encodings]
    probes = [probe for at, layout in enumerate(layouts) for probe in _probes(at, layout)]
    # nvdisasm refuses an indirect branch after some other instructions, and with it the whole batch.
    jumps = [probe for probe in probes if encodings[probe.owner].mnemonic in _CONTROL_FLOW]
    rest = [probe for probe in probes if encodings[probe.owner].mnemonic not in _CONTROL_FLOW]
    batches = [rest[at : at + _BATCH_WORDS] for at in range(0, len(rest), _BATCH_WORDS)] + [jumps] * bool(
        jumps
    )
    probes = rest + jumps
    end = base_word(exit_opcode) | _EXIT_PT
    answers = run(lambda batch: _ask(prober, [probe.word for probe in batch], end, _MAX_BISECTIONS), batches)
    found: dict[int, list[Role]] = {at: [] for at, layout in enumerate(layouts) if not _registers(layout)}
    for probe, use in zip(probes, (use for some in answers for use in some), strict=True):
        if use:
            roles = list(_roles(layouts[probe.owner], probe, use))
            found[probe.owner] = (
                _merged(found[probe.owner], roles, probe.name) if probe.owner in found else roles
            )
    if probes and not any(use for some in answers for use in some):
        logging.getLogger(__name__).warning(
            "this nvdisasm gave no life ranges, so the operands' roles are unknown"
        )
    return [_with_roles(e, found[at]) if at in found else e for at, e in enumerate(encodings)]


def _with_roles(encoding: Encoding, roles: list[Role]) -> Encoding:
    """A hidden descriptor that is never read was only an optional operand, as UTMALDG has."""
    if encoding.descriptor and all(role.field >= 0 for role in roles):
        ignored = tuple(sorted((*encoding.ignored, *encoding.descriptor.bits)))
        encoding = replace(encoding, descriptor=None, ignored=ignored)
    return replace(encoding, roles=tuple(roles))


def _ask(prober: Prober, words: list[int], end: int, splits: int) -> list[Use | None]:
    uses = list_uses(prober, words, end)
    if uses is not None or not splits:
        return uses or [None] * len(words)
    half = len(words) // 2
    return _ask(prober, words[:half], end, splits - 1) + _ask(prober, words[half:], end, splits - 1)


def _registers(layout: Layout) -> dict[int, Slot]:
    slots = {at: slot for at, slot in enumerate(layout.slots) if slot.field.kind in _NUMBERS and slot.mask}
    return {**slots, -1: layout.descriptor} if layout.descriptor else slots


def _probes(owner: int, layout: Layout) -> Iterator[_Probe]:
    slots = _registers(layout)
    branches = layout.encoding.mnemonic in _CONTROL_FLOW
    # nvdisasm will not analyse a kernel that jumps to an absolute address, or to one in constant memory.
    is_opaque = layout.encoding.mnemonic == "JMP" or (branches and "[" in layout.encoding.shape)
    if not slots or layout.encoding.unproven or is_opaque:
        return
    spare = {kind: iter(numbers) for kind, numbers in _NUMBERS.items()}
    general = [at for at, slot in slots.items() if slot.field.kind == "R"]
    word, written = layout.word ^ branches << GUARD_SHIFT, 0
    for at, slot in slots.items():
        number = _LAST_REGISTER if general[1:] and at == general[-1] else next(spare[slot.field.kind], 0)
        if not slot.mask & written:
            try:
                word, written = word & ~slot.mask | slot.write(number), written | slot.mask
            except Refused:
                continue
    for slot in layout.slots:
        if slot.field.kind == "L" and slot.mask:
            word = word & ~slot.mask | slot.write(16)
    numbers = {at: int(slot.read(word)) for at, slot in slots.items()}
    if layout.matches(word):
        yield _Probe(owner, word, numbers, "")
    for mask, rows in layout.tables:
        for value, row in rows.items() if _may_resize(rows) and not mask & REUSE_MASK else ():
            other, usual = word & ~mask | value, rows.get(word & mask, {})
            if any(not p or _is_sizing(p) for p in row.values()) and other != word and layout.matches(other):
                yield _Probe(owner, other, numbers, row_name(row, usual))


def _may_resize(rows: dict[int, dict[int, str]]) -> bool:
    """Tell whether a table can change an operand's width: those that hold only signs cannot."""
    return any(
        _is_sizing(token) for row in rows.values() for text in row.values() for token in syntax.tokens(text)
    )


def _is_sizing(text: str) -> bool:
    """Tell a modifier, or a texture's geometry, which sets the number of coordinates."""
    return text.startswith((".", "ARRAY_")) or text in ("1D", "2D", "3D", "CUBE")


def _roles(layout: Layout, probe: _Probe, use: Use) -> Iterator[Role]:
    for at, slot in _registers(layout).items():
        kind, first = slot.field.kind, probe.numbers[at]
        read, written = (_width(registers, kind, first) for registers in use)
        if read or written:
            yield Role(at, "R" * bool(read) + "W" * bool(written), max(read, written))


def _width(registers: set[tuple[str, int]], kind: str, first: int) -> int:
    """Measure the run of registers that starts at an operand."""
    if kind.endswith("P"):
        return int((kind, first) in registers)
    if (kind, first - 1) in registers:
        return 0
    return next(width for width in count() if (kind, first + width) not in registers)


def _merged(known: list[Role], new: list[Role], name: str) -> list[Role]:
    counts = {role.field: role.count for role in new}
    merged = [
        role
        if counts.get(role.field, 0) == role.count
        else replace(role, counts={**role.counts, name: counts.get(role.field, 0)})
        for role in known
    ]
    fields = {role.field for role in known}
    return merged + [Role(r.field, r.access, 0, {name: r.count}) for r in new if r.field not in fields]
