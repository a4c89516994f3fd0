"""The search's first round: times many candidates once each, and looks around the fastest."""

import time
from bisect import insort
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice, zip_longest

from kernelscope.gemm.cuda.candidates import Candidate, Source, first_of_each

_EXPLORING_SHARE = 0.35
_FINALISTS_OF_A_FAMILY = 2
_FINALISTS_OF_A_SOURCE = 3
_LEADERS = 12
_NEIGHBOURS_PER_STRANGER = 4


class Race:
    """`measure` gives a candidate's nanoseconds, or None if it cannot run."""

    def __init__(
        self,
        sources: Sequence[Source],
        measure: Callable[[Candidate], float | None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._sources = {source.name: source for source in sources}
        self._measure, self._clock = measure, clock
        self._neighbours: dict[str, Iterator[Candidate]] = {}
        self.tried: set[str] = set()
        self.standings: list[tuple[float, Candidate]] = []

    def run(self, seconds: float) -> None:
        """Explore while the compilers work, try the essential candidates, then search around the leaders."""
        began = self._clock()
        turns = zip_longest(*(source.further() for source in self._sources.values()))
        strangers = (candidate for candidate in chain.from_iterable(turns) if candidate)
        while self._clock() < began + seconds * _EXPLORING_SHARE and self._try_next(strangers):
            pass
        for source in self._sources.values():
            essential = iter(source.essential())
            while self._try_next(essential):
                pass
        # A slow compiler must not cost the leaders their whole turn.
        deadline = max(began + seconds, self._clock() + seconds * 0.25)
        turn = 0
        while self._clock() < deadline:
            turn += 1
            stranger_first = turn % (_NEIGHBOURS_PER_STRANGER + 1) == 0
            if not (
                (stranger_first and self._try_next(strangers))
                or self._try_neighbour()
                or self._try_next(strangers)
            ):
                break

    def finalists(self, count: int) -> list[Candidate]:
        """List the fastest, and each source's best unless it is far behind: the sources fail in different ways."""
        chosen = list(islice(self._leaders(_FINALISTS_OF_A_FAMILY), count))
        for ns, candidate in self.standings:
            own = sum(candidate.source == other.source for other in chosen)
            behind = ns / self.standings[0][0]
            # A brief timing does not reach the card's power limit, under which a frugal kernel makes up ground.
            in_doubt = candidate.suggested and behind < 1.15
            if (in_doubt or (behind < 1.3 and own < _FINALISTS_OF_A_SOURCE)) and candidate not in chosen:
                chosen.append(candidate)
        return chosen

    def _leaders(self, of_a_family: int) -> Iterator[Candidate]:
        return first_of_each(of_a_family, (one for _, one in self.standings), lambda one: one.family)

    def _try_next(self, candidates: Iterator[Candidate]) -> bool:
        candidate = next((c for c in candidates if c.name not in self.tried), None)
        if candidate:
            self.tried.add(candidate.name)
            if ns := self._measure(candidate):
                insort(self.standings, (ns, candidate), key=lambda standing: standing[0])
        return candidate is not None

    def _try_neighbour(self) -> bool:
        for leader in islice(self._leaders(1), _LEADERS):
            if leader.name not in self._neighbours:
                self._neighbours[leader.name] = iter(self._sources[leader.source].near(leader))
            if self._try_next(self._neighbours[leader.name]):
                return True
        return False
