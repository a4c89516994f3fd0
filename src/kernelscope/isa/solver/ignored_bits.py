"""Gives the bits that nvdisasm ignores the values that compiled code has there."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache

from msgspec.structs import replace

from kernelscope.core.stored import load_table
from kernelscope.isa.bits import REUSE_MASK, to_hex
from kernelscope.isa.layout import Layout
from kernelscope.isa.spec import Encoding

# The width in bits of each value that ignored_bits.toml names. All are encoded as ones.
_WIDTHS = {"1": 1, "PT": 3, "!PT": 4, "0xf": 4, "RZ": 8}


@cache
def _conventions() -> dict[str, dict[int, str]]:
    return load_table("kernelscope.isa.solver", "ignored_bits.toml", dict[str, dict[int, str]])


def set_ignored_bits(encodings: Sequence[Encoding], compiled: Mapping[int, int]) -> list[Encoding]:
    """Take the commonest value among the `compiled` words, which come with their counts, or else the table's."""
    ur_width = max((len(f.bits) for e in encodings for f in e.fields if f.kind == "UR"), default=0)
    widths, done = {**_WIDTHS, "URZ": ur_width}, []
    for layout in map(Layout, encodings):
        seen: Counter[int] = Counter()
        for word, count in compiled.items():
            if count and layout.matches(word & ~REUSE_MASK, layout.ignored):
                seen[word & layout.ignored] += count
        operands = _conventions().get(layout.encoding.mnemonic, {})
        masks = ((1 << widths[name]) - 1 << start for start, name in operands.items())
        value = (
            seen.most_common(1)[0][0] if seen else sum(mask for mask in masks if not mask & ~layout.ignored)
        )
        done.append(replace(layout.encoding, word=to_hex(layout.word & ~layout.ignored | value)))
    return done
