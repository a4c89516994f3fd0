"""Runs all checks on a kernel, and says what they could not cover."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import msgspec

from kernelscope.isa import registers
from kernelscope.isa.analysis.flow import Flow
from kernelscope.isa.analysis.hazard import Fault
from kernelscope.isa.analysis.latencies import LatencyTable, latency_table
from kernelscope.isa.analysis.program import Program
from kernelscope.isa.analysis.reuse import stale_reads
from kernelscope.isa.analysis.scoreboard import Scoreboard
from kernelscope.isa.analysis.stalls import early_uses, short_stalls
from kernelscope.isa.bits import WORD_BYTES
from kernelscope.isa.codec import Codec
from kernelscope.isa.image import Code

_UNCOVERED = "words that the spec does not cover"
_NO_PIPE = "instructions that are not known to have a fixed or a variable latency"
_NO_ROLES = "what is written by instructions whose operands the spec has no roles for"
_NO_LATENCY = "the stall counts after instructions whose latency is not known"
_EXTERNAL = "the functions that are called outside this code"
_LOST = "the paths after jumps whose targets are not known"
_HABIT = "Stall counts were held against the least that NVIDIA's compiler leaves"
_MEASURE = "On the GPU, run: kernelscope isa measure --spec SPEC"
_MAX_NAMES = 8


class Hazard(msgspec.Struct, kw_only=True):
    """The instruction at `address` may use a wrong value of `register`, because of the one at `cause`.

    `kind` is write-barrier, read-barrier, barrier-stall, stall or reuse. `line` is for a kernel given as text.
    """

    kernel: str
    address: int
    register: str | None
    kind: str
    instruction: str
    cause: int
    reason: str
    line: int | None = None


class Checked(msgspec.Struct):
    """The hazards of some kernels, and what the check could not cover."""

    arch: str
    kernels: int
    instructions: int
    hazards: list[Hazard]
    left_out: list[str]


def check_code(codec: Codec, kernels: Iterable[Code]) -> Checked:
    """Check kernels, one at a time."""
    checked = Checked(codec.arch, 0, 0, [], [])

    def flows() -> Iterator[Flow]:
        for kernel in kernels:
            flow = Flow(Program(codec, kernel.words, kernel.landmarks))
            checked.kernels += 1
            checked.instructions += len(kernel.words)
            checked.hazards += [as_hazard(kernel.name, flow.program, fault) for fault in find_faults(flow)]
            yield flow

    checked.left_out = left_out(codec, flows())
    return checked


def left_out(codec: Codec, flows: Iterable[Flow]) -> list[str]:
    """Say what the checks could not cover in some kernels."""
    table, sentences = latency_table(codec), []
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for flow in flows:
        for at in flow.reached:
            if why := _why_left_out(flow, table, at):
                counts[why][flow.program.operations[at].mnemonic] += 1
    if not codec.latencies:
        instead = _HABIT if table.is_surveyed else "No stall count was checked"
        sentences.append(f"measured latencies, which the spec lacks. {instead}. {_MEASURE}")
    for why, names in counts.items():
        some = [f"{count:,} {name}".strip() for name, count in names.most_common(_MAX_NAMES)]
        sentences.append(f"{why}: {', '.join(some)}" + " and more" * (len(names) > _MAX_NAMES))
    return sentences


def _why_left_out(flow: Flow, table: LatencyTable, at: int) -> str | None:
    op = flow.program.operations[at]
    if not op.pipe:
        return _NO_PIPE if op.layout else _UNCOVERED
    if at in flow.external or at in flow.lost:
        return _EXTERNAL if at in flow.external else _LOST
    if op.layout and op.layout.encoding.roles is None:
        return _NO_ROLES
    files = (operand.file for operand in op.operands if "W" in operand.access)
    return None if op.pipe.variable or all(table.uses(op.opcode, file) for file in files) else _NO_LATENCY


def find_faults(flow: Flow) -> list[Fault]:
    """Run every check. The faults come by address, and a kind of fault once for each instruction."""
    faults = (*Scoreboard(flow).faults(), *early_uses(flow), *short_stalls(flow), *stale_reads(flow))
    worst_last = sorted(faults, key=lambda fault: (fault.at, fault.kind, fault.short))
    return list({(fault.at, fault.kind): fault for fault in worst_last}.values())


def as_hazard(kernel: str, program: Program, fault: Fault, line: int | None = None) -> Hazard:
    """Describe a fault for the user."""
    return Hazard(
        kernel=kernel,
        address=fault.at * WORD_BYTES,
        register=registers.first_name(fault.registers) if fault.registers else None,
        kind=fault.kind,
        instruction=program.text(fault.at),
        cause=fault.cause * WORD_BYTES,
        reason=fault.reason,
        line=line,
    )
