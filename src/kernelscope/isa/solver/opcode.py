"""Searches for all encodings of one opcode: solves candidate words, and mutates the solved ones to find more."""

from collections.abc import Sequence
from random import Random

from kernelscope.isa.bits import BODY_BITS, every_value
from kernelscope.isa.layout import Layout
from kernelscope.isa.solver import mutations, samples
from kernelscope.isa.solver.discovery import random_words
from kernelscope.isa.solver.encoding import solve_encoding
from kernelscope.isa.solver.fields import is_special
from kernelscope.isa.solver.oracle import Oracle, Probing, interleave, is_valid, placeholders
from kernelscope.isa.solver.prober import REJECTED
from kernelscope.isa.syntax import Line, kinds_of

_RANDOM_WORDS = 32
# How many candidates of a shape each try solves at once. Duplicates cost less than another run of nvdisasm.
_CANDIDATES_PER_TRY = (1, 3, 5, 6, 6)
_MAX_NEAR_MISSES, _MAX_CLIMBS, _MAX_CLIMB_BITS = 3, 3, 9
_MAX_MUTATIONS, _ROUNDS_PER_MUTATION = 4, 5
_COVERING_SAMPLES = 90
# Running searches are keyed by shape, and the one that looks for new shapes by this.
_EXPLORING = ""

LayoutSearch = Probing[list[Layout | None]]


class OpcodeSearch:
    """The state of the search for one opcode."""

    def __init__(self, oracle: Oracle) -> None:
        self.oracle = oracle
        self.random = Random(oracle.opcode)
        self.solved: dict[str, list[Layout]] = {}
        self._tries: dict[str, int] = {}
        self._round = 0
        # The round in which each mutation pass began, and how many encodings there were.
        self._mutations: list[tuple[int, int]] = []
        self._seen_names: set[str] = set()

    def run(self, seeds: Sequence[int]) -> Probing[list[Layout]]:
        """Solve what random words and the `seeds` lead to. Each search starts as soon as it has a candidate."""
        running = {_EXPLORING: self._explore([*random_words(self.oracle.opcode, _RANDOM_WORDS), *seeds])}
        while True:
            wanted: list[int] = []
            waiting = list(running)
            while waiting or (waiting := self._start_tries(running) or self._mutate(running)):
                shape = waiting.pop()
                try:
                    wanted += next(running[shape])
                except StopIteration as stop:
                    del running[shape]
                    for layout in filter(None, stop.value):
                        self.solved.setdefault(shape, []).append(layout)
            if not wanted:
                return self._without_subsumed()
            self._round += 1
            yield wanted

    def _explore(self, words: list[int]) -> LayoutSearch:
        yield from self.oracle.ask(words)
        return (yield from interleave([self._hill_climb(word) for word in self._near_misses(words)]))

    def _mutate(self, running: dict[str, LayoutSearch]) -> list[str]:
        """Mutate the solved words if there are new ones: at once when idle, and else every few rounds."""
        layouts = self._layouts()
        last_round, last_count = self._mutations[-1] if self._mutations else (0, 0)
        is_late = self._round >= last_round + _ROUNDS_PER_MUTATION
        is_due = not running or (is_late and _EXPLORING not in running)
        if not is_due or len(self._mutations) == _MAX_MUTATIONS:
            return []
        thorough = mutations.is_sparse(self.oracle, layouts)
        if len(layouts) == last_count and not thorough:
            return []
        self._mutations.append((self._round, len(layouts)))
        words = mutations.mutants(self.oracle, layouts, self.random, thorough=thorough)
        running[_EXPLORING] = self._explore(words)
        return [_EXPLORING]

    def _layouts(self) -> list[Layout]:
        return [layout for shape in sorted(self.solved) for layout in self.solved[shape]]

    def _near_misses(self, words: Sequence[int]) -> list[int]:
        """Pick words with placeholders that have a mnemonic or modifier which no valid text has shown."""
        texts = self.oracle.texts
        chosen: list[int] = []
        misses = [word for word in words if texts[word] != REJECTED and not is_valid(texts[word])]
        if misses:
            heads = {text.partition(" ")[0] for text in texts.values() if is_valid(text)}
            self._seen_names.update(name for head in heads for name in head.split("."))
        for word in sorted(misses, key=lambda word: len(placeholders(texts[word]))):
            names = {n for n in texts[word].partition(" ")[0].split(".") if n and not placeholders(n)}
            if names - self._seen_names and len(chosen) < _MAX_NEAR_MISSES:
                self._seen_names |= names
                chosen.append(word)
        return chosen

    def _hill_climb(self, word: int) -> Probing[Layout | None]:
        """Enumerate the bits that change a text's placeholders, and move to the word that has the fewest."""
        texts = self.oracle.texts
        for _ in range(_MAX_CLIMBS):
            flips, before = {bit: word ^ 1 << bit for bit in BODY_BITS}, placeholders(texts[word])
            yield from self.oracle.ask(list(flips.values()))
            bits = [bit for bit, flip in flips.items() if placeholders(texts[flip]) not in ([], before)]
            self.random.shuffle(bits)
            words = every_value(word, bits[:_MAX_CLIMB_BITS])
            yield from self.oracle.ask(words)
            if any(is_valid(texts[other]) for other in (*words, *flips.values())):
                break
            counts = {other: count for other in words if (count := len(placeholders(texts[other])))}
            word = min(counts, key=counts.__getitem__)
        return None

    def _start_tries(self, running: dict[str, LayoutSearch]) -> list[str]:
        started = []
        for shape, candidates in self.oracle.candidates.items():
            tries = self._tries.get(shape, 0)
            if shape in running or tries == len(_CANDIDATES_PER_TRY):
                continue
            for word in [word for word, line in candidates.items() if self._explains(word, line)]:
                del candidates[word]
            if chosen := self._choose(candidates, _CANDIDATES_PER_TRY[tries]):
                # The first try may solve a more generic word in its candidate's place, so that one is kept.
                lines = {word: candidates.pop(word) if tries else candidates[word] for word in chosen}
                solvers = [solve_encoding(self.oracle, word, line, not tries) for word, line in lines.items()]
                running[shape] = interleave(solvers)
                self._tries[shape] = tries + 1
                started.append(shape)
        return started

    @staticmethod
    def _choose(candidates: dict[int, Line], count: int) -> list[int]:
        """Take the most generic candidate, then sample farthest-first: dissimilar ones may be other encodings."""
        ranked = sorted(candidates, key=lambda word: _specialness(candidates[word]))
        features = {word: _features(candidates[word]) for word in ranked}
        chosen = ranked[:1]
        while len(chosen) < min(count, len(features)):
            distances = {w: min(len(features[w] ^ features[other]) for other in chosen) for w in ranked}
            if not distances[farthest := max(distances, key=distances.__getitem__)]:
                break
            chosen.append(farthest)
        return chosen

    def _explains(self, word: int, line: Line) -> bool:
        return any(
            layout.matches(word, layout.ignored) and layout.read(word) == line
            for layout in self.solved.get(line.shape, ())
        )

    def _without_subsumed(self) -> list[Layout]:
        """Drop each encoding whose words are all covered by a wider one."""
        kept = []
        for shape in sorted(self.solved):
            layouts = self.solved[shape]
            for layout in list(layouts) if len(layouts) > 1 else ():
                words = [word for word in _covering_words(layout, self.random) if layout.matches(word)]
                wider = [one for one in layouts if one is not layout and not layout.variable & ~one.variable]
                if any(all(other.matches(word) for word in words) for other in wider):
                    layouts.remove(layout)
            kept += layouts
        return kept


def _covering_words(layout: Layout, random: Random) -> list[int]:
    rows = [layout.word & ~mask | value for mask, values in layout.tables for value in values]
    special = [layout.word & ~s.mask | value for s in layout.slots for value in samples.special_values(s)]
    return [layout.word, *rows, *special, *samples.sample(layout, _COVERING_SAMPLES, random)]


def _specialness(line: Line) -> tuple[int, int]:
    """Rank candidates. One with few special operands (RZ, 0) shows the most of its encoding."""
    kinds = kinds_of(line.shape)
    return sum(map(is_special, kinds, line.numbers)), len(line.marks[0])


def _features(line: Line) -> set[object]:
    special = map(is_special, kinds_of(line.shape), line.numbers)
    return {*line.marks[0].split("."), *(at for at, is_so in enumerate(special) if is_so)}
