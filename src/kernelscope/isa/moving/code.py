"""The addresses in a kernel's instructions: return addresses, function pointers and distances to its start."""

from collections.abc import Collection, Iterator

from kernelscope.isa import Refused
from kernelscope.isa.analysis.calls import address_made_by, is_plain_jump, return_addresses
from kernelscope.isa.analysis.program import Program
from kernelscope.isa.bits import OPERATION_MASK, WORD_BYTES, opcode_of
from kernelscope.isa.moving.moves import Moves
from kernelscope.isa.moving.pointers import immediate_pointers

# Bits 0-8 of CALL, BSSY, BRA, WARPSYNC, BRX, JMP, JMX, LEPC, RET, BRXU and JMXU, which are alike on all targets.
_ADDRESSING = {0x143, 0x144, 0x145, 0x147, 0x148, 0x149, 0x14A, 0x14C, 0x14E, 0x150, 0x158, 0x159}
_TABLE_JUMPS = ("BRX", "BRXU")
_ABSOLUTE_JUMPS = ("JMP", "JMX", "JMXU")


def with_moved_addresses(
    before: Program, after: Program, moves: Moves, relocated_ends: Collection[int]
) -> list[int]:
    """Return the new words with their addresses moved. `relocated_ends` has the addresses that the loader puts in."""
    words = list(after.words)
    for at, value in _new_values(before, after, moves, relocated_ends):
        layout = after.operations[at].layout
        if layout:
            slot = [slot for slot in layout.slots if slot.field.kind in ("I", "L")][-1]
            words[at] = words[at] & ~slot.mask | slot.write(value)
    return words


def _new_values(
    before: Program, after: Program, moves: Moves, relocated_ends: Collection[int]
) -> Iterator[tuple[int, int]]:
    def unchanged(old: int) -> Iterator[int]:
        """Yield the copies of an instruction whose number the user has left alone."""
        for new in moves.copies.get(old * WORD_BYTES, ()):
            at = new // WORD_BYTES
            if after.operations[at].layout is before.operations[old].layout and after.number(
                at
            ) == before.number(old):
                yield at

    for old in immediate_pointers(before):
        yield from ((at, moves.entry(before.number(old) or 0)) for at in unchanged(old))
    makers = return_addresses(before)
    for call in before.indices_of("CALL"):
        end, copies = (call + 1) * WORD_BYTES, moves.copies.get(call * WORD_BYTES, [])
        if call in makers:
            for at in (at for maker in makers[call] for at in unchanged(maker) if copies):
                # Of a copied call, each copy has its own.
                new = next((address for address in copies if address > at * WORD_BYTES), copies[0])
                is_relative = after.operations[at].distance is not None
                yield at, new + WORD_BYTES - at * WORD_BYTES * is_relative
        elif (
            copies not in ([], [call * WORD_BYTES])
            and end not in relocated_ends
            and not is_plain_jump(before, call)
        ):
            raise Refused(
                f"the return address of the CALL at {call * WORD_BYTES:#x} cannot be found, so it cannot move"
            )
    for old, op in enumerate(before.operations):
        address = old * WORD_BYTES
        if op.mnemonic == "LEPC" and op.distance is None:
            yield from (
                (at, moves.instruction(address, "a MOV names")) for at in unchanged(_own_address(before, old))
            )
        elif op.mnemonic in _TABLE_JUMPS and address not in before.landmarks.relocated:
            # The table's entries count from here, which is the kernel's start.
            base = moves.entry(address + WORD_BYTES + (before.number(old) or 0))
            yield from ((at, base - (at + 1) * WORD_BYTES) for at in unchanged(old))
    for at, op in enumerate(after.operations):
        if op.mnemonic in ("RET", "CALL") and op.has_register and op.distance is not None:
            # The register counts from the kernel's start, even where lines were put before its label.
            origin = moves.origins[at]
            if origin is None or before.operations[origin // WORD_BYTES].distance == -origin:
                yield at, -at * WORD_BYTES


def unmovable(
    before: Program, after: Program, moves: Moves, relocated_ends: Collection[int]
) -> Iterator[tuple[int, str]]:
    """Yield the new instructions, by index, that would lead astray, each with the reason."""
    makers = return_addresses(after)
    for at, (op, origin) in enumerate(zip(after.operations, moves.origins, strict=True)):
        was = before.operations[origin // WORD_BYTES] if origin is not None else None
        is_new = not was or was.mnemonic != op.mnemonic
        if (
            not op.layout
            and opcode_of(after.words[at]) & OPERATION_MASK in _ADDRESSING
            and not moves.is_still
        ):
            yield (
                at,
                "may hold a code address, and the spec does not cover it. Solve the whole target, or move no line",
            )
        elif op.mnemonic in (*_TABLE_JUMPS, *_ABSOLUTE_JUMPS) and (is_new or not moves.is_still):
            if op.mnemonic in _ABSOLUTE_JUMPS or at * WORD_BYTES not in after.landmarks.jump_tables:
                yield at, f"is a {op.mnemonic} whose targets the cubin does not list, so they cannot be moved"
        elif op.mnemonic == "CALL" and at not in makers and not is_plain_jump(after, at):
            is_relocated = origin is not None and origin + WORD_BYTES in relocated_ends
            if is_new or (origin != at * WORD_BYTES and not is_relocated):
                yield (
                    at,
                    "is a CALL without a return address. Put `MOV R20, .Lback` before it, and `.Lback:` after it",
                )


def _own_address(program: Program, lepc: int) -> int:
    """Before sm_90, LEPC has no offset. A MOV before the next call holds its address, to be subtracted."""
    for at in range(lepc + 1, len(program.words)):
        if address_made_by(program, at) == lepc * WORD_BYTES:
            return at
        if program.operations[at].mnemonic == "CALL":
            break
    raise Refused(f"what the LEPC at {lepc * WORD_BYTES:#x} is used for cannot be found, so no line can move")
