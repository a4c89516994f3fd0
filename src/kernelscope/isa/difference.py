"""What changed between two specs."""

from collections.abc import Callable, Iterable
from functools import partial

import msgspec

from kernelscope.isa import syntax
from kernelscope.isa.bits import REUSE_MASK, bits_of, describe
from kernelscope.isa.layout import Layout
from kernelscope.isa.spec import Spec


class Change(msgspec.Struct):
    """How a shape that both specs have differs."""

    shape: str
    differences: list[str]


class SpecDifference(msgspec.Struct):
    """What `b` has that `a` has not, and the reverse. The shapes are of the mnemonics that both have."""

    a: str
    b: str
    added_mnemonics: list[str]
    removed_mnemonics: list[str]
    added_shapes: list[str]
    removed_shapes: list[str]
    changed: list[Change]
    unchanged: int

    def only(self, text: str) -> "SpecDifference":
        """List only the mnemonics and shapes that hold a text."""
        names = self.added_mnemonics, self.removed_mnemonics, self.added_shapes, self.removed_shapes
        added, removed, new, gone = ([name for name in some if text in name] for some in names)
        changed = [change for change in self.changed if text in change.shape]
        return SpecDifference(self.a, self.b, added, removed, new, gone, changed, self.unchanged)


def compare_specs(a: Spec, b: Spec) -> SpecDifference:
    """Match encodings by their shape."""
    old, new = _by_shape(a), _by_shape(b)
    old_names, new_names = ({syntax.mnemonic_of(shape) for shape in side} for side in (old, new))
    changes = [Change(shape, _differences(old[shape], new[shape])) for shape in sorted(old.keys() & new)]
    return SpecDifference(
        a.arch,
        b.arch,
        sorted(new_names - old_names),
        sorted(old_names - new_names),
        sorted(shape for shape in new.keys() - old if syntax.mnemonic_of(shape) in old_names),
        sorted(shape for shape in old.keys() - new if syntax.mnemonic_of(shape) in new_names),
        [change for change in changes if change.differences],
        sum(not change.differences for change in changes),
    )


def _by_shape(spec: Spec) -> dict[str, list[Layout]]:
    layouts: dict[str, list[Layout]] = {}
    for encoding in spec.encodings:
        layouts.setdefault(encoding.shape, []).append(Layout(encoding))
    return layouts


def _differences(old: list[Layout], new: list[Layout]) -> list[str]:
    def both(facts: Callable[[Layout], Iterable[str]]) -> tuple[set[str], set[str]]:
        return {f for layout in old for f in facts(layout)}, {f for layout in new for f in facts(layout)}

    found = []

    def compare(what: str, facts: Callable[[Layout], Iterable[str]]) -> None:
        before, after = both(facts)
        if before != after:
            found.append(f"{what}: {' or '.join(sorted(before))} -> {' or '.join(sorted(after))}")

    compare("opcode", lambda layout: [f"{layout.encoding.opcode:#06x}"])
    for number, operand in enumerate(syntax.operands_of(old[0].encoding.shape), 1):
        compare(f"operand {number}", partial(_places, operand.numbers))
    before, after = both(
        lambda layout: (t for at in range(len(layout.encoding.marks)) for t in layout.tokens(at))
    )
    for what, tokens in (("gains", after - before), ("loses", before - after)):
        if tokens:
            found.append(f"{what} {' '.join(sorted(tokens))}")
    if _modifier_bits(old) != _modifier_bits(new):
        found.append(f"modifier bits: {_modifier_bits(old)} -> {_modifier_bits(new)}")
    return found


def _places(numbers: range, layout: Layout) -> list[str]:
    return [" + ".join(describe(layout.slots[at].field.bits) or "fixed" for at in numbers)]


def _modifier_bits(layouts: list[Layout]) -> str:
    bits = {bit for layout in layouts for bit in bits_of(layout.table_mask & ~REUSE_MASK)}
    return describe(sorted(bits)) or "none"
