"""Puts an edited kernel back into its cubin, and refuses the edits that would need more than that."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from math import prod

from kernelscope.core.errors import InputError
from kernelscope.isa import Refused, syntax
from kernelscope.isa.bits import WORD_BYTES, opcode_of
from kernelscope.isa.codec import Codec
from kernelscope.isa.image import Image
from kernelscope.isa.layout import Layout
from kernelscope.isa.source import Source, encode_source, find_moves
from kernelscope.isa.spec import Role

# Other code or tables hold these instructions' addresses as plain numbers.
_IMMOVABLE = ("CALL", "BRX", "BRXU", "LEPC")
# The compiler gives a kernel two registers more than it names.
_SPARE_REGISTERS = 2
_MAX_REGISTERS, _REGISTERS_PER_BLOCK = 255, 1 << 16

# An address, the word there, and its encoding.
Decoded = list[tuple[int, int, Layout]]


def assemble_into(image: Image, codec: Codec, source: Source) -> int:
    """Change the image. Returns how many of its words differ."""
    _check_length(image, source)
    words = encode_source(codec, source)
    changed = sum(old != new for old, new in zip(image.words, words, strict=True))
    if not changed:
        return 0
    before, after, moves = _decoded(codec, image.words), _decoded(codec, words), find_moves(source)
    edited = [one for one in after if one[1] != image.words[one[0] // WORD_BYTES]]
    for why in (
        *_lost_relocations(image, words, moves),
        *_moved(before, after),
        *_new_barriers(before, after),
        *_bad_operands(edited, len(words) * WORD_BYTES, source),
    ):
        raise InputError(f"{source.name}: {why}")
    image.set_words(words, moves)
    if _addresses(before, "EXIT") != _addresses(after, "EXIT"):
        image.set_exits(_addresses(after, "EXIT"))
    _raise_register_count(image, source.name, before, after)
    return changed


def _check_length(image: Image, source: Source) -> None:
    more = len(source.instructions) - len(image.words)
    if more:
        advice = (
            f"Remove {more:,}, such as the NOPs at its end" if more > 0 else f"Add {-more:,} `NOP ; stall=1`"
        )
        raise InputError(
            f"{source.name} has {len(source.instructions):,} instructions, and the kernel has "
            f"{len(image.words):,}. An edit must keep the kernel's length. {advice}"
        )


def _decoded(codec: Codec, words: Sequence[int]) -> Decoded:
    decoded = []
    for at, word in enumerate(words):
        with suppress(Refused):
            decoded.append((at * WORD_BYTES, word, codec.layout_of(word)))
    return decoded


def _addresses(decoded: Decoded, mnemonic: str) -> list[int]:
    return [address for address, _, layout in decoded if layout.encoding.mnemonic == mnemonic]


def _lost_relocations(image: Image, words: Sequence[int], moves: dict[int, int]) -> Iterator[str]:
    for old in sorted(image.relocated() & {*range(0, len(words) * WORD_BYTES, WORD_BYTES)}):
        is_taken = old not in moves and old in moves.values()
        if is_taken or opcode_of(words[moves.get(old, old) // WORD_BYTES]) != opcode_of(
            image.words[old // WORD_BYTES]
        ):
            yield (
                f"the loader puts an address into the instruction that was at {old:#x}. "
                f"Keep that instruction, with the /*{old:04x}*/ before it"
            )


def _moved(before: Decoded, after: Decoded) -> Iterator[str]:
    for mnemonic in _IMMOVABLE:
        for address in sorted({*_addresses(after, mnemonic)} - {*_addresses(before, mnemonic)}):
            yield (
                f"there was no {mnemonic} at {address:#x}. One cannot be added or moved, because return "
                "addresses and jump tables are plain numbers"
            )


def _bad_operands(edited: Decoded, size: int, source: Source) -> Iterator[str]:
    """nvdisasm reads these words without complaint, and the GPU would fault on them."""
    for address, word, layout in edited:
        line = f"line {source.instructions[address // WORD_BYTES][0]}"
        for slot in layout.slots:
            target = address + int(slot.read(word)) if slot.field.kind == "L" else 0
            if target not in range(0, size, WORD_BYTES):
                yield f"{line} leads to {target:#x}, where the kernel has no instruction. Use a label"
        for kind, first, width, _ in _registers(word, layout):
            if first % (step := min(1 << width.bit_length() >> 1, 4)):
                yield f"{line} uses {width} registers from {kind}{first}. They must start at a multiple of {step}"


def _new_barriers(before: Decoded, after: Decoded) -> Iterator[str]:
    def highest(decoded: Decoded) -> int:
        slots = (
            (word, layout.slots[0]) for _, word, layout in decoded if layout.encoding.shape.startswith("BAR ")
        )
        return max(
            (int(slot.read(word)) if slot.field.kind == "I" else 15 for word, slot in slots), default=-1
        )

    if highest(after) > highest(before):
        yield f"the kernel was given {highest(before) + 1} named barriers, and BAR now names number {highest(after)}"


def _raise_register_count(image: Image, name: str, before: Decoded, after: Decoded) -> None:
    used = _registers_used(after)
    needed = used + _SPARE_REGISTERS
    if used <= _registers_used(before) or needed <= image.registers:
        return
    # Registers are allocated 8 a thread at a time, for warps in multiples of 4 (128 threads).
    most = min(_MAX_REGISTERS, _REGISTERS_PER_BLOCK // (-(-(image.max_threads or 1) // 128) * 128) // 8 * 8)
    if _addresses(before, "USETMAXREG"):
        most = max(image.registers, _registers_used(before) + _SPARE_REGISTERS)
    if needed > most:
        raise InputError(
            f"{name} now uses R{used - 1}, but this kernel's registers can only go up to "
            f"R{most - _SPARE_REGISTERS - 1}"
        )
    image.set_registers(needed)


def _registers_used(decoded: Decoded) -> int:
    runs = (run for _, word, layout in decoded for run in _registers(word, layout))
    return max((first + width for kind, first, _, width in runs if kind == "R"), default=0)


def _registers(word: int, layout: Layout) -> Iterator[tuple[str, int, int, int]]:
    """Give each register operand's kind and first number, and its least and most width."""
    roles = {role.field: role for role in layout.encoding.roles or ()}
    marks = layout.marks(word) or ()
    for at, slot in enumerate(layout.slots):
        if slot.field.kind in ("R", "UR") and (first := int(slot.read(word))) != syntax.ZERO:
            role = roles.get(at, Role(at, "", 1))
            # A role does not say whether its `.64` is the instruction's or an address's, nor how two combine.
            widths = [_width(role, some) for some in (marks, marks[:1])]
            yield slot.field.kind, first, min(*widths, max([1, role.count, *role.counts.values()])), widths[0]


def _width(role: Role, marks: Sequence[str]) -> int:
    """Count an operand's registers. Each modifier that widens it is taken to multiply."""
    named = {token for mark in marks for token in syntax.tokens(mark)}
    counts = [count for name, count in role.counts.items() if named.issuperset(syntax.tokens(name))]
    base = max(role.count, 1)
    return -(-base * prod(counts) // base ** len(counts)) or 1
