"""Solves the encoding around one valid word, and mends it until random tests find no fault."""

from itertools import combinations, product
from math import prod
from random import Random

from kernelscope.isa.bits import BODY_BITS, bits_of, to_hex
from kernelscope.isa.layout import Layout, Slot
from kernelscope.isa.solver import samples, tables
from kernelscope.isa.solver.aliases import alias_in, learn_aliases
from kernelscope.isa.solver.fields import Survey, survey, telling_word
from kernelscope.isa.solver.oracle import Oracle, Probing, together
from kernelscope.isa.spec import Case, Encoding, Field
from kernelscope.isa.syntax import Line

_MOST_MOVES = 3
_MOST_REPAIRS = 5
_FAULTS_AT_ONCE = 6
_MOST_CASES = 512


def solve_encoding(oracle: Oracle, word: int, line: Line, is_first: bool) -> Probing[Layout | None]:
    """Solve the encoding of a word. The first of a shape may move away from the word's special values."""
    found = yield from _settle(oracle, word, line, is_first)
    for bit in BODY_BITS:
        if bit not in found.ignored and bit not in found.marking:
            oracle.note(found.word ^ 1 << bit, found.flips[bit])
    sets = yield from tables.find_groups(oracle, found)
    return (yield from _Draft(oracle, found, sets).prove())


def _flips(word: int) -> list[int]:
    return [word ^ 1 << bit for bit in BODY_BITS]


def _settle(oracle: Oracle, word: int, line: Line, is_first: bool) -> Probing[Survey]:
    """Survey a word, and then more telling ones. Keep the last of those that show the most."""
    surveys = []
    for moves in range(_MOST_MOVES, -1, -1):
        lines = yield from oracle.ask(_flips(word), line.shape)
        found = survey(word, line, dict(zip(BODY_BITS, lines, strict=True)))
        surveys.append(found)
        better = telling_word(found, keep_special=not is_first)
        if better == word or not moves:
            break
        # The pairs will most likely be wanted too. Asking now saves a round.
        pairs = [better ^ 1 << a ^ 1 << b for a, b in tables.pairs_to_try(found)]
        cautious = telling_word(found, keep_special=True)
        yield from oracle.fetch([better, cautious, *_flips(better), *pairs])
        for candidate in (better, cautious):
            other = oracle.line(candidate)
            if other and other.shape == line.shape and candidate != word:
                word, line = candidate, other
                break
        else:
            break
    return max(reversed(surveys), key=lambda found: found.field_bits)


class _Draft:
    """An encoding that is being mended."""

    def __init__(self, oracle: Oracle, found: Survey, sets: list[tables.Bits]) -> None:
        self.oracle, self.found, self.sets = oracle, found, sets
        self.random = Random(found.word)
        self.fields = list(found.fields)
        self.excluded: dict[tuple[int, int], None] = {}
        self.aliases: tuple[Case, ...] | None = None
        self.groups: list[tables.Group] = []

    def layout(self, marks: tuple[tuple[str | int, ...], ...]) -> Layout:
        listed = {bit for bits in self.sets for bit in bits}
        return Layout(
            Encoding(
                self.found.line.shape,
                to_hex(self.found.word),
                tuple(self.fields),
                tuple(group.table() for group in self.groups),
                marks,
                tuple(Case(to_hex(mask), to_hex(value)) for mask, value in sorted(self.excluded)),
                self.aliases or (),
                tuple(bit for bit in self.found.ignored if bit not in listed),
            )
        )

    def prove(self) -> Probing[Layout | None]:
        oracle, found, listed = self.oracle, self.found, None
        for _ in range(_MOST_REPAIRS):
            if listed != self.sets:
                self.groups = yield from tables.list_values(oracle, found, self.sets)
                listed = self.sets = [group.bits for group in self.groups]
            unordered = self.layout(())
            cases, words = self._special_cases(unordered), self._sample(unordered)
            noisy = [word | self.random.getrandbits(105) & unordered.ignored for word in words[:24]]
            ties = [word for word, _ in tables.ties(found.word, self.groups).values()]
            yield from oracle.fetch([*ties, *map(self._with, cases), *words, *noisy])
            marks = tables.arrange(oracle, found, self.groups)
            layout = self.layout(marks)
            if self.aliases is None and any(self._is_alias(layout, self._with(case)) for case in cases):
                self.aliases = yield from learn_aliases(oracle, layout)
                layout = self.layout(marks)
            self._exclude(layout, cases)
            layout = self.layout(marks)
            for word in noisy:
                self._differs(layout, word)
            faults = [word for word in words if self._differs(layout, word) and layout.holds(word)]
            if not faults:
                return layout
            yield from together([self._mend(layout, word) for word in faults[:_FAULTS_AT_ONCE]])
        return None

    def _with(self, case: tuple[int, int]) -> int:
        return self.found.word & ~case[0] | case[1]

    def _special_cases(self, layout: Layout) -> list[tuple[int, int]]:
        cases = [(slot.mask, value) for slot in layout.slots for value in samples.specials(slot)]
        for a, b in combinations(layout.slots, 2):
            if not a.mask & b.mask:
                cases += [(a.mask | b.mask, x | y) for x in samples.defaults(a) for y in samples.defaults(b)]
        return cases

    def _sample(self, layout: Layout) -> list[int]:
        sizes = sorted((len(group.marks) for group in self.groups), reverse=True)
        return samples.sample(layout, min(48 + 2 * prod(sizes[:2]), 240), self.random)

    def _is_alias(self, layout: Layout, word: int) -> bool:
        return bool(alias_in(self.oracle.line(word), layout.read(word)))

    def _differs(self, layout: Layout, word: int) -> bool:
        """Hold a word's text against the prediction. Whatever the encoding does not cover becomes a lead."""
        line = self.oracle.line(word)
        differs = line != layout.read(word)
        if differs or layout.excluded.find(word) is not None:
            self.oracle.note(word, line)
        return differs

    def _exclude(self, layout: Layout, cases: list[tuple[int, int]]) -> None:
        for case in cases:
            word = self._with(case)
            if self._differs(layout, word) and not any(word & m == v for m, v in self.excluded):
                self.excluded[case] = None

    def _mend(self, layout: Layout, word: int) -> Probing[None]:
        """Find the fewest fields and tables that bring a fault about, and correct or narrow the encoding."""
        base = self.found.word
        masks = [*(slot.mask for slot in layout.slots), *(group.mask for group in self.groups)]
        parts = [mask for mask in dict.fromkeys(masks) if (word ^ base) & mask]
        few = [*parts, *(a | b for a, b in combinations(parts, 2))]
        tries = [base & ~mask | word & mask for mask in few]
        undone = [word & ~mask | base & mask for mask in parts]
        yield from self.oracle.fetch([*tries, *undone])
        faulty = (m for m, w in zip(few, tries, strict=True) if self._differs(layout, w) and layout.holds(w))
        needed = (m for m, w in zip(parts, undone, strict=True) if not self._differs(layout, w))
        cause = next(faulty, 0) or sum(needed)
        groups = [group for group in self.groups if group.mask & cause]
        slots = [slot for slot in layout.slots if slot.mask & cause]
        if len(groups) > 1 and not slots and len(bits_of(cause)) <= tables.MOST_BITS:
            joined = tables.join(self.sets, [bits_of(cause)])
            if any(set(bits_of(cause)) <= set(bits) for bits in joined):
                self.sets = joined
                return
        if cause:
            yield from self._narrow(layout, word, groups, slots)

    def _narrow(
        self, layout: Layout, word: int, groups: list[tables.Group], slots: list[Slot]
    ) -> Probing[None]:
        special = [slot for slot in slots if word & slot.mask in samples.specials(slot)]
        ordinary = [slot for slot in slots if slot not in special]
        mask = sum({slot.mask for slot in special})
        if ordinary and groups:
            # A modifier changes how a number is written. That is another encoding.
            mask |= sum(group.mask for group in groups)
            self.excluded[mask, word & mask] = None
            return
        choices = [(group.mask, list(group.marks)) for group in groups]
        for slot in ordinary:
            if len(slot.field.bits) > 8 or len(ordinary) > 1:
                self._hold(slot)
                return
            choices.append((slot.mask, [slot.place(value) for value in range(1 << len(slot.field.bits))]))
        whole = mask | sum(its_mask for its_mask, _ in choices)
        if prod(len(values) for _, values in choices) > _MOST_CASES:
            self.excluded[whole, word & whole] = None
            return
        cases = [(whole, word & mask | sum(values)) for values in product(*(v for _, v in choices))]
        yield from self.oracle.fetch(map(self._with, cases))
        self._exclude(layout, cases)

    def _hold(self, slot: Slot) -> None:
        """Give up on a field that is not linear. Its other values become encodings of their own."""
        for at, field in enumerate(self.fields):
            if set(field.bits) & set(slot.field.bits):
                self.fields[at] = Field(field.kind, fixed=self.found.line.numbers[at])
