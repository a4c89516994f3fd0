"""Function pointers, which are offsets from the kernel's start with no relocation.

Where several kernels share them, each has a table in its constant bank 2, and a pointer is an index into that.
Otherwise the offsets themselves stand in instructions and in variables.
"""

from collections.abc import Iterator

import numpy as np

from kernelscope.binary import elf
from kernelscope.isa import Refused
from kernelscope.isa.analysis.calls import return_addresses
from kernelscope.isa.analysis.flow import Flow
from kernelscope.isa.analysis.program import Operation, Program
from kernelscope.isa.bits import WORD_BYTES
from kernelscope.isa.image import Image
from kernelscope.isa.moving.moves import Moves

_SELECTING = ("MOV", "UMOV", "SEL", "USEL")
_VARIABLES = (".nv.global.init", ".nv.constant3")
_POINTER_BYTES = 8


def indirect_calls(program: Program) -> list[int]:
    """List the calls through a pointer into the kernel's own code."""
    calls = ((at, program.operations[at]) for at in program.indices_of("CALL"))
    return [at for at, op in calls if op.has_register and op.distance is not None]


def immediate_pointers(program: Program) -> set[int]:
    """Find the instructions whose number is a subroutine's address, and reaches an indirect call through registers."""
    pending = [(at, _sources(program.operations[at])) for at in indirect_calls(program)]
    flow, seen, found = Flow(program) if pending else None, set(pending), set()
    while flow and pending:
        later, wanted = pending.pop()
        for at in flow.preceding(later):
            op, rest = program.operations[at], wanted
            if op.writes & wanted:
                rest = wanted if op.guard else wanted & ~op.writes
                if _only_selects(op):
                    rest |= _sources(op)
                    found |= {at} if program.number(at) in program.landmarks.functions else set()
            steps = {(at, 1 << bit) for bit in range(rest.bit_length()) if rest >> bit & 1} - seen
            seen |= steps
            pending += steps
    return found


def move_variables(image: Image, before: Program, moves: Moves) -> set[int]:
    """Rewrite the variables that hold nothing but pointers. Returns the subroutines that some pointer is known for."""
    starts, immediates = image.functions, immediate_pointers(before)
    moved = {start: new for start in starts if (new := moves.entry(start)) != start}
    found = {before.number(at) or 0 for at in immediates}
    makers = {at for some in return_addresses(before).values() for at in some}
    for at, op in enumerate(before.operations):
        if _only_selects(op) and before.number(at) in moved and at not in immediates and at not in makers:
            raise Refused(_ambiguous(f"the number at {at * WORD_BYTES:#x}", starts[before.number(at) or 0]))
    for name, words in _variables(image):
        old = words.tolist()
        if {*old} <= {0, *starts}:
            words[:] = [moved.get(word, word) for word in old]
            found |= {*old}
        elif doubtful := moved.keys() & old:
            raise Refused(_ambiguous(f"a word of the variable {name[:200]}", starts[min(doubtful)]))
    return found


def _variables(image: Image) -> Iterator[tuple[str, elf.Table]]:
    sections = {at for at, name in enumerate(image.elf.section_names()) if name in _VARIABLES}
    symbols, names = image.elf.symbols(elf.SYMTAB)
    for name, _, _, section, start, size in symbols.tolist():
        if section in sections and size >= _POINTER_BYTES and not start % _POINTER_BYTES:
            data = image.elf.contents(section)[start : start + size]
            yield names[name], np.frombuffer(data, "<u8", len(data) // _POINTER_BYTES)


def _ambiguous(place: str, function: str) -> str:
    return f"{place} may or may not be a pointer to the function {function[:200]}, so that cannot move"


def _only_selects(op: Operation) -> bool:
    """Tell an instruction whose result is one of its operands. IMAD.MOV is an IMAD with no registers as factors."""
    has_factors = any(operand.field in (1, 2) for operand in op.operands)
    return op.mnemonic in _SELECTING or (op.opcode == "IMAD.U32" and not has_factors)


def _sources(op: Operation) -> int:
    """Give the first register of each source, since a pointer's upper half is zero."""
    firsts = (one._replace(width=1) for one in op.operands if one.file in ("R", "UR") and "R" in one.access)
    return sum({one.registers for one in firsts})
