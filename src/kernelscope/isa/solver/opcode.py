"""Finds and solves all encodings of one opcode, until its words bring nothing new."""

from collections.abc import Sequence
from random import Random

from kernelscope.isa.bits import BODY_BITS, every_value
from kernelscope.isa.layout import Layout
from kernelscope.isa.solver import mutations, samples
from kernelscope.isa.solver.discovery import fills
from kernelscope.isa.solver.encoding import solve_encoding
from kernelscope.isa.solver.fields import is_special
from kernelscope.isa.solver.oracle import Oracle, Probing, flaws, is_valid, together
from kernelscope.isa.solver.prober import REJECTED
from kernelscope.isa.syntax import Line, kinds_of

_FILLS = 32
# How many leads of a shape are solved at once. Some will prove to be one encoding, but words are cheap, and
# each further round starts nvdisasm twice.
_WAVES = (1, 3, 5, 6, 6)
_MOST_HINTS, _MOST_CLIMBS, _CLIMBING_BITS = 3, 3, 9
_MOST_MUTATIONS, _MUTATION_GAP = 4, 5
_EXPLORING = ""

LayoutSearch = Probing[list[Layout | None]]


class Search:
    """The search through one opcode."""

    def __init__(self, oracle: Oracle) -> None:
        self.oracle = oracle
        self.random = Random(oracle.opcode)
        self.solved: dict[str, list[Layout]] = {}
        self._waves: dict[str, int] = {}
        self._round = 0
        # When each mutation began, and how many encodings there were.
        self._mutations: list[tuple[int, int]] = []
        self._names: set[str] = set()

    def run(self, seeds: Sequence[int]) -> Probing[list[Layout]]:
        """Solve what random fills and the `seeds` lead to. Each step starts as soon as it has its input."""
        running = {_EXPLORING: self._explore([*fills(self.oracle.opcode, _FILLS), *seeds])}
        while True:
            wanted: list[int] = []
            waiting = list(running)
            while waiting or (waiting := self._start(running) or self._mutate(running)):
                shape = waiting.pop()
                try:
                    wanted += next(running[shape])
                except StopIteration as stop:
                    del running[shape]
                    for layout in filter(None, stop.value):
                        self.solved.setdefault(shape, []).append(layout)
            if not wanted:
                return self._without_repeats()
            self._round += 1
            yield wanted

    def _explore(self, words: list[int]) -> LayoutSearch:
        yield from self.oracle.ask(words)
        return (yield from together([self._climb(word) for word in self._hints(words)]))

    def _mutate(self, running: dict[str, LayoutSearch]) -> list[str]:
        """Mutate again whenever there are new encodings, though not at every round while more are coming."""
        layouts = self._layouts()
        last_round, last_count = self._mutations[-1] if self._mutations else (0, 0)
        is_due = not running or (_EXPLORING not in running and self._round >= last_round + _MUTATION_GAP)
        if not is_due or len(self._mutations) == _MOST_MUTATIONS:
            return []
        thorough = mutations.is_sparse(self.oracle, layouts)
        if len(layouts) == last_count and not thorough:
            return []
        self._mutations.append((self._round, len(layouts)))
        running[_EXPLORING] = self._explore(
            mutations.mutants(self.oracle, layouts, self.random, thorough=thorough)
        )
        return [_EXPLORING]

    def _layouts(self) -> list[Layout]:
        return [layout for shape in sorted(self.solved) for layout in self.solved[shape]]

    def _hints(self, words: Sequence[int]) -> list[int]:
        """Pick flawed words that have a mnemonic or modifier which no valid text has shown."""
        texts = self.oracle.texts
        hints: list[int] = []
        flawed = [word for word in words if texts[word] != REJECTED and not is_valid(texts[word])]
        if flawed:
            heads = {text.partition(" ")[0] for text in texts.values() if is_valid(text)}
            self._names.update(name for head in heads for name in head.split("."))
        for word in sorted(flawed, key=lambda word: len(flaws(texts[word]))):
            names = {name for name in texts[word].partition(" ")[0].split(".") if name and not flaws(name)}
            if names - self._names and len(hints) < _MOST_HINTS:
                self._names |= names
                hints.append(word)
        return hints

    def _climb(self, word: int) -> Probing[Layout | None]:
        """Find the bits that change a text's flaws, and try their every value, until a text has none."""
        texts = self.oracle.texts
        for _ in range(_MOST_CLIMBS):
            yield from self.oracle.ask([word ^ 1 << bit for bit in BODY_BITS])
            bits = [bit for bit in BODY_BITS if flaws(texts[word ^ 1 << bit]) not in ([], flaws(texts[word]))]
            self.random.shuffle(bits)
            words = every_value(word, bits[:_CLIMBING_BITS])
            yield from self.oracle.ask(words)
            if any(is_valid(texts[other]) for other in (*words, *(word ^ 1 << bit for bit in BODY_BITS))):
                break
            word = min((w for w in words if flaws(texts[w])), key=lambda w: len(flaws(texts[w])))
        return None

    def _start(self, running: dict[str, LayoutSearch]) -> list[str]:
        started = []
        for shape, leads in self.oracle.leads.items():
            waves = self._waves.get(shape, 0)
            if shape in running or waves == len(_WAVES):
                continue
            for word in [word for word, line in leads.items() if self._explains(word, line)]:
                del leads[word]
            if chosen := self._choose(leads, _WAVES[waves]):
                # The first may move away from its lead, which then has to be looked at again.
                lines = {word: leads.pop(word) if waves else leads[word] for word in chosen}
                running[shape] = together(
                    [solve_encoding(self.oracle, *lead, not waves) for lead in lines.items()]
                )
                self._waves[shape] = waves + 1
                started.append(shape)
        return started

    @staticmethod
    def _choose(leads: dict[int, Line], count: int) -> list[int]:
        """Take the most ordinary lead, then those least like the ones taken: they may be other encodings."""
        traits = {
            word: _traits(leads[word]) for word in sorted(leads, key=lambda word: _oddness(leads[word]))
        }
        chosen = list(traits)[:1]
        while len(chosen) < min(count, len(traits)):
            distances = {
                word: min(len(its ^ traits[other]) for other in chosen) for word, its in traits.items()
            }
            if not distances[farthest := max(distances, key=distances.__getitem__)]:
                break
            chosen.append(farthest)
        return chosen

    def _explains(self, word: int, line: Line) -> bool:
        return any(
            layout.holds(word, layout.ignored) and layout.read(word) == line
            for layout in self.solved.get(line.shape, ())
        )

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


def _traits(line: Line) -> set[object]:
    special = map(is_special, kinds_of(line.shape), line.numbers)
    return {*line.marks[0].split("."), *(at for at, is_so in enumerate(special) if is_so)}
