"""What an edit may not do. nvdisasm reads such words without complaint, and the GPU would fault on them.

Each check yields instructions by index, with the rest of a sentence about their line.
"""

from collections.abc import Iterable, Iterator

from kernelscope.isa import Refused, registers
from kernelscope.isa.analysis.liveness import SPARE_REGISTERS
from kernelscope.isa.analysis.program import Program
from kernelscope.isa.bits import WORD_BYTES
from kernelscope.isa.image import Image
from kernelscope.isa.moving.moves import Moves

_MAX_REGISTERS, _REGISTERS_PER_BLOCK = 255, 1 << 16
_MAX_ALIGNMENT = 4
_LAST_NAMED_BARRIER = 15
# Their barriers, and the waits for those, guard memory and no register.
_ORDERING = ("LDGDEPBAR", "UTMACMDFLUSH", "FENCE", "MEMBAR", "ERRBAR", "SYNCS.EXCH", "SYNCS.CCTL")

Refusals = Iterator[tuple[int, str]]


def unfillable(after: Program, open_lines: Iterable[int]) -> Refusals:
    """Control fields can be chosen only for an instruction whose pipe is known, among instructions that are."""
    is_covered = all(op.layout for op in after.operations)
    for at in open_lines:
        if not is_covered or not after.operations[at].pipe:
            why = "its latency is not known" if is_covered else "the spec does not cover the whole kernel"
            yield at, f"must say how long the instruction stalls, as in `; stall=15 yield`: {why}"
        elif after.operations[at].opcode.startswith(_ORDERING):
            yield (
                at,
                "orders memory, so its control fields cannot be filled in. Copy them from compiled code, with the "
                "wait or DEPBAR that follows there",
            )


def bad_operands(before: Program, after: Program, moves: Moves) -> Refusals:
    """Check jumps and the alignment of registers. An operand that the compiler wrote is right."""
    size = len(after.words) * WORD_BYTES
    for at, (op, origin) in enumerate(zip(after.operations, moves.origins, strict=True)):
        was = before.operations[origin // WORD_BYTES] if origin is not None else None
        target = at * WORD_BYTES + (op.distance or 0)
        if target not in range(0, size, WORD_BYTES) and not (
            was and was.distance == op.distance and moves.is_still
        ):
            yield at, f"leads to {target:#x}, where the kernel has no instruction. Use a label"
        for operand in op.operands if not was or was.operands != op.operands else ():
            step = min(1 << operand.width.bit_length() >> 1, _MAX_ALIGNMENT)
            if operand.first % step and not (was and operand in was.operands):
                run = f"{operand.width} registers from {operand.file}{operand.first}"
                yield at, f"uses {run}. They must start at a multiple of {step}"


def new_barriers(before: Program, after: Program) -> Refusals:
    """The kernel is given as many named barriers as it was compiled with."""

    def numbers(program: Program) -> Iterator[tuple[int, int]]:
        for at, op in enumerate(program.operations):
            if op.layout and op.mnemonic == "BAR" and op.layout.slots:
                slot = op.layout.slots[0]
                yield at, int(slot.read(program.words[at])) if slot.field.kind == "I" else _LAST_NAMED_BARRIER

    given = max((number + 1 for _, number in numbers(before)), default=0)
    for at, number in numbers(after):
        if number >= given:
            yield at, f"names BAR number {number}, and the kernel was given {given} named barriers"


def raise_register_count(image: Image, before: Program, after: Program) -> None:
    """Give each thread the registers that the edit needs, if the kernel's launch bounds allow that."""
    used = _registers_used(after)
    needed = used + SPARE_REGISTERS
    if used <= _registers_used(before) or needed <= image.registers:
        return
    # Registers are allocated 8 a thread at a time, for warps in multiples of 4 (128 threads).
    most = min(_MAX_REGISTERS, _REGISTERS_PER_BLOCK // (-(-(image.max_threads or 1) // 128) * 128) // 8 * 8)
    if before.indices_of("USETMAXREG"):
        most = max(image.registers, _registers_used(before) + SPARE_REGISTERS)
    if needed > most:
        raise Refused(
            f"it now uses R{used - 1}, but this kernel's registers can only go up to R{most - SPARE_REGISTERS - 1}"
        )
    image.set_registers(needed)


def _registers_used(program: Program) -> int:
    used = 0
    for op in program.operations:
        used |= op.reads | op.writes
    return (used & registers.register_set("R")).bit_length()
