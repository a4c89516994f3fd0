"""Finds `.reuse` flags that make a later instruction read a register's old value."""

from collections.abc import Iterator

from kernelscope.isa import control, registers
from kernelscope.isa.analysis.flow import Flow
from kernelscope.isa.analysis.hazard import Fault
from kernelscope.isa.registers import Operand

_BANKS = 2
# No compiled code keeps an entry for longer, and a walk must end.
_MAX_STEPS = 64


def stale_reads(flow: Flow) -> Iterator[Fault]:
    """An entry of the reuse cache lasts until the next read in its operand slot and bank. A write does not end it."""
    program = flow.program
    for cause in flow.reached:
        flags = control.reuse_of(program.words[cause])
        for kept in program.operations[cause].operands if flags else ():
            if kept.reuse & flags and kept.file == "R":
                yield from _follow(flow, cause, kept)


def _follow(flow: Flow, cause: int, kept: Operand) -> Iterator[Fault]:
    program, cached = flow.program, kept.registers
    stale = program.operations[cause].writes & cached
    pending = [(at, stale) for at in flow.following(cause)]
    seen: set[tuple[int, int]] = set()
    while pending and len(seen) < _MAX_STEPS:
        seen.add(step := pending.pop())
        at, stale = step
        op = program.operations[at]
        sharing = [
            o for o in op.operands if o.reuse == kept.reuse and o.file == "R" and _share_a_bank(o, kept)
        ]
        if not sharing:
            stale |= op.writes & cached
            # The cache does not outlive a switch to another warp.
            goes_on = program.words[at] & control.NO_YIELD
            pending += [
                (later, stale) for later in flow.following(at) if goes_on and (later, stale) not in seen
            ]
        elif clash := sharing[0].registers & stale:
            name = registers.first_name(clash)
            reason = f"{name} has changed since {program.name(cause)} put it in the reuse cache. Remove that .reuse"
            yield Fault(at, cause, "reuse", clash, reason)


def _share_a_bank(a: Operand, b: Operand) -> bool:
    return max(a.width, b.width) >= _BANKS or (a.first - b.first) % _BANKS == 0
