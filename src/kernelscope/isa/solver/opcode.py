"""Finds and solves all encodings of one opcode, until its words bring nothing new."""

from collections.abc import Sequence
from random import Random

from kernelscope.isa.bits import BODY_BITS, every_value, mask_of
from kernelscope.isa.layout import Layout
from kernelscope.isa.solver import samples
from kernelscope.isa.solver.discovery import FILLED, fills
from kernelscope.isa.solver.encoding import solve_encoding
from kernelscope.isa.solver.fields import is_special
from kernelscope.isa.solver.oracle import Oracle, Probing, flaws
from kernelscope.isa.solver.tables import MOST_BITS
from kernelscope.isa.syntax import Line, kinds_of

_FILLS = 32
_MOST_TRIES_OF_A_SHAPE = 12
_MOST_CLIMBS = 5
_MOST_MUTATIONS = 3


class Search:
    """The search through one opcode."""

    def __init__(self, oracle: Oracle) -> None:
        self.oracle = oracle
        self.random = Random(oracle.opcode)
        self.solved: dict[str, list[Layout]] = {}
        self._tries: dict[str, int] = {}

    def run(self, seeds: Sequence[int]) -> Probing[list[Layout]]:
        """Solve what random fills and the `seeds` lead to."""
        oracle = self.oracle
        start = [*fills(oracle.opcode, _FILLS), *seeds]
        yield from oracle.ask(start)
        yield from self._follow_leads(self._climb(start))
        for _ in range(_MOST_MUTATIONS):
            before = len(self._layouts())
            yield from oracle.ask(self._mutations())
            yield from self._follow_leads()
            if len(self._layouts()) == before:
                break
        return self._without_repeats()

    def _layouts(self) -> list[Layout]:
        return [layout for shape in sorted(self.solved) for layout in self.solved[shape]]

    def _climb(self, words: Sequence[int]) -> Probing[Layout | None]:
        """Where no fill is valid, find the bits that change a text's flaws, and try their every value."""
        texts = self.oracle.texts
        for _ in range(_MOST_CLIMBS):
            printed = [word for word in words if len(texts[word]) > 1]
            if not printed or not all(flaws(texts[word]) for word in printed):
                break
            self.random.shuffle(printed)
            best = min(printed, key=lambda word: len(flaws(texts[word])))
            yield from self.oracle.ask([best ^ 1 << bit for bit in BODY_BITS])
            bits = [bit for bit in BODY_BITS if flaws(texts[best ^ 1 << bit]) != flaws(texts[best])]
            self.random.shuffle(bits)
            words = every_value(best, bits[:MOST_BITS])
            yield from self.oracle.ask(words)
        return None

    def _follow_leads(self, *others: Probing[Layout | None]) -> Probing[None]:
        """Solve a lead of each shape at a time, starting on each new shape as soon as it is seen."""
        running = {f"#{at}": step for at, step in enumerate(others)}
        while True:
            wanted: list[int] = []
            waiting = list(running)
            while waiting or (waiting := self._start(running)):
                shape = waiting.pop()
                try:
                    wanted += next(running[shape])
                except StopIteration as stop:
                    del running[shape]
                    if stop.value:
                        self.solved.setdefault(shape, []).append(stop.value)
            if not wanted:
                return
            yield wanted

    def _start(self, running: dict[str, Probing[Layout | None]]) -> list[str]:
        started = []
        for shape, leads in self.oracle.leads.items():
            if shape in running or not leads:
                continue
            tries = self._tries.get(shape, 0)
            for word in sorted(leads, key=lambda word: _oddness(leads[word])):
                line = leads.pop(word)
                if tries < _MOST_TRIES_OF_A_SHAPE and not self._explains(word, line):
                    running[shape] = solve_encoding(self.oracle, word, line, is_first=not tries)
                    self._tries[shape] = tries + 1
                    started.append(shape)
                    if not tries:
                        leads[word] = line
                    break
        return started

    def _explains(self, word: int, line: Line) -> bool:
        return any(
            layout.holds(word, layout.ignored) and layout.read(word) == line
            for layout in self.solved.get(line.shape, ())
        )

    def _mutations(self) -> list[int]:
        """Vary several pinned bits at once, since a single flip may not reach the next valid word."""
        layouts, words = self._layouts(), []
        refusing = operands = 0
        for layout in layouts:
            flips = (bit for bit in BODY_BITS if not self.oracle.line(layout.word ^ 1 << bit))
            refusing |= mask_of(flips) & FILLED
            operands |= sum({slot.mask for slot in layout.slots})
        for _ in range(min(4 << refusing.bit_count(), 768) if refusing else 0):
            layout = self.random.choice(layouts)
            word = samples.sample(layout, 1, self.random)[0]
            words.append(word ^ self.random.getrandbits(105) & (refusing | layout.pinned & ~operands) & FILLED)
        return words

    def _without_repeats(self) -> list[Layout]:
        """Drop each encoding whose words a later, wider one has too."""
        kept = []
        for shape in sorted(self.solved):
            layouts = self.solved[shape]
            for layout in list(layouts) if len(layouts) > 1 else ():
                words = [word for word in _cover(layout, self.random) if layout.holds(word)]
                rivals = [other for other in layouts if other is not layout and not layout.free & ~other.free]
                if any(all(other.holds(word) for word in words) for other in rivals):
                    layouts.remove(layout)
            kept += layouts
        return kept


def _cover(layout: Layout, random: Random) -> list[int]:
    rows = [layout.word & ~mask | value for mask, values in layout.tables for value in values]
    special = [layout.word & ~s.mask | value for s in layout.slots for value in samples.specials(s)]
    return [layout.word, *rows, *special, *samples.sample(layout, 90, random)]


def _oddness(line: Line) -> tuple[int, int]:
    """Rank leads. An ordinary one shows the most of its encoding."""
    kinds = kinds_of(line.shape)
    return sum(map(is_special, kinds, line.numbers)), len(line.marks[0])
