"""Groups the bits that choose modifiers, signs and names, and lists each group's values."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, cmp_to_key, lru_cache
from itertools import combinations

from kernelscope.isa.bits import every_value, gather, mask_of
from kernelscope.isa.solver.fields import BitClasses
from kernelscope.isa.solver.oracle import Oracle, Probing
from kernelscope.isa.spec import Table
from kernelscope.isa.syntax import Line, tokens

MAX_TABLE_BITS = 11
_MAX_WIDENED_BITS = 8
# The bits of one modifier are usually at most this far apart. Random tests find the others.
_NEAR_BITS = 3

Bits = tuple[int, ...]
# A mark as `Encoding.marks` stores it: fixed texts, and indices of tables.
Pieces = tuple[str | int, ...]
_tokens = lru_cache(1 << 14)(tokens)


@dataclass
class BitGroup:
    """Interdependent modifier bits, with the line's marks for each of their values that keeps the operands."""

    bits: Bits
    base: tuple[str, ...]
    # By the word's bits under the mask.
    marks: dict[int, tuple[str, ...]]

    @cached_property
    def mask(self) -> int:
        """The group's bits as a mask."""
        return mask_of(self.bits)

    @cached_property
    def spans(self) -> dict[int, tuple[int, int]]:
        """For each mark that changes, the range of the base's tokens that is replaced."""
        spans = {}
        for at, mark in enumerate(self.base):
            if others := {_tokens(marks[at]) for marks in self.marks.values() if marks[at] != mark}:
                base = _tokens(mark)
                start = min(_common_prefix(base, other) for other in others)
                after = min(_common_prefix(base[start:][::-1], other[start:][::-1]) for other in others)
                spans[at] = start, len(base) - after
        return spans

    def piece(self, marks: tuple[str, ...], at: int) -> str:
        """Return the part of a mark that this group controls."""
        (start, end), whole = self.spans[at], _tokens(marks[at])
        return "".join(whole[start : len(whole) - len(_tokens(self.base[at])) + end])

    def pieces(self, at: int) -> list[tuple[int, str]]:
        """List the values at which this group adds text to a mark, each with that text."""
        return [(value, text) for value, marks in self.marks.items() if (text := self.piece(marks, at))]

    def overlaps(self, other: "BitGroup") -> bool:
        """Tell whether two groups change the same text."""
        shared = ((self.spans[at], other.spans[at]) for at in self.spans if at in other.spans)
        return any(ours[0] < theirs[1] and theirs[0] < ours[1] for ours, theirs in shared)

    def table(self) -> Table:
        """Convert the group to a spec's Table."""
        rows = {
            gather(value, self.bits): tuple(self.piece(marks, at) for at in self.spans)
            for value, marks in self.marks.items()
        }
        return Table(self.bits, tuple(self.spans), dict(sorted(rows.items())))


def _common_prefix(first: Sequence[str], second: Sequence[str]) -> int:
    differing = (at for at, pair in enumerate(zip(first, second, strict=False)) if pair[0] != pair[1])
    return next(differing, min(len(first), len(second)))


def _same_operands(line: Line | None, base: Line) -> bool:
    return line is not None and line.shape == base.shape and line.numbers == base.numbers


def _changes(line: Line, base: Line) -> Counter[tuple[int, str]]:
    change: Counter[tuple[int, str]] = Counter()
    for at, (new, old) in enumerate(zip(line.marks, base.marks, strict=True)):
        if new != old:
            change.update((at, token) for token in _tokens(new))
            change.subtract((at, token) for token in _tokens(old))
    return change


def pairs_to_try(probed: BitClasses) -> list[tuple[int, int]]:
    """List the pairs of bits that may belong to one table."""
    touched = {
        bit: {at for at, mark in enumerate(line.marks) if mark != probed.line.marks[at]}
        for bit in probed.modifier
        if (line := probed.flips[bit])
    }
    pairs = [(a, b) for a, b in combinations(touched, 2) if b - a <= _NEAR_BITS or touched[a] & touched[b]]
    # A run of blocked bits that all lead to valid words is an operand at its default, not a table.
    invalid = {bit for bit in probed.blocked if not probed.flips[bit]}
    others = sorted({*probed.blocked, *probed.ignored})
    pairs += [(a, b) for a in others for b in touched if abs(a - b) <= _NEAR_BITS]
    return pairs + [(a, b) for a, b in combinations(sorted(invalid), 2) if b - a <= _NEAR_BITS]


def join(groups: Iterable[Bits], links: Iterable[Bits]) -> list[Bits]:
    """Merge the groups that each link touches, as long as they stay small enough to enumerate."""
    joined = list(groups)
    for link in links:
        touched = [bits for bits in joined if not set(link).isdisjoint(bits)]
        merged = tuple(sorted({*link, *(bit for bits in touched for bit in bits)}))
        if len(merged) <= MAX_TABLE_BITS:
            joined = [*(bits for bits in joined if bits not in touched), merged]
    return sorted(joined)


def _triple_flips(probed: BitClasses) -> list[int]:
    """Set and clear each 3 adjacent bits whose single flips are invalid. An optional operand may hide there."""
    invalid = mask_of(bit for bit in probed.blocked if not probed.flips[bit])
    windows = [7 << bit for bit in probed.blocked if invalid >> bit & 7 == 7]
    return [word for window in windows for word in (probed.word | window, probed.word & ~window)]


def find_groups(oracle: Oracle, probed: BitClasses) -> Probing[list[Bits]]:
    """Test pairs of bits for interaction: two are joined where flipping both is not the sum of flipping each."""
    pairs, base = pairs_to_try(probed), probed.line
    words = [probed.word ^ 1 << a ^ 1 << b for a, b in pairs]
    lines = yield from oracle.ask([*words, *_triple_flips(probed)], base.shape)
    single = {bit: _changes(line, base) for bit in probed.modifier if (line := probed.flips[bit])}
    links = []
    for (a, b), word, line in zip(pairs, words, lines, strict=False):
        if a in probed.ignored:
            dependent = line != probed.flips[b] and _same_operands(line, base)
        elif a not in single or b not in single:
            dependent = _same_operands(line, base)
        elif line and _same_operands(line, base):
            change = _changes(line, base)
            change.subtract(single[a])
            change.subtract(single[b])
            dependent = any(change.values())
        else:
            dependent = True
        if dependent:
            links.append((a, b))
            oracle.add_candidate(word, line)
    sets = join([(bit,) for bit in probed.modifier], sorted(links, key=lambda link: abs(link[0] - link[1])))
    return _widened(sets, probed)


def _widened(sets: list[Bits], probed: BitClasses) -> list[Bits]:
    """Add adjacent bits whose flips are invalid. In a sparse table, no valid value may lie within two flips."""
    spare = {bit for bit in probed.blocked if not probed.flips[bit]}.difference(*sets)
    for at, bits in enumerate(sets):
        near = {bit for bit in spare if bit - 1 in bits or bit + 1 in bits}
        if 1 < len(bits) <= _MAX_WIDENED_BITS - len(near):
            sets[at], spare = tuple(sorted({*bits, *near})), spare - near
    return sets


def list_values(oracle: Oracle, probed: BitClasses, sets: list[Bits]) -> Probing[list[BitGroup]]:
    """Try every value of each set of bits. Two that change one text are merged, or else the smaller is dropped."""
    while True:
        words = {bits: every_value(probed.word, bits) for bits in sets}
        yield from oracle.fetch(word for some in words.values() for word in some)
        groups = [group for bits in sets if (group := _group(oracle, probed, bits, words[bits])).spans]
        clashes = [(a, b) for a, b in combinations(groups, 2) if a.overlaps(b)]
        if not clashes:
            return groups
        kept = [group.bits for group in groups]
        sets = join(kept, [(a.bits[0], b.bits[0]) for a, b in clashes])
        if sets == sorted(kept):
            smaller = min(clashes[0], key=lambda group: len(group.marks))
            sets.remove(smaller.bits)
            for word in every_value(probed.word, smaller.bits):
                oracle.add_candidate(word, oracle.line(word))


def _group(oracle: Oracle, probed: BitClasses, bits: Bits, words: list[int]) -> BitGroup:
    marks, varying = {}, 0
    for word in words:
        line = oracle.line(word)
        if line and _same_operands(line, probed.line):
            marks[word] = line.marks
            varying |= word ^ probed.word
        else:
            oracle.add_candidate(word, line)
    bits = tuple(bit for bit in bits if varying >> bit & 1)
    return BitGroup(bits, probed.line.marks, {word & varying: row for word, row in marks.items()})


def order_probes(word: int, groups: list[BitGroup]) -> dict[tuple[int, int, int], tuple[int, str]]:
    """For two groups that insert at one place of a mark: a word with both, and its text if the first comes first."""
    tests = {}
    for (i, a), (j, b) in combinations(enumerate(groups), 2):
        for at, span in a.spans.items():
            if b.spans.get(at) == span:
                first, second = (group.pieces(at) for group in (a, b))
                x = first[0]
                y = next((other for other in second if other[1] != x[1]), second[0])
                base = _tokens(a.base[at])
                text = "".join([*base[: span[0]], x[1], y[1], *base[span[0] :]])
                tests[at, i, j] = word & ~(a.mask | b.mask) | x[0] | y[0], text
    return tests


def order_marks(oracle: Oracle, probed: BitClasses, groups: list[BitGroup]) -> tuple[Pieces, ...]:
    """Write each mark as fixed texts and groups in order. The words of `order_probes` must have been fetched."""
    in_order = {}
    for (at, i, j), (word, text) in order_probes(probed.word, groups).items():
        line = oracle.line(word)
        in_order[at, i, j] = not line or line.shape != probed.line.shape or line.marks[at] == text
    return tuple(_order_mark(at, mark, groups, in_order) for at, mark in enumerate(probed.line.marks))


def _order_mark(
    at: int, mark: str, groups: list[BitGroup], in_order: dict[tuple[int, int, int], bool]
) -> Pieces:
    def compare(i: int, j: int) -> int:
        if groups[i].spans[at] != groups[j].spans[at]:
            return -1 if groups[i].spans[at] < groups[j].spans[at] else 1
        return -1 if in_order[at, min(i, j), max(i, j)] == (i < j) else 1

    base, done = _tokens(mark), 0
    pieces: list[str | int] = []
    for index in sorted((i for i, group in enumerate(groups) if at in group.spans), key=cmp_to_key(compare)):
        start, end = groups[index].spans[at]
        pieces += "".join(base[done:start]), index
        done = end
    return tuple(piece for piece in [*pieces, "".join(base[done:])] if piece != "")
