"""What to run next. All of it follows from the results so far, so that a resumed run takes the same path."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from kernelscope.experiment.design import Design
from kernelscope.experiment.history import History, Runs, all_passed
from kernelscope.experiment.matrix import Cell
from kernelscope.experiment.statistics import MIN_REPEATS, Family, families
from kernelscope.experiment.workloads.base import CellStep

# One failure may be bad luck. After this many in a row, the cell's other repeats would only cost time.
FAILURES_IN_A_ROW = 2


@dataclass(frozen=True)
class Task:
    """One run."""

    cell: Cell
    step: CellStep
    repeat: int = 0
    bisecting: bool = False


class Schedule:
    """The work that is left in one environment. Each list is lazy, and sees the results of its earlier tasks."""

    def __init__(self, cells: Sequence[Cell], design: Design, history: History, environment: str) -> None:
        self.design, self.history, self.environment = design, history, environment
        self.groups = design.groups(cells)

    def everything(self, cells: Sequence[Cell]) -> Iterator[Task]:
        """List all stages for `cells`."""
        yield from self.simple(cells)
        ids, groups = {cell.id for cell in cells}, list(self.groups)
        for repeat in range(self.design.repeats):
            groups = [group for group in groups if not self.meets_precision(group, repeat)]
            for group in groups:
                yield from (task for task in self.bench(group, repeat) if task.cell.id in ids)
        yield from self.closing(cells)

    def share(
        self, cells: Sequence[Cell], rounds: Iterable[tuple[str, int]], *, closing: bool
    ) -> Iterator[Task]:
        """List a Slurm job's part. Its cells are checked first, if no node like this one has checked them."""
        ids = {cell.id for cell in cells}
        yield from () if closing else self.simple(cells)
        for group, repeat in rounds:
            yield from (task for task in self.bench(group, repeat) if task.cell.id in ids)
        yield from self.closing(cells) if closing else ()

    def simple(self, cells: Iterable[Cell]) -> Iterator[Task]:
        """List the simple runs that are missing."""
        for cell in cells:
            step = cell.step("simple")
            if step and self._is_missing(cell, step) and not self.history.failed_build(cell):
                yield Task(cell, step)

    def bench(self, group: str, repeat: int) -> Iterator[Task]:
        """List one round of a group: shuffled by the seed, and every second one reversed (ABBA) to cancel drift."""

        def place(cell: Cell) -> bytes:
            return hashlib.sha256(f"{self.design.seed} {repeat // 2} {cell}".encode()).digest()

        for cell in sorted(self.groups[group], key=place, reverse=repeat % 2 == 1):
            step = cell.step("bench")
            if step and self._is_missing(cell, step, repeat) and self._may_bench(cell, repeat):
                yield Task(cell, step, repeat)

    def meets_precision(self, group: str, repeat: int) -> bool:
        """Tell whether the rounds before `repeat` have made a group's intervals as narrow as `precision` asks."""
        precision = self.design.precision
        if not precision or repeat < MIN_REPEATS:
            return False
        if any(("bench", "bench", repeat) in self.runs(cell) for cell in self.groups[group]):
            return False
        found = self.families(group)
        return bool(found) and all(family.meets_precision(precision) for family in found)

    def closing(self, cells: Sequence[Cell]) -> Iterator[Task]:
        """List the extended runs of the best cells, and last the recorded runs, which would disturb timings."""
        ids = {cell.id for cell in cells}
        yield from (task for task in self._extended() if task.cell.id in ids)
        for cell in cells:
            step = cell.step("record")
            if step and self._is_missing(cell, step) and self._works(cell):
                yield Task(cell, step)

    def _extended(self) -> Iterator[Task]:
        for group, cells in self.groups.items():
            if not any(cell.step("extended") for cell in cells):
                continue
            for cell in self._best_first(group)[: cells[0].job.extended.top]:
                steps = (step for step in cell.steps if step.stage == "extended")
                yield from (Task(cell, step) for step in steps if self._is_missing(cell, step))

    def count(self, cells: Iterable[Cell]) -> int:
        """Count the simple, bench and recorded runs that are left if none fails and none stops early."""
        repeats = range(self.design.repeats)
        return sum(
            self._is_missing(cell, step, repeat)
            for cell in cells
            if not self.history.failed_build(cell) and not self._is_eliminated(cell, self.design.repeats)
            for step in cell.steps
            for repeat in {"simple": range(1), "bench": repeats, "record": range(1)}.get(step.stage, ())
        )

    def _best_first(self, group: str) -> list[Cell]:
        # The product of a cell's figures over the best, so that a tenth counts the same in every metric.
        entered: Counter[str] = Counter()
        scores: dict[str, float] = {}
        for family in self.families(group):
            best = family.means[family.ranking[0].id]
            for id, value in family.means.items():
                entered[id] += 1
                scores[id] = scores.get(id, 1) / (1 + abs(value - best) / (min(abs(value), abs(best)) or 1))
        cells = [cell for cell in self.groups[group] if self._may_bench(cell, 0)]
        working = [cell for cell in cells if cell.id in scores or not cell.step("bench")]
        return sorted(working, key=lambda cell: (-entered[cell.id], -scores.get(cell.id, 0)))

    def families(self, group: str) -> list[Family]:
        """Give a group's comparisons so far."""
        cells = self.groups[group]
        return families(
            cells, {cell.id: self.runs(cell) for cell in cells}, self.design, 1 / len(self.groups)
        )

    def runs(self, cell: Cell) -> Runs:
        """Give a cell's results so far."""
        return self.history.runs(self.environment, cell.id)

    def _is_missing(self, cell: Cell, step: CellStep, repeat: int = 0) -> bool:
        return (step.stage, step.name, repeat) not in self.runs(cell)

    def _works(self, cell: Cell) -> bool:
        runs = self.runs(cell)
        has_run = any(run.stage == cell.main_step.stage for run in runs.values())
        return has_run and all_passed(runs) and not self.history.failed_build(cell)

    def _may_bench(self, cell: Cell, repeat: int) -> bool:
        is_checked = not (simple := cell.step("simple")) or not self._is_missing(cell, simple)
        return is_checked and not self._is_eliminated(cell, repeat) and not self.history.failed_build(cell)

    def _is_eliminated(self, cell: Cell, repeat: int) -> bool:
        runs = self.runs(cell)
        failed = {at for (stage, _, at), run in runs.items() if stage == "bench" and run.outcome.failure}
        simple = runs.get(("simple", "simple", 0))
        streak = any(
            failed.issuperset(range(at - FAILURES_IN_A_ROW + 1, at + 1)) for at in failed if at < repeat
        )
        return streak or bool(simple and simple.outcome.failure)
