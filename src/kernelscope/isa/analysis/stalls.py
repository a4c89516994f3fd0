"""Finds registers that are used before the stall counts between have added up to a fixed latency."""

from collections.abc import Callable, Iterator
from functools import cache
from heapq import heappop, heappush

from kernelscope.isa import control, registers
from kernelscope.isa.analysis.flow import Flow
from kernelscope.isa.analysis.hazard import Fault
from kernelscope.isa.analysis.latencies import ADDEND, GUARD, ITSELF, OTHER, OVERWRITE, SOURCES, latency_table
from kernelscope.isa.analysis.program import Operation

# From a producer's opcode, the register file, the consumer's opcode and its use, to cycles.
Needed = Callable[[str, str, str, str], int]


def early_uses(flow: Flow) -> Iterator[Fault]:
    """Check each result against the spec's latencies."""
    table = latency_table(flow.program.codec)
    return early_uses_by(flow, table.longest, table.needed)


def short_stalls(flow: Flow) -> Iterator[Fault]:
    """Check the branches and waits, which need cycles that no register shows."""
    program, table = flow.program, latency_table(flow.program.codec)
    for at in flow.reached:
        least = table.uses(program.operations[at].opcode, ITSELF).get(OTHER, 0)
        if (short := least - program.stalls[at]) > 0:
            reason = f"{program.name(at)} needs {least} cycles to take effect. Give it stall={least}"
            yield Fault(at, at, "stall", 0, reason, short=short)


def early_uses_by(flow: Flow, longest: Callable[[str, str], int], needed: Needed) -> Iterator[Fault]:
    """Check each result against any latencies. `longest` bounds `needed` for a producer and a register file."""
    longest, needed = cache(longest), cache(needed)
    program = flow.program
    for cause in flow.reached:
        producer = program.operations[cause]
        for file, guarded in _guarded(producer):
            for at, distance, some in users(flow, cause, guarded, longest(producer.opcode, file)):
                consumer = program.operations[at]
                needs = (
                    (needed(producer.opcode, file, consumer.opcode, use), clash)
                    for use, clash in _uses(producer, file, consumer, some)
                )
                cycles, clash = max(needs, default=(0, 0))
                if distance < cycles:
                    verb = "is read for" if file == SOURCES else "comes"
                    reason = (
                        f"{registers.first_name(clash)} {verb} {cycles} cycles after {program.name(cause)}, and the "
                        f"stall counts from there add up to {distance}"
                    )
                    yield Fault(at, cause, "stall", clash, reason, short=cycles - distance)


def _guarded(op: Operation) -> Iterator[tuple[str, int]]:
    """Give the registers of an instruction that stall counts guard, each run with its file or SOURCES."""
    if not op.pipe or not op.pipe.variable or op.pipe.forwards:
        yield from ((operand.file, operand.registers) for operand in op.operands if "W" in operand.access)
    if op.pipe and op.pipe.name == "mma":
        yield SOURCES, op.reads & ~op.writes & registers.register_set("R")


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


def _uses(producer: Operation, file: str, op: Operation, some: int) -> Iterator[tuple[str, int]]:
    """Name each way in which an instruction touches some registers, if stall counts must cover it."""
    pipe, is_same_pipe = op.pipe.name if op.pipe else OTHER, op.pipe is producer.pipe
    if producer.pipe and producer.pipe.variable and not is_same_pipe:
        return
    if file == SOURCES:
        # A write of variable latency comes late enough.
        if op.writes & some and not is_same_pipe and not (op.pipe and op.pipe.variable):
            yield OVERWRITE, op.writes & some
        return
    if op.guard & some:
        yield GUARD, op.guard
    for operand in op.operands:
        if not (clash := operand.registers & some):
            continue
        if "R" in operand.access:
            yield ADDEND if pipe.startswith("imad_") and operand.width == 2 else pipe, clash
        elif not is_same_pipe:
            yield OVERWRITE, clash
