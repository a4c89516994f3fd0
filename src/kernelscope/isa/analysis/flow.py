"""The paths through a kernel. A subroutine is followed once for each call, so a return leads back to its own call."""

from collections import defaultdict
from collections.abc import Callable
from heapq import heappop, heappush
from itertools import pairwise
from typing import NamedTuple, TypeVar

from kernelscope.binary.loops import predecessors_of
from kernelscope.isa.analysis.calls import is_plain_jump, return_addresses
from kernelscope.isa.analysis.program import Operation, Program
from kernelscope.isa.bits import GUARD_MASK, GUARD_PT, WORD_BYTES

T = TypeVar("T")
_JUMPS = ("BRA", "JMP")
_INDIRECT = ("BRX", "BRXU", "JMX", "JMXU")
_ENDS = ("EXIT", "KILL", "RET", "RTT")
_TRANSFERS = frozenset((*_JUMPS, *_INDIRECT, *_ENDS, "CALL", "BPT"))
# Past this many instructions in copies of subroutines, all further calls share one copy.
_MAX_COPIED = 1 << 19
_KERNEL, _SHARED = -1, -2


class Exits(NamedTuple):
    """Where an instruction leads, by index: on in its function, and into subroutines."""

    next: tuple[int, ...]
    callees: tuple[int, ...] = ()


class Flow:
    """Basic blocks, each a range of instructions, with the blocks that can follow it. Block 0 is the entry."""

    def __init__(self, program: Program) -> None:
        self.program = program
        # The calls that leave this kernel's code, and the jumps whose targets are not known.
        self.external: set[int] = set()
        self.lost: set[int] = set()
        self.return_addresses = return_addresses(program)
        transfers = (at for at, op in enumerate(program.operations) if op.mnemonic in _TRANSFERS)
        self._exits = {at: self._exits_of(at) for at in transfers}
        self.blocks: list[range] = []
        self.successors: list[list[int]] = []
        self._build()
        self.predecessors = predecessors_of(self.successors)
        # The same edges between instructions, for walks of a few steps.
        self._after: dict[int, set[int]] = {block[-1]: set() for block in self.blocks}
        self._before: dict[int, set[int]] = {block.start: set() for block in self.blocks}
        for number, block in enumerate(self.blocks):
            for successor in self.successors[number]:
                self._after[block[-1]].add(self.blocks[successor].start)
                self._before[self.blocks[successor].start].add(block[-1])
        self.reached = sorted({at for block in set(self.blocks) for at in block})

    def _exits_of(self, at: int) -> Exits:
        program = self.program
        op, landmarks, address = program.operations[at], program.landmarks, at * WORD_BYTES
        onward = (at + 1,) if _is_conditional(op, program.words[at]) else ()
        target = () if op.distance is None else (at + op.distance // WORD_BYTES,)
        if op.mnemonic == "BPT":
            return Exits(onward if ".TRAP" in op.opcode else (at + 1,))
        if op.mnemonic in _ENDS:
            return Exits(onward)
        if op.mnemonic in _INDIRECT and address in landmarks.jump_tables:
            return Exits((*onward, *(one // WORD_BYTES for one in landmarks.jump_tables[address])))
        if op.mnemonic != "CALL":
            self.lost |= set() if target else {at}
            return Exits((*onward, *target))
        if not target or address in landmarks.relocated:
            self.external.add(at)
            return Exits((at + 1,))
        if op.has_register:
            return Exits(onward, tuple(sorted(start // WORD_BYTES for start in landmarks.functions)))
        if at not in self.return_addresses and is_plain_jump(program, at):
            return Exits((*onward, *target))
        return Exits(onward, target)

    def _build(self) -> None:
        size = len(self.program.words)
        starts = {to for at, exits in self._exits.items() for to in (at + 1, *exits.next, *exits.callees)}
        edges = sorted(start for start in {0, size, *starts} if 0 <= start <= size)
        spans = {start: range(start, end) for start, end in pairwise(edges)}
        numbers: dict[tuple[int, int], int] = {}
        # By context, which is the call that led here: where it returns to, and the blocks that return.
        sites: dict[int, set[tuple[int, int]]] = defaultdict(set)
        returning: dict[int, list[int]] = defaultdict(list)
        pending, copied = [(-1, _KERNEL, 0)], 0
        while pending:
            source, context, start = pending.pop()
            if start not in spans:
                continue
            number = numbers.setdefault((context, start), len(self.blocks))
            if source >= 0 and number not in self.successors[source]:
                self.successors[source].append(number)
            if number < len(self.blocks):
                continue
            self.blocks.append(block := spans[start])
            self.successors.append([])
            copied += len(block) * (context != _KERNEL)
            exits = self._exits.get(block[-1]) or Exits((block.stop,))
            pending += [(number, context, to) for to in exits.next]
            if exits.callees:
                inner, site = block[-1] if copied < _MAX_COPIED else _SHARED, (context, block.stop)
                pending += [(number, inner, to) for to in exits.callees]
                pending += [(earlier, *site) for earlier in returning[inner]]
                sites[inner].add(site)
            elif self.program.operations[block[-1]].mnemonic == "RET":
                returning[context].append(number)
                pending += [(number, *site) for site in sites[context]]

    def following(self, at: int) -> tuple[int, ...] | set[int]:
        """List the instructions that can run next."""
        return self._after.get(at, (at + 1,))

    def preceding(self, at: int) -> tuple[int, ...] | set[int]:
        """List the instructions that can have run last."""
        return self._before.get(at, (at - 1,))

    def solve(
        self,
        empty: T,
        through: Callable[[range, T], T],
        join: Callable[[T, T], T],
        *,
        along: Callable[[range, range, T], T] = lambda _source, _target, state: state,
        backward: bool = False,
    ) -> list[tuple[range, T]]:
        """Iterate a dataflow problem to its fixed point. Give each block with the state that enters it.

        `through` takes a state through a block, and `along` from one block to the next.
        """
        edges, sign = (self.predecessors, -1) if backward else (self.successors, 1)
        states = [empty] * len(self.blocks)
        heap = sorted((sign * block.start, number) for number, block in enumerate(self.blocks))
        queued = set(range(len(self.blocks)))
        while heap:
            queued.remove(number := heappop(heap)[1])
            state = through(self.blocks[number], states[number])
            for other in edges[number]:
                joined = join(states[other], along(self.blocks[number], self.blocks[other], state))
                if joined != states[other]:
                    states[other] = joined
                    if other not in queued:
                        queued.add(other)
                        heappush(heap, (sign * self.blocks[other].start, other))
        return list(zip(self.blocks, states, strict=True))


def _is_conditional(op: Operation, word: int) -> bool:
    """A second predicate, or the mask of BRA.DIV and BRA.CONV, is a condition too."""
    tests = any(operand.file in ("P", "UP") for operand in op.operands)
    return word & GUARD_MASK != GUARD_PT or tests or ".DIV" in op.opcode or ".CONV" in op.opcode
