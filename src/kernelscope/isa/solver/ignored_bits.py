"""Gives the bits that nvdisasm ignores the values that compiled code has there."""

from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from kernelscope.isa.bits import REUSE_MASK, to_hex
from kernelscope.isa.ignored_bits import with_usual_values
from kernelscope.isa.layout import Layout
from kernelscope.isa.spec import Encoding


def set_ignored_bits(encodings: Sequence[Encoding], compiled: Mapping[int, int]) -> list[Encoding]:
    """Take the commonest value among the `compiled` words, which come with their counts, or else the table's."""
    done = []
    for layout in map(Layout, encodings):
        seen: Counter[int] = Counter()
        for word, count in compiled.items():
            if count and layout.matches(word & ~REUSE_MASK, layout.ignored):
                seen[word & layout.ignored] += count
        word = layout.word & ~layout.ignored | (seen.most_common(1)[0][0] if seen else 0)
        done.append(replace(layout.encoding, word=to_hex(word), scanned=bool(seen)))
    return list(with_usual_values(done))
