"""The results of a solve and its seeding steps, of an assembly and of a measurement."""

from pathlib import Path

import msgspec

from kernelscope.isa.analysis.check import Hazard
from kernelscope.isa.spec import Latency


class Solved(msgspec.Struct):
    """What a solve found. `seeds` counts the words that were scanned or imported; a cold solve has none."""

    arch: str
    nvdisasm: str
    spec: Path
    cache: Path
    seeds: int
    mnemonics: int
    forms: int
    encodings: int
    unproven: list[str]


class Seeded(msgspec.Struct):
    """What a cache holds after `words` more were read or tried. The solver finds further forms from these."""

    arch: str
    cache: Path
    words: int
    new_seeds: int
    opcodes: int
    forms: int


class FilledLine(msgspec.Struct):
    """An instruction whose control fields `assemble` chose or added to, at its new address."""

    line: int
    address: int
    text: str


class Assembled(msgspec.Struct):
    """A new cubin. `changed` counts the kernel's words that differ from the original's at their address.

    `hazards` has those that the edit brought, and `left_out` what the check for them could not cover.
    """

    file: Path
    name: str
    changed: int
    registers: int
    registers_before: int
    instructions: int = 0
    instructions_before: int = 0
    filled: list[FilledLine] = msgspec.field(default_factory=list)
    hazards: list[Hazard] = msgspec.field(default_factory=list)
    left_out: list[str] = msgspec.field(default_factory=list)


class Measured(msgspec.Struct):
    """The latencies that the spec at `spec` now has."""

    arch: str
    gpu: str
    spec: Path
    latencies: list[Latency]
