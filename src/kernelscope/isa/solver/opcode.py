"""Finds and solves all encodings of one opcode, until its words bring nothing new."""

from collections.abc import Sequence
from random import Random

from kernelscope.isa.bits import BODY_BITS, every_value
from kernelscope.isa.layout import Layout
from kernelscope.isa.solver import mutations, samples
from kernelscope.isa.solver.discovery import fills
from kernelscope.isa.solver.encoding import solve_encoding
from kernelscope.isa.solver.fields import is_special
from kernelscope.isa.solver.oracle import Oracle, Probing, flaws, is_valid
from kernelscope.isa.solver.prober import REJECTED
from kernelscope.isa.syntax import Line, kinds_of

_FILLS = 32
_MOST_TRIES_OF_A_SHAPE = 12
_MOST_HINTS, _MOST_CLIMBS, _CLIMBING_BITS = 3, 3, 9
_MOST_MUTATIONS = 3


class Search:
    """The search through one opcode."""

    def __init__(self, oracle: Oracle) -> None:
        self.oracle = oracle
        self.random = Random(oracle.opcode)
        self.solved: dict[str, list[Layout]] = {}
        self._tries: dict[str, int] = {}
        self._names: set[str] = set()

    def run(self, seeds: Sequence[int]) -> Probing[list[Layout]]:
        """Solve what random fills and the `seeds` lead to."""
        words = [*fills(self.oracle.opcode, _FILLS), *seeds]
        for number in range(1 + _MOST_MUTATIONS):
            before = len(self._layouts())
            yield from self.oracle.ask(words)
            yield from self._follow_leads(*map(self._climb, self._hints(words)))
            if number and len(self._layouts()) == before:
                break
            # Where mutation has paid once, the valid words lie far apart.
            words = mutations.mutants(self.oracle, self._layouts(), self.random, thorough=bool(number))
        return self._without_repeats()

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
