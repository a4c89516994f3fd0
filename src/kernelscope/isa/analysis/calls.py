"""Calls within a kernel. The caller puts the return address into a register, as a plain number."""

from kernelscope.isa.analysis.program import Program
from kernelscope.isa.bits import WORD_BYTES


def return_addresses(program: Program) -> dict[int, int]:
    """Find the instruction that makes each call's return address. Both are given by index, the call first."""
    found, previous = {}, -1
    for call in program.indices_of("CALL"):
        end = (call + 1) * WORD_BYTES
        makers = [at for at in range(previous + 1, call) if address_made_by(program, at) == end]
        # A constant may have the same value by chance. The return address is not touched before the call.
        makers = [at for at in makers if not _is_touched(program, at, call)] or makers
        if len(makers) > 1:
            target = call + (program.operations[call].distance or 0) // WORD_BYTES
            returns = (op for op in program.operations[target:] if op.mnemonic == "RET")
            link = next((op.reads for op in returns), 0)
            makers = [at for at in makers if program.operations[at].writes & link]
        if len(makers) == 1:
            found[call] = makers[0]
        previous = call
    return found


def address_made_by(program: Program, at: int) -> int | None:
    """Give the number that an instruction puts into a register, if that may be a code address."""
    op = program.operations[at]
    if op.mnemonic in ("LEPC", "ULEPC") and op.distance is not None:
        return at * WORD_BYTES + op.distance
    is_move = op.layout and op.layout.encoding.shape in ("MOV R,I", "UMOV UR,I")
    return program.number(at) if is_move and at * WORD_BYTES not in program.landmarks.relocated else None


def _is_touched(program: Program, maker: int, call: int) -> bool:
    written = program.operations[maker].writes
    return any((op.reads | op.writes) & written for op in program.operations[maker + 1 : call])


def is_plain_jump(program: Program, call: int) -> bool:
    """Tell a CALL with no return address that needs none: the compiler also jumps with CALL.REL, within a function."""
    op, address = program.operations[call], call * WORD_BYTES
    if op.distance is None or op.has_register or address in program.landmarks.relocated:
        return False
    return address + op.distance not in (0, *program.landmarks.functions)
