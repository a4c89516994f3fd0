"""What to run next. All of it follows from the results so far, so that a resumed run goes on as it would have."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from kernelscope.experiment.history import History, Runs, is_sound
from kernelscope.experiment.matrix import Cell, Design
from kernelscope.experiment.statistics import FEWEST_REPEATS, Contest, contests
from kernelscope.experiment.workloads.base import CellStep

# One failure may be bad luck. After this many in a row, the cell's other repeats would only cost time.
FAILURES_IN_A_ROW = 2


@dataclass(frozen=True)
class Task:
    """One run."""

    cell: Cell
    step: CellStep
    repeat: int = 0


class Schedule:
    """The work that is left in one environment. Each list is lazy, and sees the results of its earlier tasks."""

    def __init__(self, cells: Sequence[Cell], design: Design, history: History, environment: str) -> None:
        self._design, self._history, self._environment = design, history, environment
        self.blocks = design.blocks(cells)

    def everything(self, cells: Sequence[Cell]) -> Iterator[Task]:
        """List all stages for `cells`."""
        yield from self.simple(cells)
        ids, blocks = {cell.id for cell in cells}, list(self.blocks)
        for repeat in range(self._design.repeats):
            blocks = [block for block in blocks if not self.is_settled(block, repeat)]
            for block in blocks:
                yield from (task for task in self.bench(block, repeat) if task.cell.id in ids)
        yield from self.closing(cells)

    def share(
        self, cells: Sequence[Cell], rounds: Iterable[tuple[str, int]], *, closing: bool
    ) -> Iterator[Task]:
        """List a Slurm job's part. Its cells are checked first, if no node like this one has checked them."""
        ids = {cell.id for cell in cells}
        yield from () if closing else self.simple(cells)
        for block, repeat in rounds:
            yield from (task for task in self.bench(block, repeat) if task.cell.id in ids)
        yield from self.closing(cells) if closing else ()

    def simple(self, cells: Iterable[Cell]) -> Iterator[Task]:
        """List the simple runs that are missing."""
        for cell in cells:
            step = cell.step("simple")
            if step and self._is_missing(cell, step) and not self._history.failed_build(cell):
                yield Task(cell, step)

    def bench(self, block: str, repeat: int) -> Iterator[Task]:
        """List one round of a block: shuffled by the seed, and every second one backwards to cancel drift."""

        def place(cell: Cell) -> bytes:
            return hashlib.sha256(f"{self._design.seed} {repeat // 2} {cell}".encode()).digest()

        for cell in sorted(self.blocks[block], key=place, reverse=repeat % 2 == 1):
            step = cell.step("bench")
            if step and self._is_missing(cell, step, repeat) and self._may_bench(cell, repeat):
                yield Task(cell, step, repeat)

    def is_settled(self, block: str, repeat: int) -> bool:
        """Tell whether the rounds before `repeat` have made a block's intervals as tight as was asked."""
        precision = self._design.precision
        if not precision or repeat < FEWEST_REPEATS:
            return False
        if any(("bench", "bench", repeat) in self._runs(cell) for cell in self.blocks[block]):
            return False
        found = self._contests(block)
        return bool(found) and all(contest.is_settled(precision) for contest in found)

    def closing(self, cells: Sequence[Cell]) -> Iterator[Task]:
        """List the extended runs of the most promising cells, then the recorded runs, which so bend no timing."""
        ids = {cell.id for cell in cells}
        yield from (task for task in self._extended() if task.cell.id in ids)
        for cell in cells:
            step = cell.step("record")
            if step and self._is_missing(cell, step) and self._works(cell):
                yield Task(cell, step)

    def _extended(self) -> Iterator[Task]:
        for block, cells in self.blocks.items():
            if not any(cell.step("extended") for cell in cells):
                continue
            for cell in self._by_promise(block)[: cells[0].job.extended.top]:
                steps = (step for step in cell.steps if step.stage == "extended")
                yield from (Task(cell, step) for step in steps if self._is_missing(cell, step))

    def count(self, cells: Iterable[Cell]) -> int:
        """Count the simple, bench and recorded runs that are left if none fails and none stops early."""
        repeats = range(self._design.repeats)
        return sum(
            self._is_missing(cell, step, repeat)
            for cell in cells
            if not self._history.failed_build(cell) and not self._is_out(cell, self._design.repeats)
            for step in cell.steps
            for repeat in {"simple": range(1), "bench": repeats, "record": range(1)}.get(step.stage, ())
        )

    def _by_promise(self, block: str) -> list[Cell]:
        # The product of a cell's figures over the best, so that a tenth counts the same in every metric.
        entered: Counter[str] = Counter()
        scores: dict[str, float] = {}
        for contest in self._contests(block):
            best = contest.means[contest.ranking[0].id]
            for id, value in contest.means.items():
                entered[id] += 1
                scores[id] = scores.get(id, 1) / (1 + abs(value - best) / (min(abs(value), abs(best)) or 1))
        cells = [cell for cell in self.blocks[block] if self._may_bench(cell, 0)]
        working = [cell for cell in cells if cell.id in scores or not cell.step("bench")]
        return sorted(working, key=lambda cell: (-entered[cell.id], -scores.get(cell.id, 0)))

    def _contests(self, block: str) -> list[Contest]:
        cells = self.blocks[block]
        return contests(
            cells, {cell.id: self._runs(cell) for cell in cells}, self._design, 1 / len(self.blocks)
        )

    def _runs(self, cell: Cell) -> Runs:
        return self._history.runs(self._environment, cell.id)

    def _is_missing(self, cell: Cell, step: CellStep, repeat: int = 0) -> bool:
        return (step.stage, step.name, repeat) not in self._runs(cell)

    def _works(self, cell: Cell) -> bool:
        runs = self._runs(cell)
        has_run = any(run.stage == cell.main_step.stage for run in runs.values())
        return has_run and is_sound(runs) and not self._history.failed_build(cell)

    def _may_bench(self, cell: Cell, repeat: int) -> bool:
        is_checked = not (simple := cell.step("simple")) or not self._is_missing(cell, simple)
        return is_checked and not self._is_out(cell, repeat) and not self._history.failed_build(cell)

    def _is_out(self, cell: Cell, repeat: int) -> bool:
        runs = self._runs(cell)
        failed = {at for (stage, _, at), run in runs.items() if stage == "bench" and run.outcome.failure}
        simple = runs.get(("simple", "simple", 0))
        streak = any(
            failed.issuperset(range(at - FAILURES_IN_A_ROW + 1, at + 1)) for at in failed if at < repeat
        )
        return streak or bool(simple and simple.outcome.failure)
