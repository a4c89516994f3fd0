"""Which registers hold a value that is still needed, and which are free for an edit."""

from functools import reduce
from operator import or_

from kernelscope.isa import registers
from kernelscope.isa.analysis.flow import Flow
from kernelscope.isa.analysis.scoreboard import Scoreboard
from kernelscope.isa.registers import register_set

# The compiler gives a kernel two registers more than it names.
SPARE_REGISTERS = 2
_EVERY = register_set("R") | register_set("P") | register_set("UR") | register_set("UP")
_STACK_POINTER = register_set("R", 1, 1)
_WIDEST_SOURCE = 4


def live_registers(flow: Flow) -> list[int]:
    """Give the registers whose values some path still reads, before each instruction."""
    operations = flow.program.operations
    reads = [_possible_reads(flow, at) for at in range(len(operations))]
    # A guarded write may not happen, so it ends no life.
    kills = [0 if op.guard else op.writes for op in operations]
    live = [0] * len(operations)

    def through(block: range, state: int) -> int:
        for at in reversed(block):
            state = state & ~kills[at] | reads[at]
            live[at] |= state
        return state

    flow.solve(0, through, or_, backward=True)
    # A register that is only ever written under a guard would otherwise live from the kernel's start.
    writes = [
        op.writes if op.layout and at not in flow.external else _EVERY for at, op in enumerate(operations)
    ]
    return [some & written for some, written in zip(live, _accumulated(flow, writes), strict=True)]


def free_registers(flow: Flow, allocated: int) -> list[int | None]:
    """Give the registers and predicates that a line put before each instruction may write. None where none runs.

    Uniform registers are left out: the threads on the other side of a branch may need them.
    """
    program = flow.program
    released = [
        ~_named(program.number(at) or 0) & _EVERY if op.opcode.startswith("USETMAXREG.DEALLOC") else 0
        for at, op in enumerate(program.operations)
    ]
    taken = zip(live_registers(flow), _in_flight(flow), _accumulated(flow, released), strict=True)
    usable, reached = _named(allocated) & ~_STACK_POINTER, set(flow.reached)
    return [
        usable & ~(live | busy | gone) if at in reached else None
        for at, (live, busy, gone) in enumerate(taken)
    ]


def _in_flight(flow: Flow) -> list[int]:
    """A texture access may have more sources than the spec knows of. They are busy while the known ones are."""
    busy, operations = Scoreboard(flow).in_flight(), flow.program.operations
    textures = (at for at, op in enumerate(operations) if op.layout and registers.is_texture(op.layout))
    widened = {(operations[at].reads, _possible_reads(flow, at)) for at in textures}
    return [reduce(or_, (possible for known, possible in widened if known & some), some) for some in busy]


def _named(allocated: int) -> int:
    return register_set("R", 0, allocated - SPARE_REGISTERS) | register_set("P")


def _accumulated(flow: Flow, sets: list[int]) -> list[int]:
    """Give the union of the sets of all instructions that can have run before each."""
    before = [0] * len(sets)

    def through(block: range, state: int) -> int:
        for at in block:
            before[at] |= state
            state |= sets[at]
        return state

    flow.solve(0, through, or_)
    return before


def _possible_reads(flow: Flow, at: int) -> int:
    op = flow.program.operations[at]
    if not op.layout or at in flow.external or at in flow.lost:
        return _EVERY
    reads = op.reads
    for operand in op.operands if registers.is_texture(op.layout) else ():
        if operand.file == "R" and "R" in operand.access:
            # A run of registers starts at a multiple of its width.
            reads |= register_set(
                "R", operand.first, min(operand.first & -operand.first or _WIDEST_SOURCE, _WIDEST_SOURCE)
            )
    return reads
