"""The final, randomised test: words must round-trip through the codec, and read the same in nvdisasm."""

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

_TEST_LINES = 16


def random_test_words(layout: Layout, count: int, random: Random) -> Iterator[int]:
    """Draw words that the encoding claims, with random operands, modifiers, guard and control fields."""
    schedule = layout.encoding.schedule
    stalls = [stall for stall in range(32) if schedule.paces >> stall & 1]
    for word in (layout.word, *samples.sample(layout, count, random)):
        word = word & ~control.MASK | random.choice(stalls) << control.STALL_SHIFT
        for shift, allowed in (
            (control.WRITE_SHIFT, schedule.write_barrier),
            (control.READ_SHIFT, schedule.read_barrier),
        ):
            word |= (random.randrange(control.BARRIERS) if allowed else control.NO_BARRIER) << shift
        word |= random.getrandbits(6) * schedule.wait << control.WAIT_SHIFT
        if not word & control.NO_YIELD or not schedule.hints >> control.reuse_yield_index(word) & 1:
            word &= ~REUSE_MASK
        if layout.encoding.guard:
            word = word & ~GUARD_MASK | random.getrandbits(4) << GUARD_SHIFT
        if layout.descriptor:
            word = word & ~layout.descriptor.mask | random.getrandbits(128) & layout.descriptor.mask
        if layout.matches(word) and (word & control.NO_YIELD or ".reuse" not in layout.text(word)):
            yield word


def nvdisasm_mismatch(layout: Layout, word: int, answer: str) -> str | None:
    """Say how nvdisasm's text for a word differs from the encoding's, if it does."""
    if not is_valid(answer):
        return "nvdisasm does not accept it"
    kind, guard, text = syntax.split_guard(answer)
    same_guard = guard == word >> GUARD_SHIFT & 15 and kind in ("", layout.encoding.guard)
    return None if same_guard and syntax.parse(text) == layout.read(word) else f"nvdisasm reads {answer}"


def mark_unproven(oracle: Oracle, encodings: Sequence[Encoding]) -> Probing[list[Encoding]]:
    """Mark the encodings that fail. One is left out if its form has another that passes."""
    codec, layouts = Codec(Spec("", "", tuple(encodings))), [Layout(encoding) for encoding in encodings]
    words = [list(random_test_words(layout, _TEST_LINES, Random(~layout.word))) for layout in layouts]
    yield from oracle.fetch(word for some in words for word in some)
    tested = [
        replace(layout.encoding, unproven=next(_failures(oracle, codec, layout, some), None))
        for layout, some in zip(layouts, words, strict=True)
    ]
    proven = {encoding.shape for encoding in tested if not encoding.unproven}
    return [encoding for encoding in tested if not encoding.unproven or encoding.shape not in proven]


def _failures(oracle: Oracle, codec: Codec, layout: Layout, words: list[int]) -> Iterator[str]:
    if not words:
        yield "no line could be drawn for it"
    for word in words:
        text, again = f"{word:#034x}", None
        with suppress(Refused):
            text = codec.decode(word)
            again = codec.encode_back(text)
        if again != word:
            yield f"`{text}` does not encode to its own word"
        elif mismatch := nvdisasm_mismatch(layout, word, oracle.texts[word]):
            yield f"we wrote `{text}`, and {mismatch}"
