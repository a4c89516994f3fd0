"""The last test of an encoding: random lines, encoded by the codec, must read back the same in nvdisasm."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from random import Random

from msgspec.structs import replace

from kernelscope.isa import Refused, control, syntax
from kernelscope.isa.bits import GUARD_MASK, GUARD_SHIFT, REUSE_MASK
from kernelscope.isa.codec import Codec
from kernelscope.isa.layout import Layout
from kernelscope.isa.solver import samples
from kernelscope.isa.solver.oracle import Oracle, Probing, is_valid
from kernelscope.isa.spec import Encoding, Spec

_LINES = 16


def trial_words(layout: Layout, count: int, random: Random) -> Iterator[int]:
    """Draw words that the encoding claims, with random operands, modifiers, guard and control fields."""
    schedule = layout.encoding.schedule
    paces = [pace for pace in range(32) if schedule.paces >> pace & 1]
    for word in (layout.word, *samples.sample(layout, count, random)):
        word = word & ~control.MASK | random.choice(paces) << control.STALL_SHIFT
        for shift, allowed in (
            (control.WRITE_SHIFT, schedule.write_barrier),
            (control.READ_SHIFT, schedule.read_barrier),
        ):
            word |= (random.randrange(control.BARRIERS) if allowed else control.NO_BARRIER) << shift
        word |= random.getrandbits(6) * schedule.wait << control.WAIT_SHIFT
        if not word & control.KEEP_WARP or not schedule.hints >> control.hints(word) & 1:
            word &= ~REUSE_MASK
        if layout.encoding.guard:
            word = word & ~GUARD_MASK | random.getrandbits(4) << GUARD_SHIFT
        if layout.descriptor:
            word = word & ~layout.descriptor.mask | random.getrandbits(128) & layout.descriptor.mask
        if layout.holds(word) and (word & control.KEEP_WARP or ".reuse" not in layout.text(word)):
            yield word


def fault_in(layout: Layout, word: int, answer: str) -> str | None:
    """Hold nvdisasm's answer for a word against the encoding's."""
    if not is_valid(answer):
        return "nvdisasm does not accept it"
    kind, guard, text = syntax.split_guard(answer)
    same_guard = guard == word >> GUARD_SHIFT & 15 and kind in ("", layout.encoding.guard)
    return None if same_guard and syntax.parse(text) == layout.read(word) else f"nvdisasm reads {answer}"


def prove(oracle: Oracle, encodings: Sequence[Encoding]) -> Probing[list[Encoding]]:
    """Mark the encodings that fail. One is left out if its form has another that holds."""
    codec, layouts = Codec(Spec("", "", tuple(encodings))), [Layout(encoding) for encoding in encodings]
    words = [list(trial_words(layout, _LINES, Random(~layout.word))) for layout in layouts]
    yield from oracle.fetch(word for some in words for word in some)
    judged = [
        replace(layout.encoding, unproven=next(_faults(oracle, codec, layout, some), None))
        for layout, some in zip(layouts, words, strict=True)
    ]
    proven = {encoding.shape for encoding in judged if not encoding.unproven}
    return [encoding for encoding in judged if not encoding.unproven or encoding.shape not in proven]


def _faults(oracle: Oracle, codec: Codec, layout: Layout, words: list[int]) -> Iterator[str]:
    if not words:
        yield "no line could be drawn for it"
    for word in words:
        text, again = f"{word:#034x}", None
        with suppress(Refused):
            text = codec.decode(word)
            again = codec.encode(text)
        if again != word:
            yield f"`{text}` does not encode to its own word"
        elif fault := fault_in(layout, word, oracle.texts[word]):
            yield f"we wrote `{text}`, and {fault}"
