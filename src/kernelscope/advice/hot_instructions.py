"""Sets a kernel's samples beside its instructions."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import msgspec

from kernelscope.binary.disassembly.instruction import Instruction
from kernelscope.binary.listing import Listing, Sampling
from kernelscope.binary.loops import find_loops
from kernelscope.core.kernel import Kernel
from kernelscope.core.targets import sm_number
from kernelscope.isa.analysis.waits import Waits
from kernelscope.isa.bits import FIRST_128_BIT_SM
from kernelscope.isa.code import kernel_words
from kernelscope.profile.events import ISSUED
from kernelscope.profile.samples import Pooled, Site

# A stall with a smaller share of its instruction's samples is not traced to its cause.
_LEAST_SHARE = 0.1


def with_samples(listing: Listing, pooled: Pooled | None) -> Listing:
    """Fill in the instructions' samples, stalls and causes, and sum them up for the loops and the kernel."""
    if not pooled or not listing.summary:
        return listing
    instructions = listing.instructions
    reasons, unplaced = _place(instructions, pooled.sites)
    waits = Waits(instructions, _words(listing.kernel))
    # From gfx10 on, stores have a counter of their own.
    is_traced = not listing.kernel.is_amd or listing.kernel.arch.startswith("gfx9")
    for at, instruction in enumerate(instructions):
        own = reasons.get(at, Counter())
        instruction.samples, instruction.stalls = own.total(), _stalls(own) or None
        main = [reason for reason, count in own.most_common() if count >= _LEAST_SHARE * own.total()]
        causes = (
            instructions[cause].address for reason in main * is_traced for cause in waits.causes(at, reason)
        )
        instruction.waits_for = list(dict.fromkeys(causes)) or None
    in_loop = {
        instructions[head].address: sum(instructions[at].samples or 0 for at in body)
        for head, body in find_loops(instructions).items()
    }
    whole: Counter[str | None] = Counter()
    for site in pooled.sites:
        whole[site.reason] += site.samples
    summary = msgspec.structs.replace(
        listing.summary,
        loops=[
            msgspec.structs.replace(loop, samples=in_loop[loop.address]) for loop in listing.summary.loops
        ],
        sampling=Sampling(
            samples=whole.total(), dispatches=pooled.dispatches, stalls=_stalls(whole), unplaced=unplaced
        ),
    )
    return msgspec.structs.replace(listing, summary=summary)


def _place(
    instructions: Sequence[Instruction], sites: Sequence[Site]
) -> tuple[dict[int, Counter[str | None]], int]:
    """Count each instruction's samples by reason, and those that fit none or several."""
    by_address = {instruction.address: at for at, instruction in enumerate(instructions)}
    by_text: dict[str, list[int]] = defaultdict(list)
    for at, instruction in enumerate(instructions):
        by_text[instruction.text].append(at)
    reasons: dict[int, Counter[str | None]] = defaultdict(Counter)
    unplaced = 0
    for site in sites:
        words = (site.text or "").split()
        if site.address is None:
            fitting = by_text.get(" ".join(words), [])
            if len(fitting) > 1 and site.source:
                fitting = [at for at in fitting if _line(instructions[at].source) == _line(site.source)]
        else:
            # On AMD the code comes from --library, which may be another build than the one that ran.
            fitting = [by_address[site.address]] if site.address in by_address else []
            fitting = [at for at in fitting if not words or instructions[at].opcode == words[0]]
        if len(fitting) == 1:
            reasons[fitting[0]][site.reason] += site.samples
        else:
            unplaced += site.samples
    return reasons, unplaced


def _line(source: str | None) -> str:
    return (source or "").rpartition("/")[2]


def _stalls(reasons: Counter[str | None]) -> dict[str, int]:
    return {reason: count for reason, count in reasons.most_common() if reason and reason != ISSUED}


def _words(kernel: Kernel) -> Sequence[int]:
    if kernel.is_amd or sm_number(kernel.arch) < FIRST_128_BIT_SM:
        return ()
    return kernel_words(kernel)
