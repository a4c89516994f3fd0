"""A kernel's words, decoded into what the analyses need."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from kernelscope.isa import Refused, control, registers
from kernelscope.isa.analysis.pipes import Pipe, pipe_of
from kernelscope.isa.bits import GUARD_SHIFT, WORD_BYTES
from kernelscope.isa.codec import Codec
from kernelscope.isa.layout import Layout
from kernelscope.isa.registers import Operand

# The compiler takes all fixed latencies to be over after stall=0, which it gives MMAs and instructions with no result.
_DRAIN = 45
_NEVER = 15  # the guard @!PT


class Operation(NamedTuple):
    """A word without its control fields. `opcode` has the modifiers, and `reads` includes the guard."""

    layout: Layout | None = None
    mnemonic: str = ""
    opcode: str = ""
    pipe: Pipe | None = None
    operands: Sequence[Operand] = ()
    reads: int = 0
    writes: int = 0
    # The guard predicate as a set, or 0. `condition` is that set, negated for a guard such as @!P0.
    guard: int = 0
    condition: int = 0
    # From this instruction to the code that it names, in bytes.
    distance: int | None = None

    @property
    def has_register(self) -> bool:
        """Whether an operand is a register, as in an indirect call."""
        return any(operand.file in ("R", "UR") for operand in self.operands)


@dataclass(frozen=True)
class Landmarks:
    """What the cubin says of its code: its target and, by address, subroutines, jump tables and relocations."""

    target: str
    functions: frozenset[int] = frozenset()
    jump_tables: Mapping[int, Sequence[int]] = field(default_factory=dict)
    relocated: frozenset[int] = frozenset()


class Program:
    """A kernel's instructions. One that the spec does not cover is an Operation with no layout."""

    def __init__(self, codec: Codec, words: Sequence[int], landmarks: Landmarks) -> None:
        self.codec, self.words, self.landmarks = codec, list(words), landmarks
        self.operations = [
            operation_of(codec, landmarks.target, control.without_fields(word)) for word in words
        ]
        self.stalls = [
            control.stall_of(word) or (1 if op.writes and "MMA" not in op.mnemonic else _DRAIN)
            for word, op in zip(words, self.operations, strict=True)
        ]

    def indices_of(self, mnemonic: str) -> list[int]:
        """List the instructions of one mnemonic."""
        return [at for at, op in enumerate(self.operations) if op.mnemonic == mnemonic]

    def number(self, at: int) -> int | None:
        """Read an instruction's last integer."""
        layout = self.operations[at].layout
        slots = [slot for slot in layout.slots if slot.field.kind == "I"] if layout else []
        return int(slots[-1].read(self.words[at])) if slots else None

    def name(self, at: int) -> str:
        """Name an instruction for a message."""
        return f"the {self.operations[at].mnemonic} at {at * WORD_BYTES:#x}"

    def text(self, at: int) -> str:
        """Write an instruction as a line."""
        try:
            return self.codec.decode_compiled(self.words[at])
        except Refused:
            return self.operations[at].opcode


@lru_cache(1 << 16)
def operation_of(codec: Codec, target: str, word: int) -> Operation:
    """Decode a word whose control fields are clear."""
    try:
        layout = codec.layout_of(word, compiled=True)
    except Refused:
        return Operation()
    encoding, guard_bits = layout.encoding, word >> GUARD_SHIFT & 15
    opcode = encoding.mnemonic + (layout.marks(word) or ("",))[0]
    is_disabled = bool(encoding.guard) and guard_bits == _NEVER
    operands = [] if is_disabled else registers.operands(layout, word)
    guard = registers.register_set(encoding.guard, guard_bits & 7, 1) if encoding.guard in ("P", "UP") else 0
    reads, writes = guard, 0
    for operand in operands:
        run = operand.registers
        reads |= run if "R" in operand.access else 0
        writes |= run if "W" in operand.access else 0
    distance = next((int(slot.read(word)) for slot in layout.slots if slot.field.kind == "L"), None)
    pipe, condition = pipe_of(target, opcode), -guard if guard_bits >> 3 else guard
    return Operation(
        layout, encoding.mnemonic, opcode, pipe, operands, reads, writes, guard, condition, distance
    )
