"""Choosing the versions that a bisection runs. All follows from the results so far, so it resumes like any run.

Each version runs in rounds of its own, in turns with the first version that ran and works. That anchor cancels drift.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from kernelscope.experiment.matrix import Cell
from kernelscope.experiment.ordered import Loss, State, first_broken, slowdowns, state_of
from kernelscope.experiment.schedule import Schedule, Task
from kernelscope.experiment.statistics import Family

# Two versions with few repeats may not prove a loss. One that is this likely is followed up.
_SUSPICION = 0.8
# With no loss between the ends, a fault may still have come and gone. The search for one stops at this many versions.
_MAX_SAMPLED = 10


class Bisection:
    """A search along the first ordered axis, for each combination of the others."""

    def __init__(self, schedule: Schedule, cells: Sequence[Cell]) -> None:
        self._schedule, design = schedule, schedule.design
        axis = next(iter(design.ordered))
        self._lines = {title: design.lines(group, axis) for title, group in design.groups(cells).items()}

    def tasks(self, build: Callable[[Sequence[Cell]], None]) -> Iterator[Task]:
        """List the runs lazily. `build` makes the images of cells, just before they first run."""
        for group in self._lines:
            yield from (replace(task, bisecting=True) for task in self._group_tasks(group, build))

    def unneeded(self) -> set[str]:
        """Give the ids of the cells that a finished bisection has passed over."""
        found = set()
        for group, lines in self._lines.items():
            begun = [
                line
                for line in lines
                if any(r.bisecting for c in line for r in self._schedule.runs(c).values())
            ]
            families = self._schedule.families(group) if begun else []
            for line in begun:
                if not choose(line, states := self._states(line), families):
                    found |= {cell.id for cell, state in zip(line, states, strict=True) if state == "untried"}
        return found

    def _group_tasks(self, group: str, build: Callable[[Sequence[Cell]], None]) -> Iterator[Task]:
        schedule, lines = self._schedule, self._lines[group]
        while True:
            yield from self._finish(group)
            families = schedule.families(group)
            probes = [(line, cell) for line in lines for cell in choose(line, self._states(line), families)]
            if not probes:
                return
            build(cells := [cell for _, cell in probes])
            yield from schedule.simple(cells)
            passed = [(line, cell) for line, cell in probes if self._state(cell) == "untried"]
            start = max((at + 1 for cell in schedule.groups[group] for at in self._rounds(cell)), default=0)
            yield from self._bench(group, passed, start)

    def _finish(self, group: str) -> Iterator[Task]:
        """Complete the rounds that an interrupted bisection had begun, or whose anchor has since failed."""
        begun: dict[int, list[tuple[list[Cell], Cell]]] = {}
        for line in self._lines[group]:
            for cell in line:
                if rounds := self._rounds(cell):
                    begun.setdefault(min(rounds), []).append((line, cell))
        for start, probes in sorted(begun.items()):
            yield from self._bench(group, probes, start)

    def _bench(self, group: str, probes: Sequence[tuple[list[Cell], Cell]], start: int) -> Iterator[Task]:
        for repeat in range(start, start + self._schedule.design.repeats):
            ids = set()
            for line, cell in probes:
                # A probe that has failed is no longer compared, so it needs no anchor.
                if self._state(cell) in ("untried", "works"):
                    ids |= self._anchor(line)
                ids.add(cell.id)
            yield from (task for task in self._schedule.bench(group, repeat) if task.cell.id in ids)

    def _anchor(self, line: Sequence[Cell]) -> set[str]:
        timed = [cell for cell in line if self._rounds(cell) and self._state(cell) == "works"]
        return {min(timed, key=lambda cell: min(self._rounds(cell))).id} if timed else set()

    def _rounds(self, cell: Cell) -> list[int]:
        return [repeat for stage, _, repeat in self._schedule.runs(cell) if stage == "bench"]

    def _states(self, line: Sequence[Cell]) -> list[State]:
        return [self._state(cell) for cell in line]

    def _state(self, cell: Cell) -> State:
        return state_of(cell, self._schedule.history, self._schedule.environment)


def choose(line: Sequence[Cell], states: Sequence[State], families: Sequence[Family]) -> list[Cell]:
    """Pick what a line runs next: its ends, then the middle of a stretch that holds a loss. Nothing, if it is done."""
    testable = [at for at, state in enumerate(states) if state != "untestable"]
    oldest = [at for at in testable if states[at] != "broken"][:1]
    if ends := [line[at] for at in sorted({*oldest, *testable[-1:]}) if states[at] == "untried"]:
        return ends
    tried, budget = [at for at in testable if states[at] != "untried"], 2 + math.ceil(math.log2(len(line)))
    losses = []
    for found in filter(None, (list(slowdowns(line, family)) for family in families)):
        # In a steady decline there is always another largest loss, so that search has a budget.
        losses += [max(found, key=lambda loss: loss.size)] * (len(tried) < budget + 2) + found[:1]
    losses += filter(None, [first_broken(states)])
    is_proven = bool(losses)
    if not losses:
        suspected = (loss for family in families for loss in slowdowns(line, family, _SUSPICION))
        losses = sorted(suspected, key=lambda loss: -loss.size)[:1]
    if not is_proven and len(tried) >= max(budget, _MAX_SAMPLED):
        return []
    if not is_proven:
        losses += sorted((Loss(*gap) for gap in pairwise(tried)), key=lambda gap: gap.good - gap.bad)
    for loss in losses:
        if untried := [at for at in range(loss.good, loss.bad) if states[at] == "untried"]:
            return [line[untried[len(untried) // 2]]]
    return []
