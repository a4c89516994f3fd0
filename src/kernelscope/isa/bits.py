"""Instruction words as Python integers. Bit 0 is the low bit of byte 0."""

from collections.abc import Iterable, Sequence
from itertools import groupby

WORD_BYTES = 16
FIRST_128_BIT_SM = 70
OPCODE_BITS = (*range(12), 91)
# Opcodes that agree in these bits are one operation. The others say only where the operands come from.
OPERATION_MASK = 0x1FF
# The guard predicate: three bits for P0-P6 or PT, and one that negates it.
GUARD_SHIFT = 12
GUARD_MASK = 15 << GUARD_SHIFT
GUARD_PT = 7 << GUARD_SHIFT
REUSE_SHIFT = 122
REUSE_MASK = 15 << REUSE_SHIFT
# The body: the bits of operands and modifiers. That leaves out the opcode, the guard and the control fields.
BODY_BITS = (*range(16, 91), *range(92, 105))
BODY_MASK = sum(1 << bit for bit in BODY_BITS)


def mask_of(bits: Iterable[int]) -> int:
    """Set these bits."""
    return sum(1 << bit for bit in set(bits))


def bits_of(mask: int) -> tuple[int, ...]:
    """List the bits that are set, from the lowest."""
    return tuple(bit for bit in range(mask.bit_length()) if mask >> bit & 1)


def gather(word: int, bits: Sequence[int]) -> int:
    """Read a number from these bit positions, the least significant first (as x86's PEXT does)."""
    return sum((word >> bit & 1) << at for at, bit in enumerate(bits))


def scatter(value: int, bits: Sequence[int]) -> int:
    """Undo `gather`."""
    return sum((value >> at & 1) << bit for at, bit in enumerate(bits))


def every_value(word: int, bits: Sequence[int]) -> list[int]:
    """List a word with each value of these bits."""
    words = [word & ~mask_of(bits)]
    for bit in bits:
        words += [word | 1 << bit for word in words]
    return words


def runs(bits: Sequence[int]) -> list[tuple[int, int]]:
    """Cut bit positions into contiguous runs, each a start and a length."""
    pieces = ([bit for _, bit in run] for _, run in groupby(enumerate(bits), lambda pair: pair[1] - pair[0]))
    return [(piece[0], len(piece)) for piece in pieces]


def describe(bits: Sequence[int]) -> str:
    """Write bit positions as `16-23, 34`."""
    return ", ".join(f"{start}-{start + size - 1}" if size > 1 else str(start) for start, size in runs(bits))


def opcode_of(word: int) -> int:
    """Return bits 0-11, with bit 91 above them."""
    return word & 0xFFF | word >> 79 & 0x1000


def to_bytes(words: Iterable[int]) -> bytes:
    """Lay words out as in memory."""
    return b"".join([word.to_bytes(WORD_BYTES, "little") for word in words])


def from_bytes(code: bytes | memoryview) -> list[int]:
    """Undo `to_bytes`."""
    return [int.from_bytes(code[at : at + WORD_BYTES], "little") for at in range(0, len(code), WORD_BYTES)]


def to_hex(word: int) -> str:
    """Write the 16 bytes in memory order."""
    return word.to_bytes(WORD_BYTES, "little").hex()


def from_hex(text: str) -> int:
    """Undo `to_hex`."""
    return int.from_bytes(bytes.fromhex(text), "little")
