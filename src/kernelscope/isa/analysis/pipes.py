"""Which pipe runs an instruction, from pipes.toml."""

import re
from functools import cache, lru_cache

import msgspec

from kernelscope.core.stored import load_table


class Pipe(msgspec.Struct, frozen=True, eq=False):
    """One row of pipes.toml, which describes the fields."""

    name: str
    opcodes: str
    targets: str = ".*"
    variable: bool = False
    in_order: bool = False
    source_queue: str = ""
    forwards: bool = False
    overtakes: bool = False
    longest: int = 0

    def shares_queue(self, other: "Pipe") -> bool:
        """Tell whether two pipes read their sources in one order."""
        return self is other or (bool(self.source_queue) and self.source_queue == other.source_queue)


@cache
def _pipes() -> list[Pipe]:
    return load_table("kernelscope.isa.analysis", "pipes.toml", dict[str, list[Pipe]])["pipe"]


@lru_cache(1 << 14)
def pipe_of(target: str, opcode: str) -> Pipe | None:
    """Find the pipe of a mnemonic with its modifiers."""
    for pipe in _pipes():
        patterns = "|".join(pipe.opcodes.split())
        if re.fullmatch(rf"({pipe.targets})[af]?", target) and re.match(rf"({patterns})(\.|$)", opcode):
            return pipe
    return None
