"""Round-trips compiled code, from bits to text and back, and counts the results."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import msgspec

from kernelscope.isa import Refused, control
from kernelscope.isa.bits import opcode_of, to_hex
from kernelscope.isa.codec import Codec
from kernelscope.isa.solver.prober import Prober
from kernelscope.isa.solver.round_trip import nvdisasm_mismatch

_BATCH_WORDS = 100_000


class Tally(msgspec.Struct):
    """The words of one form. `example` is one that was not exact, and `reason` says why."""

    form: str
    exact: int = 0
    refused: int = 0
    wrong: int = 0
    example: str | None = None
    reason: str | None = None


class Verification(msgspec.Struct):
    """How many words came back exact, were refused, or came back wrong: in all, and by form, the worst first."""

    arch: str
    instructions: int
    exact: int
    refused: int
    wrong: int
    # The version of nvdisasm that our text was compared with, if any.
    nvdisasm: str | None
    forms: list[Tally]


def verify(codec: Codec, batches: Iterable[Sequence[int]], prober: Prober | None) -> Verification:
    """Judge each word. With a prober, a word is also wrong if nvdisasm reads it otherwise."""
    tallies: dict[str, Tally] = {}
    for counts in _counted(batches):
        answers = _disassemble(codec, prober, counts) if prober else {}
        for word, count in counts.items():
            form, outcome, reason = _round_trip(codec, word, answers)
            tally = tallies.get(form) or tallies.setdefault(form, Tally(form))
            if reason and not tally.wrong and (outcome == "wrong" or not tally.reason):
                tally.example, tally.reason = to_hex(word), reason
            setattr(tally, outcome, getattr(tally, outcome) + count)
    forms = sorted(
        tallies.values(), key=lambda tally: (-tally.wrong, -tally.refused, -tally.exact, tally.form)
    )
    exact, refused, wrong = (sum(getattr(t, name) for t in forms) for name in ("exact", "refused", "wrong"))
    version = prober.version if prober else None
    return Verification(codec.arch, exact + refused + wrong, exact, refused, wrong, version, forms)


def _counted(batches: Iterable[Sequence[int]]) -> Iterator[Counter[int]]:
    counts: Counter[int] = Counter()
    for words in batches:
        counts.update(words)
        if len(counts) >= _BATCH_WORDS:
            yield counts
            counts = Counter()
    yield counts


def _disassemble(codec: Codec, prober: Prober, counts: Counter[int]) -> dict[int, str]:
    words = list(counts)
    pc_relative = {word for word in words if opcode_of(word) in codec.branching}
    return dict(zip(words, prober.read(words, pc_relative, ()), strict=True))


def _round_trip(codec: Codec, word: int, answers: dict[int, str]) -> tuple[str, str, str | None]:
    form = f"{opcode_of(word):#06x} (unknown)"
    try:
        layout = codec.layout_of(word)
        form = layout.form
        text = codec.decode(word)
    except Refused as why:
        return form, "refused", str(why)
    try:
        again = codec.encode_back(text)
    except Refused as why:
        return form, "wrong", f"we wrote `{text}`, and cannot encode it: {why}"
    if again != word:
        return form, "wrong", f"we wrote `{text}`, which encodes to {to_hex(again)}"
    if answers and (fault := nvdisasm_mismatch(layout, control.without_flags(word), answers[word])):
        return form, "wrong", f"we wrote `{text}`, and {fault}"
    return form, "exact", None
