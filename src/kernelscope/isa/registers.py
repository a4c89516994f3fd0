"""Which registers a word reads and writes. A set of registers is an integer, with a bit for each."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from kernelscope.isa import syntax
from kernelscope.isa.bits import REUSE_SHIFT, runs
from kernelscope.isa.layout import Layout
from kernelscope.isa.spec import Role

# Each register file's first bit in a set, and its size without RZ or PT.
FILES = {"R": (0, 255), "P": (256, 7), "UP": (264, 7), "UR": (272, 255)}
_SURFACE = ("SULD", "SUST", "SUATOM", "SURED", "SUQUERY")
_TEXTURE = ("TEX", "TLD", "TLD4", "TXD", "TMML", "TXQ")
# These move the predicates that their last operand selects: the file, and whether they write it.
_PREDICATE_MOVES = {"P2R": ("P", "R"), "R2P": ("P", "W"), "UP2UR": ("UP", "R"), "UR2UP": ("UP", "W")}
_ELEMENT_BITS = ((r"\.TF32", 32), (r"\.[SU]8", 8), (r"\.[SU]4", 4))
_WARP_REGISTER_BITS = 32 * 32
# Each of these modifiers puts a register into a texture access's second source: level, bias, offsets, depth.
_TEXTURE_ARGUMENTS = frozenset(("LL", "LB", "AOFFI", "DC"))


class Operand(NamedTuple):
    """A run of registers. `field` indexes the encoding's fields, and `reuse` is the operand's reuse flag, if any."""

    file: str
    first: int
    width: int
    access: str
    field: int
    reuse: int

    @property
    def registers(self) -> int:
        """The run as a set."""
        return register_set(self.file, self.first, self.width)


def register_set(file: str, first: int = 0, count: int = 255) -> int:
    """Give a run of registers, by default a whole file."""
    start, size = FILES[file]
    return (1 << max(0, min(count, size - first))) - 1 << start + first


def numbers_in(registers: int, file: str) -> list[int]:
    """List the registers of one file that a set has."""
    rest, numbers = (registers & register_set(file)) >> FILES[file][0], []
    while rest:
        numbers.append((rest & -rest).bit_length() - 1)
        rest &= rest - 1
    return numbers


def first_name(registers: int) -> str:
    """Name the lowest register of a set."""
    return next(f"{file}{numbers[0]}" for file in FILES if (numbers := numbers_in(registers, file)))


@lru_cache(1 << 12)
def describe(registers: int) -> str:
    """Write a set as `R0 R4-R7 P1`."""
    return " ".join(
        f"{file}{first}" + f"-{file}{first + count - 1}" * (count > 1)
        for file in FILES
        for first, count in runs(numbers_in(registers, file))
    )


def is_texture(layout: Layout) -> bool:
    """Tell a texture or surface access. Its modifiers add sources, so their widths are only lower bounds."""
    return layout.encoding.mnemonic in (*_TEXTURE, *_SURFACE)


def operands(layout: Layout, word: int) -> list[Operand]:
    """List a word's register operands, without its guard, RZ and PT."""
    found = []
    for field, file, width, access, reuse in _widths(layout, word & layout.table_mask):
        slot = layout.slots[field] if field >= 0 else layout.descriptor
        if slot and (first := int(slot.read(word))) >= 0:
            found.append(Operand(file, first, width, access, field, reuse))
    mnemonic = layout.encoding.mnemonic
    if mnemonic in _TEXTURE:
        return list(_with_channel_mask(layout, word, _with_arguments(layout, word, found)))
    if mnemonic in ("HMMA", "IMMA"):
        fragments = _fragments((layout.marks(word) or ("",))[0])
        return [operand._replace(width=fragments.get(operand.field, operand.width)) for operand in found]
    if mnemonic in _PREDICATE_MOVES:
        file, access = _PREDICATE_MOVES[mnemonic]
        has_mask = layout.encoding.shape.endswith(",I")
        mask = int(layout.slots[-1].read(word)) if has_mask else 0x7F
        found += [Operand(file, number, 1, access, -1, 0) for number in range(7) if mask >> number & 1]
    return found


def _with_arguments(layout: Layout, word: int, found: list[Operand]) -> list[Operand]:
    """Several modifiers widen one source together, which roles cannot say. With .SCR, both sources share them."""
    marks = layout.marks(word) or ("",)
    modifiers, fields = (
        {*marks[0].split(".")},
        [at for at, slot in enumerate(layout.slots) if slot.field.kind == "R"],
    )
    if "SCR" in modifiers or len(fields) < 4:
        return found
    if layout.encoding.mnemonic == "TXD":
        # The offsets follow the coordinates, or share the register of an array's index.
        more = "AOFFI" in modifiers and not any("ARRAY" in mark for mark in marks)
        return [
            one._replace(width=min(one.width + more, 4)) if one.field == fields[2] else one for one in found
        ]
    least = len(modifiers & _TEXTURE_ARGUMENTS)
    return [one._replace(width=max(one.width, least)) if one.field == fields[3] else one for one in found]


def _with_channel_mask(layout: Layout, word: int, found: list[Operand]) -> Iterator[Operand]:
    """The mask selects channels. The second destination takes two registers of them, and the first the rest."""
    last = layout.slots[-1]
    is_mask = last.field.kind == "I" and (len(last.field.bits) == 4 or not last.field.bits)
    channels = (int(last.read(word)) & 15).bit_count() if is_mask else 4
    is_half = ".F16" in (layout.marks(word) or ("",))[0]
    total, each = ((channels + 1) // 2, 1) if is_half else (channels, 2)
    destinations = [at for at, slot in enumerate(layout.slots) if slot.field.kind == "R"][:2]
    widths = dict(zip(destinations, (total - each, min(total, each)), strict=False))
    for operand in found:
        if (width := widths.get(operand.field, operand.width)) > 0:
            yield operand._replace(width=width)


@lru_cache(1 << 10)
def _fragments(modifiers: str) -> dict[int, int]:
    """Size the A and B of an m16n8 MMA, by field. Shape and type do so together, which roles cannot say."""
    shape = re.search(r"\.168(\d+)", modifiers)
    if not shape:
        return {}
    bits = next((bits for pattern, bits in _ELEMENT_BITS if re.search(pattern, modifiers)), 16)
    b = int(shape[1]) * 8 * bits // _WARP_REGISTER_BITS
    return {1: b if ".SP" in modifiers else 2 * b, 2: b} if b else {}


@lru_cache(1 << 14)
def _widths(layout: Layout, modifiers: int) -> list[tuple[int, str, int, str, int]]:
    encoding, found = layout.encoding, []
    roles = encoding.roles
    if roles is None:
        roles = tuple(Role(at, "R", 1) for at in range(len(encoding.fields)))
    for role in roles:
        field = encoding.fields[role.field] if role.field >= 0 else encoding.descriptor
        if not field or field.kind not in FILES:
            continue
        owner = next((o for o in syntax.operands_of(encoding.shape) if role.field in o.numbers), None)
        marks = {*owner.marks} if owner else set()
        flags = (t.bits[0] for t in encoding.tables if t.bits and marks.intersection(t.marks))
        reuse = sum(1 << bit - REUSE_SHIFT for bit in flags if bit >= REUSE_SHIFT)
        # nvdisasm calls the predicate of a load or a call written, though it is only tested.
        access = "R" if field.kind.endswith("P") and role.access == "RW" else role.access
        if width := _width(layout, modifiers, role, marks):
            found.append((role.field, field.kind, width, access, reuse))
    return found


def _width(layout: Layout, modifiers: int, role: Role, own_marks: set[int]) -> int:
    """Apply each table whose row is not the example's.

    A role names such a row by its text alone, which two tables may share. It is then the operand's own, as the `.64`
    of an address is, or else the later modifier, as the `.S` of UBLKCP's source is.
    """
    owners: dict[str, int] = {}
    own = [at for at, table in enumerate(layout.encoding.tables) if own_marks.intersection(table.marks)]
    names = (
        operand.marks[0] for operand in syntax.operands_of(layout.encoding.shape) if operand.shape == "N"
    )
    general = [piece for at in (0, *names) for piece in layout.encoding.marks[at] if isinstance(piece, int)]
    for at in (*general, *own) if role.counts else ():
        mask, rows = layout.tables[at]
        usual = rows.get(layout.word & mask, {})
        owners |= {row_name(row, usual): at for row in rows.values() if row is not usual}
    counts = []
    for at in {*owners.values()}:
        mask, rows = layout.tables[at]
        row, usual = rows.get(modifiers & mask, {}), rows.get(layout.word & mask, {})
        if row is not usual and owners.get(name := row_name(row, usual)) == at and name in role.counts:
            counts.append(role.counts[name])
    if len(counts) < 2 or not role.count or is_texture(layout):
        return max(counts, default=role.count)
    width = role.count
    for count in counts:
        width = -(-width * count // role.count)
    return width


def row_name(row: dict[int, str], usual: dict[int, str]) -> str:
    """Name a table's row as `Role.counts` does. `usual` is the row of the encoding's example."""
    dotted = "".join(piece for piece in row.values() if piece.startswith("."))
    return dotted or "".join(row.values()) or "without " + "".join(usual.values())
