"""The results of a solve, and of the steps that seed one."""

from pathlib import Path

import msgspec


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
