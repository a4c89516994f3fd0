"""Solves the encoding around one valid word: a hypothesis from bit flips, then counterexample-guided refinement."""

from itertools import combinations, product
from math import prod
from random import Random

from kernelscope.isa.bits import BODY_BITS, bits_of, to_hex
from kernelscope.isa.layout import Layout, Slot
from kernelscope.isa.solver import samples, tables
from kernelscope.isa.solver.aliases import alias_in, learn_aliases
from kernelscope.isa.solver.fields import BitClasses, classify_bits, generic_word
from kernelscope.isa.solver.oracle import Oracle, Probing, interleave
from kernelscope.isa.spec import Case, Encoding, Field
from kernelscope.isa.syntax import Line

_MAX_MOVES = 3  # from a word to a more generic one
_MAX_REFINEMENTS = 5
_REPAIRS_PER_PASS = 6
_MAX_CASES, _MAX_ENUMERATED_BITS = 512, 8
_MIN_TEST_WORDS, _MAX_TEST_WORDS, _NOISY_TEST_WORDS = 48, 240, 24  # noisy: with random ignored bits


def solve_encoding(oracle: Oracle, word: int, line: Line, is_first: bool) -> Probing[Layout | None]:
    """Solve a word's encoding. For the first of a shape, special operands (RZ, 0) give way to generic ones."""
    probed = yield from _classify(oracle, word, line, is_first)
    for bit in BODY_BITS:
        if bit not in probed.ignored and bit not in probed.modifier:
            oracle.add_candidate(probed.word ^ 1 << bit, probed.flips[bit])
    sets = yield from tables.find_groups(oracle, probed)
    return (yield from _Hypothesis(oracle, probed, sets).refine())


def _flips(word: int) -> list[int]:
    return [word ^ 1 << bit for bit in BODY_BITS]


def _classify(oracle: Oracle, word: int, line: Line, is_first: bool) -> Probing[BitClasses]:
    """Classify a word's bits, then those of more generic words. Keep the last with the most field bits."""
    tried = []
    for moves in range(_MAX_MOVES, -1, -1):
        lines = yield from oracle.ask(_flips(word), line.shape)
        probed = classify_bits(word, line, dict(zip(BODY_BITS, lines, strict=True)))
        tried.append(probed)
        generic = generic_word(probed, keep_special=not is_first)
        if generic == word or not moves:
            break
        # The pairs will most likely be wanted too. Asking now saves a round.
        pairs = [generic ^ 1 << a ^ 1 << b for a, b in tables.pairs_to_try(probed)]
        cautious = generic_word(probed, keep_special=True)
        yield from oracle.fetch([generic, cautious, *_flips(generic), *pairs])
        for candidate in (generic, cautious):
            other = oracle.line(candidate)
            if other and other.shape == line.shape and candidate != word:
                word, line = candidate, other
                break
        else:
            break
    return max(reversed(tried), key=lambda probed: probed.field_bits)


class _Hypothesis:
    """An encoding that is tested on random words, and repaired for each that nvdisasm reads differently."""

    def __init__(self, oracle: Oracle, probed: BitClasses, sets: list[tables.Bits]) -> None:
        self.oracle, self.probed, self.sets = oracle, probed, sets
        self.random = Random(probed.word)
        self.fields = list(probed.fields)
        self.excluded: dict[tuple[int, int], None] = {}
        self.aliases: tuple[Case, ...] | None = None
        self.groups: list[tables.BitGroup] = []

    def layout(self, marks: tuple[tuple[str | int, ...], ...]) -> Layout:
        listed = {bit for bits in self.sets for bit in bits}
        return Layout(
            Encoding(
                self.probed.line.shape,
                to_hex(self.probed.word),
                tuple(self.fields),
                tuple(group.table() for group in self.groups),
                marks,
                tuple(Case(to_hex(mask), to_hex(value)) for mask, value in sorted(self.excluded)),
                self.aliases or (),
                tuple(bit for bit in self.probed.ignored if bit not in listed),
            )
        )

    def refine(self) -> Probing[Layout | None]:
        oracle, probed, listed = self.oracle, self.probed, None
        for _ in range(_MAX_REFINEMENTS):
            if listed != self.sets:
                self.groups = yield from tables.list_values(oracle, probed, self.sets)
                listed = self.sets = [group.bits for group in self.groups]
            unordered = self.layout(())
            cases, words = self._special_cases(unordered), self._sample(unordered)
            noisy = [w | self.random.getrandbits(105) & unordered.ignored for w in words[:_NOISY_TEST_WORDS]]
            orders = [word for word, _ in tables.order_probes(probed.word, self.groups).values()]
            yield from oracle.fetch([*orders, *map(self._word_for, cases), *words, *noisy])
            marks = tables.order_marks(oracle, probed, self.groups)
            layout = self.layout(marks)
            if self.aliases is None and any(self._is_alias(layout, self._word_for(case)) for case in cases):
                self.aliases = yield from learn_aliases(oracle, layout)
                layout = self.layout(marks)
            self._exclude(layout, cases)
            layout = self.layout(marks)
            for word in noisy:
                self._differs(layout, word)
            failures = [word for word in words if self._differs(layout, word) and layout.matches(word)]
            if not failures:
                return layout
            yield from interleave([self._repair(layout, word) for word in failures[:_REPAIRS_PER_PASS]])
        return None

    def _word_for(self, case: tuple[int, int]) -> int:
        return self.probed.word & ~case[0] | case[1]

    def _special_cases(self, layout: Layout) -> list[tuple[int, int]]:
        cases = [(slot.mask, value) for slot in layout.slots for value in samples.special_values(slot)]
        for a, b in combinations(layout.slots, 2):
            if not a.mask & b.mask:
                pairs = product(samples.default_values(a), samples.default_values(b))
                cases += [(a.mask | b.mask, x | y) for x, y in pairs]
        return cases

    def _sample(self, layout: Layout) -> list[int]:
        sizes = sorted((len(group.marks) for group in self.groups), reverse=True)
        count = min(_MIN_TEST_WORDS + 2 * prod(sizes[:2]), _MAX_TEST_WORDS)
        return samples.sample(layout, count, self.random)

    def _is_alias(self, layout: Layout, word: int) -> bool:
        return bool(alias_in(self.oracle.line(word), layout.read(word)))

    def _differs(self, layout: Layout, word: int) -> bool:
        """Compare nvdisasm's text with the prediction. A word that the encoding does not cover becomes a candidate."""
        line = self.oracle.line(word)
        differs = line != layout.read(word)
        if differs or layout.excluded.find(word) is not None:
            self.oracle.add_candidate(word, line)
        return differs

    def _exclude(self, layout: Layout, cases: list[tuple[int, int]]) -> None:
        for case in cases:
            word = self._word_for(case)
            if self._differs(layout, word) and not any(word & m == v for m, v in self.excluded):
                self.excluded[case] = None

    def _repair(self, layout: Layout, word: int) -> Probing[None]:
        """Minimise a counterexample to the fields and tables that cause it, then merge those tables or exclude it."""
        base = self.probed.word
        masks = [*(slot.mask for slot in layout.slots), *(group.mask for group in self.groups)]
        parts = [mask for mask in dict.fromkeys(masks) if (word ^ base) & mask]
        few = [*parts, *(a | b for a, b in combinations(parts, 2))]
        tries = {mask: base & ~mask | word & mask for mask in few}
        undone = {mask: word & ~mask | base & mask for mask in parts}
        yield from self.oracle.fetch([*tries.values(), *undone.values()])
        failing = (mask for mask, w in tries.items() if self._differs(layout, w) and layout.matches(w))
        needed = (mask for mask, w in undone.items() if not self._differs(layout, w))
        cause = next(failing, 0) or sum(needed)
        groups = [group for group in self.groups if group.mask & cause]
        slots = [slot for slot in layout.slots if slot.mask & cause]
        if len(groups) > 1 and not slots and len(bits_of(cause)) <= tables.MAX_TABLE_BITS:
            joined = tables.join(self.sets, [bits_of(cause)])
            if any(set(bits_of(cause)) <= set(bits) for bits in joined):
                self.sets = joined
                return
        if cause:
            yield from self._exclude_cause(layout, word, groups, slots)

    def _exclude_cause(
        self, layout: Layout, word: int, groups: list[tables.BitGroup], slots: list[Slot]
    ) -> Probing[None]:
        special = [slot for slot in slots if word & slot.mask in samples.special_values(slot)]
        ordinary = [slot for slot in slots if slot not in special]
        mask = sum({slot.mask for slot in special})
        if ordinary and groups:
            # A modifier changes how a number is written. That is another encoding.
            mask |= sum(group.mask for group in groups)
            self.excluded[mask, word & mask] = None
            return
        choices = [(group.mask, list(group.marks)) for group in groups]
        for slot in ordinary:
            if len(slot.field.bits) > _MAX_ENUMERATED_BITS or len(ordinary) > 1:
                self._freeze(slot)
                return
            choices.append((slot.mask, [slot.place(value) for value in range(1 << len(slot.field.bits))]))
        whole = mask | sum(its_mask for its_mask, _ in choices)
        if prod(len(values) for _, values in choices) > _MAX_CASES:
            self.excluded[whole, word & whole] = None
            return
        cases = [(whole, word & mask | sum(values)) for values in product(*(v for _, v in choices))]
        yield from self.oracle.fetch(map(self._word_for, cases))
        self._exclude(layout, cases)

    def _freeze(self, slot: Slot) -> None:
        """Hold a nonlinear field at its present value. Its other values become encodings of their own."""
        for at, field in enumerate(self.fields):
            if set(field.bits) & set(slot.field.bits):
                self.fields[at] = Field(field.kind, fixed=self.probed.line.numbers[at])
