"""Finds registers that are used while an instruction of variable latency may still write or read them."""

from collections import deque
from collections.abc import Collection, Iterator
from typing import NamedTuple

from kernelscope.core.targets import sm_number
from kernelscope.isa import control, registers
from kernelscope.isa.analysis.flow import Flow
from kernelscope.isa.analysis.hazard import Fault, Kind
from kernelscope.isa.analysis.pipes import Pipe
from kernelscope.isa.analysis.program import Operation, Program
from kernelscope.isa.analysis.stalls import users
from kernelscope.isa.control import READ_SHIFT, WRITE_SHIFT

# wgmma has a scoreboard of its own, which nvdisasm calls gsb0. Here it is one more barrier.
GSB0 = control.BARRIERS
_GSB0_TEXT = "gsb0"
_UNKNOWN_PIPE = Pipe("unknown", "")
_PREDICATES = registers.register_set("P") | registers.register_set("UP")
# A barrier's counter rises a cycle after the instruction that sets it has been issued.
_BARRIER_DELAY = 2
# Threads from other paths join and leave at these, and the compiler waits for every barrier first.
_COLLECTIVE = ("WARPSYNC.COLLECTIVE", "ENDCOLLECTIVE")


class Pending(NamedTuple):
    """What is common to some registers in flight, which are results or else sources."""

    is_result: bool
    pipe: Pipe
    # As `Operation.condition`, for as long as the guard keeps its value.
    condition: int
    # A wait for any of these ends it.
    barriers: int
    # For each barrier that a `DEPBAR.LE` counts: how many instructions have set it since the first that covers this.
    ages: tuple[int, ...]
    # With no barrier of its own, it is covered by those of later instructions in its queue.
    is_borrowing: bool
    # Whether the instruction is a traced one. To name it would let the state grow with the kernel.
    is_traced: bool


State = dict[Pending, int]


class Scoreboard:
    """Follows what is pending along all paths. A fault's cause is among the `traced` only if it truly is."""

    def __init__(self, flow: Flow, traced: Collection[int] = ()) -> None:
        self._flow, self._program, self._traced = flow, flow.program, traced
        program = flow.program
        self._depbars = {
            at: _depbar(program, at) for at, op in enumerate(program.operations) if "DEPBAR" in op.opcode
        }
        limits = [limit for _, limit in self._depbars.values() if limit]
        self._counted = sorted({barrier for barrier, _ in limits})
        self._oldest = max((count for _, count in limits), default=0)
        # NVIDIA's code for these targets takes a block barrier to end what `_is_drained` names.
        self._draining = ("BAR.SYNC", "BAR.RED") if sm_number(program.codec.arch) < 90 else ()
        # Other code takes over at these, which knows nothing of what is pending.
        self._handovers = set(flow.external)
        if not program.indices_of("EXIT"):
            self._handovers |= {
                at for at, op in enumerate(program.operations) if op.mnemonic == "RET" and op.distance is None
            }
        self._found: dict[tuple[int, bool, bool], tuple[Pending, int]] = {}
        self._states = flow.solve(State(), self._through, _joined, along=self._along)

    @property
    def counted(self) -> int:
        """The barriers whose counts matter, so that nothing may be added to them."""
        return sum(1 << barrier for barrier in self._counted)

    def in_flight(self) -> list[int]:
        """Give the registers that are pending before each instruction."""
        busy = [0] * len(self._program.words)
        for block, state in self._states:
            for at in block:
                for some in state.values():
                    busy[at] |= some
                state = self._through(range(at, at + 1), state)
        return busy

    def faults(self) -> Iterator[Fault]:
        """Yield each use that comes too early."""
        for (at, is_result, _), (pending, clash) in self._found.items():
            cause, longest = self._cause(at, pending, clash), pending.pipe.longest
            if not longest or any(user == at for user, _, _ in users(self._flow, cause, clash, longest)):
                yield self._fault(at, cause, pending, clash, is_result)
        for at in self._flow.reached:
            word = self._program.words[at]
            barriers = control.barrier_at(word, WRITE_SHIFT) | control.barrier_at(word, READ_SHIFT)
            if barriers and (short := _BARRIER_DELAY - self._program.stalls[at]) > 0:
                for later in self._flow.following(at):
                    if early := control.waits_of(self._program.words[later]) & barriers:
                        reason = (
                            f"barrier {early.bit_length() - 1} is waited for before {self._program.name(at)} has "
                            f"raised it. Give that instruction stall={_BARRIER_DELAY}"
                        )
                        op = self._program.operations[at]
                        yield Fault(later, at, "barrier-stall", op.writes or op.reads, reason, short=short)

    def _through(self, block: range, state: State) -> State:
        words, operations = self._program.words, self._program.operations
        for at in block:
            op, word = operations[at], words[at]
            if state:
                waits, limit = self._depbars.get(at, (0, None))
                if (waits := waits | control.waits_of(word)) or limit:
                    state = {p: some for p, some in state.items() if not self._has_ended(p, waits, limit)}
                if op.opcode.startswith(self._draining):
                    state = {p: some for p, some in state.items() if not _is_drained(p)}
                state = self._after_use(at, op, state)
            pipe = op.pipe or _UNKNOWN_PIPE
            if pipe.variable or control.barrier_at(word, WRITE_SHIFT) or control.barrier_at(word, READ_SHIFT):
                state = self._after_issue(at, pipe, state)
        return state

    def _along(self, source: range, target: range, state: State) -> State:
        """A loop that polls ends where its guard is false, so the load under that guard has not been issued."""
        branch = self._program.operations[source[-1]]
        is_plain_loop = branch.mnemonic == "BRA" and (branch.distance or 0) < 0 and not branch.operands
        if is_plain_loop and branch.condition and target.start == source.stop:
            return {pending: some for pending, some in state.items() if pending.condition != branch.condition}
        return state

    def _has_ended(self, pending: Pending, waits: int, limit: tuple[int, int] | None) -> bool:
        if (
            limit
            and pending.barriers >> limit[0] & 1
            and pending.ages[self._counted.index(limit[0])] >= limit[1]
        ):
            return True
        return bool(pending.barriers & waits)

    def _after_use(self, at: int, op: Operation, state: State) -> State:
        """Note the clashes. Each is dropped from the state, so that one missing wait is reported once."""
        if at in self._handovers:
            for pending, some in state.items():
                if some and (pending.barriers or not pending.is_result):
                    self._found.setdefault((at, pending.is_result, pending.is_traced), (pending, some))
            return {}
        if op.opcode.startswith(_COLLECTIVE):
            for pending, some in state.items():
                if some and not pending.is_borrowing and pending.barriers != 1 << GSB0:
                    self._found.setdefault((at, pending.is_result, pending.is_traced), (pending, some))
            state = {p: some for p, some in state.items() if p.is_borrowing or p.barriers == 1 << GSB0}
        touched = op.reads | op.writes
        for pending, some in list(state.items()):
            if some & touched and (clash := some & _at_risk(op, pending)):
                self._found.setdefault((at, pending.is_result, pending.is_traced), (pending, clash))
                state = {**state, pending: some & ~clash}
        if op.writes & _PREDICATES and any(abs(pending.condition) & op.writes for pending in state):
            changed: State = {}
            for pending, some in state.items():
                _add(
                    changed,
                    pending._replace(condition=0) if abs(pending.condition) & op.writes else pending,
                    some,
                )
            return changed
        return state

    def _after_issue(self, at: int, pipe: Pipe, state: State) -> State:
        op, word = self._program.operations[at], self._program.words[at]
        write = control.barrier_at(word, WRITE_SHIFT) | _sets_gsb0(op, word) << GSB0
        read = control.barrier_at(word, READ_SHIFT)
        after = self._covered(state, pipe, write, read) if write | read else dict(state)
        # An atomic's predicate tells only which memory the address is in, and is known once that is read.
        early = op.writes & _PREDICATES if op.mnemonic == "ATOM" else 0
        condition, ages = 0 if op.guard & op.writes else op.condition, (0,) * len(self._counted)
        for is_result, some, own, barriers in (
            (True, op.writes & ~early, write, write),
            (True, early, read, read | write),
            (False, _late_sources(op), read, read or write),
        ):
            # BAR can have a barrier too, and so can an MMA, for the slower chips that also run its code.
            if pipe.variable or own:
                _add(
                    after,
                    Pending(is_result, pipe, condition, barriers, ages, not own, at in self._traced),
                    some,
                )
        return after

    def _covered(self, state: State, pipe: Pipe, write: int, read: int) -> State:
        """Let an instruction's barriers cover what is ahead of it in its queue, and count them."""
        after: State = {}
        for pending, some in state.items():
            if not pending.is_borrowing:
                covering = 0
            elif pending.is_result:
                covering = write if pipe.in_order and pending.pipe is pipe else 0
            else:
                covering = write | read if pipe.shares_queue(pending.pipe) else 0
            ages = tuple(
                min(age + ((pending.barriers & (write | read)) >> barrier & 1), self._oldest)
                for barrier, age in zip(self._counted, pending.ages, strict=True)
            )
            _add(after, Pending(*pending[:3], pending.barriers | covering, ages, *pending[5:]), some)
        return after

    def _cause(self, at: int, pending: Pending, clash: int) -> int:
        """Search backward for the nearest instruction that can have left these registers pending."""
        words, seen, queue = self._program.words, set(), deque([at])
        shift = WRITE_SHIFT if pending.is_result else READ_SHIFT
        while queue:
            for earlier in self._flow.preceding(queue.popleft()):
                op, own = self._program.operations[earlier], control.barrier_at(words[earlier], shift)
                is_alike = (op.pipe or _UNKNOWN_PIPE) is pending.pipe and not own & ~pending.barriers
                is_alike = is_alike and (earlier in self._traced) == pending.is_traced
                if is_alike and (op.writes if pending.is_result else op.reads) & clash:
                    return earlier
                is_over = not pending.is_borrowing and control.waits_of(words[earlier]) & pending.barriers
                if earlier not in seen and not is_over:
                    seen.add(earlier)
                    queue.append(earlier)
        return at

    def _fault(self, at: int, cause: int, pending: Pending, clash: int, is_result: bool) -> Fault:
        op, name = self._program.operations[cause], self._program.name(cause)
        clash = clash & (op.writes if is_result else op.reads) or clash
        word, register = self._program.words[cause], registers.first_name(clash)
        own = control.barrier_at(word, WRITE_SHIFT if is_result else READ_SHIFT) & pending.barriers
        barrier = (own or pending.barriers).bit_length() - 1
        is_plain = is_result or not self._program.operations[at].writes & clash
        state = f"{register} is pending" if is_plain else f"{register} is overwritten while it is pending"
        role = f"{name} writes it" if is_result else f"{name} reads it"
        if barrier == GSB0:
            reason = f"{state} on gsb0: {role}. Put a WARPGROUP.DEPBAR first"
        elif barrier < 0 and pending.pipe.name == "gmma":
            reason = f"{state} on no barrier: {role}. Use it after the wgmma with gsb0 and a WARPGROUP.DEPBAR"
        elif barrier >= 0:
            reason = f"{state} on barrier {barrier}: {role}. Add wait={barrier}"
        else:
            field = "write" if is_result else "read"
            reason = f"{state} on no barrier: {role}. Give that instruction {field}=N, and add wait=N here"
        kind: Kind = "write-barrier" if is_result else "read-barrier"
        return Fault(at, cause, kind, clash, reason, 1 << barrier if barrier >= 0 else 0)


def _at_risk(op: Operation, pending: Pending) -> int:
    """Give the registers that an instruction must not have in common with something pending."""
    if op.condition and op.condition == -pending.condition:
        return op.guard if pending.is_result else 0
    if not pending.is_result:
        is_queued = op.pipe and op.pipe.shares_queue(pending.pipe)
        can_overtake = op.pipe and op.pipe.overtakes and op.pipe is not pending.pipe
        return 0 if is_queued and not can_overtake else op.writes
    if op.pipe is pending.pipe and not op.pipe.variable:
        return 0
    if op.pipe is pending.pipe and (op.pipe.in_order or op.mnemonic == "LDG"):
        return op.guard if op.pipe.forwards else op.reads
    return op.reads | op.writes


def _is_drained(pending: Pending) -> bool:
    return pending.pipe.name == "shared" if pending.is_result else pending.pipe.source_queue == "memory"


def _late_sources(op: Operation) -> int:
    """Predicates are read at issue, and so are the uniform registers of an instruction that is not uniform itself."""
    is_uniform = op.mnemonic.startswith("U")
    return op.reads & registers.register_set("UR" if is_uniform else "R") & ~op.writes


def _sets_gsb0(op: Operation, word: int) -> bool:
    return bool(op.layout and op.mnemonic.endswith("GMMA") and _GSB0_TEXT in (op.layout.marks(word) or ()))


def _depbar(program: Program, at: int) -> tuple[int, tuple[int, int] | None]:
    """Give the barriers that a DEPBAR waits for in full, and one that may stay at a count, with that count."""
    op, word = program.operations[at], program.words[at]
    if not op.layout:
        return 0, None
    listed = "".join(mark for mark in op.layout.marks(word) or () if mark.startswith("{"))
    waits = sum(1 << barrier for barrier in range(control.BARRIERS) if str(barrier) in listed)
    numbers = {
        slot.field.kind: int(slot.read(word)) for slot in op.layout.slots if slot.field.kind in ("SB", "I")
    }
    barrier, count = numbers.get("SB", GSB0 if op.mnemonic == "WARPGROUP" else -1), numbers.get("I", 0)
    if barrier < 0:
        return waits, None
    return (waits, (barrier, count)) if count > 0 else (waits | 1 << barrier, None)


def _add(state: State, pending: Pending, some: int) -> None:
    if some:
        state[pending] = state.get(pending, 0) | some


def _joined(first: State, second: State) -> State:
    joined = dict(first)
    for pending, some in second.items():
        _add(joined, pending, some)
    return joined
