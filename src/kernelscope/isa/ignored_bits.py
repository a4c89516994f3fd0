"""The bits that nvdisasm ignores. No probe reveals them, so their values come from compiled code or are a guess."""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from kernelscope.core.stored import load_table
from kernelscope.isa import Refused
from kernelscope.isa.bits import OPERATION_MASK, bits_of, describe, from_hex, mask_of, to_hex
from kernelscope.isa.layout import Layout
from kernelscope.isa.spec import Encoding

T = TypeVar("T")
# The width in bits of each value that ignored_bits.toml names. All are encoded as ones.
_WIDTHS = {"1": 1, "PT": 3, "!PT": 4, "0xf": 4, "RZ": 8}


class _Table(msgspec.Struct):
    values: dict[str, dict[int, str]]
    confirmed: dict[str, str]
    disputed: dict[str, list[str]]


@cache
def _table() -> _Table:
    return load_table("kernelscope.isa", "ignored_bits.toml", _Table)


def with_usual_values(encodings: Sequence[Encoding]) -> Iterable[Encoding]:
    """Set the ignored bits that the table names, except in encodings that have those of scanned code."""
    widths: dict[int, int] = {}
    for encoding in encodings:
        for field in encoding.fields:
            if field.kind == "UR":
                widths[encoding.opcode] = max(widths.get(encoding.opcode, 0), len(field.bits))
    for encoding in encodings:
        if operands := not encoding.scanned and _table().values.get(encoding.mnemonic):
            sizes, ignored = {**_WIDTHS, "URZ": widths.get(encoding.opcode, 0)}, mask_of(encoding.ignored)
            masks = ((1 << sizes[name]) - 1 << start for start, name in operands.items())
            value = sum(mask for mask in masks if not mask & ~ignored)
            encoding = replace(encoding, word=to_hex(from_hex(encoding.word) | value))
        yield encoding


def operation_name(encoding: Encoding) -> str:
    """Name an encoding as the table's `confirmed` lists do."""
    return f"{encoding.mnemonic}:{encoding.opcode & OPERATION_MASK:x}"


def doubt(arch: str, layout: Layout) -> str | None:
    """Say so if an encoding's ignored bits were never held against compiled code."""
    encoding = layout.encoding
    if not layout.ignored or encoding.scanned:
        return None
    is_confirmed = any(operation_name(encoding) in names.split() for names in _for(arch, _table().confirmed))
    if is_confirmed and not any(encoding.shape in shapes for shapes in _for(arch, _table().disputed)):
        return None
    return (
        f"nvdisasm ignores bits {describe(bits_of(layout.ignored))} of {encoding.shape}, and their values are a "
        f"guess: no compiled {arch} code has confirmed them. Give such code to `kernelscope isa scan` and solve "
        f"again, or state the bits that are set, as in `; ignored={spell(layout.word & layout.ignored)}`"
    )


def _for(arch: str, by_targets: dict[str, T]) -> list[T]:
    return [value for targets, value in by_targets.items() if re.fullmatch(f"({targets})[af]?", arch)]


def spell(bits: int) -> str:
    """Write the value of `ignored=`."""
    return describe(bits_of(bits)).replace(" ", "") or "none"


def parse(text: str) -> int:
    """Undo `spell`."""
    if text == "none":
        return 0
    runs = [re.fullmatch(r"([0-9]{1,3})(?:-([0-9]{1,3}))?", run) for run in text.split(",")]
    spans = [range(int(run[1]), int(run[2] or run[1]) + 1) for run in runs if run]
    if len(spans) < len(runs) or not all(span and span.stop <= 128 for span in spans):
        raise Refused(
            f"ignored={text[:40]} should list bits from 0 to 127, such as ignored=74,81-83, or be none"
        )
    return mask_of(bit for span in spans for bit in span)


def put(layout: Layout, word: int, bits: int) -> int:
    """Give a word's ignored bits the value that a line states."""
    if bits & ~layout.ignored:
        odd, known = describe(bits_of(bits & ~layout.ignored)), describe(bits_of(layout.ignored)) or "none"
        raise Refused(f"nvdisasm does not ignore bits {odd} of {layout.encoding.shape}. It ignores: {known}")
    return word & ~layout.ignored | bits
