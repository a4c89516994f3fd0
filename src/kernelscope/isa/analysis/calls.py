"""Calls within a kernel. The return address is put into a register as a plain number."""

from collections import defaultdict

from kernelscope.isa.analysis.program import Operation, Program
from kernelscope.isa.bits import WORD_BYTES

_COPIES = (("MOV", "MOV R,R"), ("IMAD.U32", "IMAD R,R,R,R"))


def return_addresses(program: Program) -> dict[int, list[int]]:
    """Find the instructions that make each call's return address, all by index. A call with none is left out."""
    found, previous = {}, -1
    callers: dict[int, set[int]] = defaultdict(set)
    for call in program.indices_of("CALL"):
        callers[_target(program, call)].add((call + 1) * WORD_BYTES)
    inside = {start: _made_by_callee(program, start, ends) for start, ends in callers.items()}
    for call in program.indices_of("CALL"):
        end, target = (call + 1) * WORD_BYTES, _target(program, call)
        makers = inside[target] or _made_by_caller(program, range(previous + 1, call), target)
        if makers and all(address_made_by(program, at) == end for at in makers):
            found[call] = makers
        previous = call
    return found


def _target(program: Program, call: int) -> int:
    op = program.operations[call]
    return -1 if op.distance is None or op.has_register else call + op.distance // WORD_BYTES


def _made_by_caller(program: Program, before: range, target: int) -> list[int]:
    call = before.stop
    makers = [at for at in before if address_made_by(program, at) == (call + 1) * WORD_BYTES]
    # A constant may have the same value by chance. The return address is not touched before the call.
    makers = [at for at in makers if not _is_touched(program, at, call)] or makers
    if len(makers) > 1:
        link = next((op.reads for op in program.operations[max(target, 0) :] if op.mnemonic == "RET"), 0)
        makers = [at for at in makers if program.operations[at].writes & link]
    return makers if len(makers) == 1 else []


def _made_by_callee(program: Program, start: int, ends: set[int]) -> list[int]:
    """A subroutine with one caller may make the return address itself, before each of its RETs."""
    functions = program.landmarks.functions
    if start * WORD_BYTES not in functions:
        return []
    stop = min([len(program.words), *(at // WORD_BYTES for at in functions if at > start * WORD_BYTES)])
    makers, last_writer = set(), dict[int, int]()
    for at in range(start, stop):
        op = program.operations[at]
        if op.mnemonic == "RET":
            maker = next((last_writer.get(one.first) for one in op.operands if one.file == "R"), None)
            if maker is None or address_made_by(program, maker) not in ends:
                return []
            makers.add(maker)
        for operand in op.operands:
            if operand.file == "R" and "W" in operand.access:
                writer = last_writer.get(op.operands[1].first, at) if _is_copy(op) else at
                last_writer |= dict.fromkeys(range(operand.first, operand.first + operand.width), writer)
    return sorted(makers)


def _is_copy(op: Operation) -> bool:
    """Tell `MOV R2, R4` and `IMAD.MOV.U32 R2, RZ, RZ, R4`."""
    if not op.layout or (op.opcode, op.layout.encoding.shape) not in _COPIES:
        return False
    return [operand.field for operand in op.operands] == [0, len(op.layout.slots) - 1]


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
