"""Chooses safe control fields for the lines that have none, and adds what their neighbours then need.

It only ever adds: a wait, a barrier where there was none, or cycles of stall. It also drops reuse flags.
"""

from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import count

from kernelscope.isa import Refused, control
from kernelscope.isa.analysis.flow import Flow
from kernelscope.isa.analysis.hazard import Fault
from kernelscope.isa.analysis.latencies import latency_table
from kernelscope.isa.analysis.program import Program
from kernelscope.isa.analysis.reuse import stale_reads
from kernelscope.isa.analysis.scoreboard import GSB0, Scoreboard
from kernelscope.isa.analysis.stalls import early_uses_by
from kernelscope.isa.bits import REUSE_MASK, REUSE_SHIFT
from kernelscope.isa.control import NO_BARRIER, NO_YIELD, READ_SHIFT, STALL_SHIFT, WAIT_SHIFT, WRITE_SHIFT

_MAX_STALL, _MAX_STALL_WITHOUT_YIELD = 15, 11
# Enough for a barrier to rise, and for a pipe that takes an instruction every other cycle.
_LEAST_STALL = 2
# These need cycles that no register shows, such as those between a branch and its target.
_SLOW_PIPES = ("control", "bulk", "mbarrier", "mma", "dmma", "gmma")
_MAX_ROUNDS = 200


def fill_in(program: Program, new: Collection[int]) -> tuple[list[int], set[int]]:
    """Return the words, and the instructions that need a NOP after them, since their stall count is at its limit."""
    filler = _Filler(program, new)
    for _ in range(_MAX_ROUNDS):
        before = list(filler.words)
        if crowded := filler.repair():
            return filler.words, crowded
        if filler.words == before:
            break
    return filler.words, set()


class _Filler:
    def __init__(self, program: Program, new: Collection[int]) -> None:
        self._program, self._new, self.words = program, set(new), list(program.words)
        self._table, self._counted = latency_table(program.codec), Scoreboard(Flow(program)).counted
        # The instructions whose faults are ours to mend.
        self._touched = set(new)
        self._uses = [0] * control.BARRIERS
        for word in self.words:
            for shift in (WRITE_SHIFT, READ_SHIFT):
                if (barrier := word >> shift & 7) < control.BARRIERS:
                    self._uses[barrier] += 1
        for at in sorted(new):
            pipe = program.operations[at].pipe
            is_slow = pipe and pipe.name in _SLOW_PIPES and program.operations[at].mnemonic != "NOP"
            self._lengthen(at, (_MAX_STALL if is_slow else _LEAST_STALL) - control.stall_of(self.words[at]))
            if at and at - 1 not in new:
                self._drop_reuse(at - 1)
            # Results that nothing reads must have landed too before the warp ends or a subroutine takes over.
            if pipe and pipe.variable and program.operations[at].writes:
                self._barrier_of(at, WRITE_SHIFT)

    def repair(self) -> set[int]:
        """Mend the faults that one pass finds."""
        flow = Flow(Program(self._program.codec, self.words, self._program.landmarks))
        for fault in stale_reads(flow):
            written = (at for at in self._new if self._program.operations[at].writes & fault.registers)
            if fault.at in self._new or next(written, None) is not None:
                self._drop_reuse(fault.cause)
        short: dict[int, int] = {}
        for fault in (*Scoreboard(flow, self._touched).faults(), *self._early_uses(flow)):
            if fault.at not in self._touched and fault.cause not in self._touched:
                continue
            if fault.short:
                short[fault.cause] = max(short.get(fault.cause, 0), fault.short)
            else:
                self._wait_for(fault)
        return {cause for cause, cycles in short.items() if not self._delay(flow, cause, cycles)}

    def _early_uses(self, flow: Flow) -> Iterator[Fault]:
        table = self._table
        faults = early_uses_by(flow, table.safest, lambda producer, file, *_: table.safest(producer, file))
        return (fault for fault in faults if fault.at in self._new or fault.cause in self._new)

    def _wait_for(self, fault: Fault) -> None:
        shift = WRITE_SHIFT if fault.kind == "write-barrier" else READ_SHIFT
        barriers = fault.barriers or self._barrier_of(fault.cause, shift)
        if barriers != 1 << GSB0:
            self._set(fault.at, self.words[fault.at] | barriers << WAIT_SHIFT)

    def _barrier_of(self, at: int, shift: int) -> int:
        """Give an instruction the least used barrier, unless it has one. Barriers count, so they can be shared."""
        if self.words[at] >> shift & 7 == NO_BARRIER:
            uncounted = (barrier for barrier in range(control.BARRIERS) if not self._counted >> barrier & 1)
            barrier = min(uncounted, key=self._uses.__getitem__, default=NO_BARRIER)
            if barrier != NO_BARRIER and self._set(at, self.words[at] & ~(7 << shift) | barrier << shift):
                self._uses[barrier] += 1
        return control.barrier_at(self.words[at], shift)

    def _delay(self, flow: Flow, cause: int, cycles: int) -> bool:
        """Add cycles on every path from an instruction: to its stall count, then to those of new NOPs after it."""
        for at in count(cause):
            cycles -= self._lengthen(at, cycles)
            is_nop = at + 1 in self._new and self._program.operations[at + 1].mnemonic == "NOP"
            if cycles <= 0 or not is_nop or {*flow.following(at)} != {at + 1}:
                break
        return cycles <= 0

    def _lengthen(self, at: int, cycles: int) -> int:
        """Raise a stall count as far as the instruction allows. Returns the cycles gained."""
        word, old = self.words[at], control.stall_of(self.words[at])
        if not old and self._program.stalls[at] > _MAX_STALL:
            return 0
        for stall in range(min(old + cycles, _MAX_STALL), old, -1):
            longer = word & ~(15 << STALL_SHIFT) | stall << STALL_SHIFT
            if stall > _MAX_STALL_WITHOUT_YIELD and word & NO_YIELD:
                longer &= ~(NO_YIELD | REUSE_MASK)
            if self._set(at, longer):
                return stall - old
        return 0

    def _drop_reuse(self, at: int) -> None:
        shown = sum({operand.reuse for operand in self._program.operations[at].operands})
        if flags := control.reuse_of(self.words[at]) & shown:
            self.words[at] &= ~(flags << REUSE_SHIFT)

    def _set(self, at: int, word: int) -> bool:
        """Take a word if its control fields are legal."""
        with suppress(Refused):
            self._program.codec.decode_compiled(word)
            self.words[at] = word
            self._touched.add(at)
            return True
        return False
