"""Finds results of fixed latency that are used before the stall counts between have added up to it."""

from collections.abc import Callable, Iterator
from functools import cache
from heapq import heappop, heappush

from kernelscope.isa import control, registers
from kernelscope.isa.analysis.flow import Flow
from kernelscope.isa.analysis.hazard import Fault
from kernelscope.isa.analysis.latencies import ADDEND, GUARD, OTHER, OVERWRITE, latency_table
from kernelscope.isa.analysis.program import Operation

# From a producer's opcode, the register file, the consumer's opcode and its use, to cycles.
Needed = Callable[[str, str, str, str], int]


def _has_fixed_latency(op: Operation) -> bool:
    """Tell whether stall counts guard some use of an instruction's result."""
    return bool(op.writes and (not op.pipe or not op.pipe.variable or op.pipe.forwards))


def early_uses(flow: Flow) -> Iterator[Fault]:
    """Check each result against the spec's latencies."""
    table = latency_table(flow.program.codec)
    return early_uses_by(flow, table.longest, table.needed)


def early_uses_by(flow: Flow, longest: Callable[[str, str], int], needed: Needed) -> Iterator[Fault]:
    """Check each result against any latencies. `longest` bounds `needed` for a producer and a register file."""
    longest, needed = cache(longest), cache(needed)
    program = flow.program
    operations = program.operations
    for cause in flow.reached:
        producer = operations[cause]
        for result in producer.operands if _has_fixed_latency(producer) else ():
            if "W" not in result.access:
                continue
            horizon = longest(producer.opcode, result.file)
            for at, distance, some in users(flow, cause, result.registers, horizon):
                consumer = operations[at]
                if producer.pipe and producer.pipe.variable and consumer.pipe is not producer.pipe:
                    continue
                uses = (
                    (needed(producer.opcode, result.file, consumer.opcode, use), clash)
                    for use, clash in _uses(consumer, some)
                )
                cycles, clash = max(uses)
                if distance < cycles:
                    reason = (
                        f"{registers.first_name(clash)} comes {cycles} cycles after {program.name(cause)}, and the "
                        f"stall counts from there add up to {distance}"
                    )
                    yield Fault(at, cause, "stall", clash, reason, short=cycles - distance)


def users(flow: Flow, cause: int, result: int, horizon: int) -> Iterator[tuple[int, int, int]]:
    """Walk the shortest paths on from an instruction. Give each that touches its result, when, and which part."""
    stalls = flow.program.stalls
    operations, opposite = flow.program.operations, -flow.program.operations[cause].condition
    barrier = control.barrier_at(flow.program.words[cause], control.WRITE_SHIFT)
    if stalls[cause] >= horizon:
        return
    heap, seen = sorted((stalls[cause], at, result) for at in flow.following(cause)), set()
    while heap:
        distance, at, some = heappop(heap)
        if at in seen or (barrier and control.waits_of(flow.program.words[at]) & barrier):
            continue
        seen.add(at)
        op = operations[at]
        if (op.reads | op.writes) & some and not (
            opposite and op.condition == opposite and not op.guard & some
        ):
            yield at, distance, some
            some &= ~op.writes
        distance += stalls[at]
        if some and distance < horizon and at not in flow.external:
            for later in flow.following(at):
                heappush(heap, (distance, later, some))


def _uses(op: Operation, some: int) -> Iterator[tuple[str, int]]:
    """Name each way in which an instruction touches some registers."""
    if op.guard & some:
        yield GUARD, op.guard
    pipe = op.pipe.name if op.pipe else OTHER
    for operand in op.operands:
        if clash := operand.registers & some:
            is_addend = pipe.startswith("imad_") and operand.width == 2
            yield OVERWRITE if "R" not in operand.access else ADDEND if is_addend else pipe, clash
