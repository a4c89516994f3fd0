"""What every disassembler gives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import msgspec

UNDECODED = ".long"


class Instruction(msgspec.Struct, omit_defaults=True, gc=False):
    """One instruction, spelled as its disassembler spells it."""

    address: int
    text: str
    # The name of this address, where something jumps to it.
    label: str | None = None
    # The address that the last operand stands for.
    target: int | None = None
    # `file:line`, where the code was built with line information.
    source: str | None = None
    # NVIDIA's scheduling fields, such as `stall=4 yield wait=0`, where they were asked for.
    control: str | None = None
    # The registers that are free before it, such as `R4-R7 P1`, where a spec was given.
    free: str | None = None
    # Where the kernel was sampled: the count, those that are stalls by reason, and the addresses that these wait for.
    samples: int | None = None
    stalls: dict[str, int] | None = None
    waits_for: list[int] | None = None

    @property
    def opcode(self) -> str:
        """The mnemonic, with its modifiers and without a guard."""
        words = self.text.split(None, 2)
        return words[1] if self.text[0] == "@" and len(words) > 1 else words[0]


class Unsuitable(Exception):
    """A disassembler cannot do this kernel. The message says why, as the rest of a sentence about it."""


@dataclass(frozen=True)
class Disassembler:
    """One tool, set up for one kernel. `run` raises Unsuitable."""

    name: str
    run: Callable[[], list[Instruction]]


def add_labels(instructions: Sequence[Instruction], given: dict[int, str]) -> None:
    """Name each branch target: as its author did, else by number. A target amid an instruction is dropped."""
    by_address = {instruction.address: instruction for instruction in instructions}
    for instruction in instructions:
        if instruction.target not in by_address:
            instruction.target = None
    taken: set[str] = set()
    for number, address in enumerate(sorted({i.target for i in instructions if i.target is not None})):
        label = given.get(address)
        by_address[address].label = label = label if label and label not in taken else f".L{number}"
        taken.add(label)
