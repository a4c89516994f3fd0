"""Carrying out tasks in one environment, and making sure that it stays one."""

import logging
import signal
import time
import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress

import msgspec

from kernelscope.core.errors import InputError, KernelscopeError, Progress
from kernelscope.core.programs import find_program
from kernelscope.experiment.attempts import Starter
from kernelscope.experiment.bisection import Bisection
from kernelscope.experiment.builds import build_images, check_runtimes, images
from kernelscope.experiment.hashes import digest
from kernelscope.experiment.history import History, bench_figures
from kernelscope.experiment.journal import LOGS, Change, Journal, Machine, Record, Result, Retired
from kernelscope.experiment.machine.environment import MachineFacts, probe
from kernelscope.experiment.machine.sensors import Conditions, Sensors
from kernelscope.experiment.matrix import Cell, Experiment, file_word, identical_cells
from kernelscope.experiment.output import Log
from kernelscope.experiment.process import kill_marked
from kernelscope.experiment.provenance import MISSING, Provenance, differences
from kernelscope.experiment.schedule import Schedule, Task

# A change is noticed this late at most, plus one run, and costs the results since the last check.
_CHECK_SECONDS = 300
# A shutdown or a scheduler signals the workload and us, in any order. Such a run must not be stored as failed.
_TERMINATED, _SIGNAL_SECONDS = (-signal.SIGTERM, 128 + signal.SIGTERM), 1

_log = logging.getLogger(__name__)


def owner_of(experiment: Experiment, job: str = "") -> str:
    """Give the mark of a runner's processes and containers."""
    return f"kernelscope-{digest(str(experiment.folder))}-{job or 'here'}-"


class Runner:
    """One process at work on an experiment. `job` is the name of a Slurm job, which has its own journal."""

    def __init__(self, experiment: Experiment, progress: Progress, job: str = "") -> None:
        self.experiment, self.history = experiment, History.read(experiment)
        self._journal, self._progress = Journal(experiment.folder, job or "runner"), progress
        self._owner, self._provenance = owner_of(experiment, job), Provenance()
        self._environment: MachineFacts
        self._period = ""
        self._warm: set[str] = set()

    def store(self, *records: Record) -> None:
        """Write to the journal."""
        if records:
            self._journal.append(*records)
        for record in records:
            self.history.add(record)

    def clear(self, cells: Iterable[Cell]) -> None:
        """End whatever a runner of this folder left running."""
        runtimes = {runtime for _, runtime in images(cells) if find_program(runtime.program)}
        # First in the runtime's own way, which is cleaner, and then for what a client made in the meantime.
        for runtime in runtimes:
            runtime.clear(self._owner)
        kill_marked(self._owner)
        for runtime in runtimes:
            runtime.clear(self._owner)

    def build(self, cells: Sequence[Cell], *, retry_failed: bool = False, force: bool = False) -> None:
        """Make the images of `cells`."""
        check_runtimes(cells)
        where = self.experiment, cells, self.history, self._owner, self._progress
        for build in build_images(*where, retry_failed=retry_failed, force=force):
            self.store(build)

    def enter(self, *, accept_changes: bool) -> Schedule:
        """Record the environment, or find that it is one that the results so far came from."""
        self._progress("Recording the environment")
        now, used = probe(), self.history.used()
        same = next((known for known in self.history.environments.values() if not known.changes(now)), None)
        if used and same not in used and not accept_changes:
            raise InputError(
                f"the environment has changed since the last results: {'; '.join(used[-1].changes(now))}. "
                "Change it back, or pass --accept-changes to run every cell again and report the two apart"
            )
        self._environment = same or now
        if not same:
            self.store(Machine(environment=now))
        return Schedule(self.experiment.cells, self.experiment.design, self.history, self._environment.id)

    def retire_others(self) -> None:
        """Note that this environment has taken the place of all others."""
        if (
            others := {each.id for each in self.history.used()} - {self._environment.id}
        ) != self.history.retired:
            self.store(Retired(environments=sorted(others)))

    def start_afresh(self, cells: Iterable[Cell]) -> None:
        """Let the results of `cells` no longer count."""
        here = self._environment.id
        self.store(*(self.history.rerun(here, cell.id) for cell in cells if self.history.runs(here, cell.id)))

    def retry(self, cells: Iterable[Cell], cause: str | None = None) -> None:
        """Let the failed runs of `cells`, or those of one class, no longer count."""
        self.store(
            *(each for cell in cells for each in self.history.retries(self._environment.id, cell.id, cause))
        )

    def outdated(self, cells: Iterable[Cell], *, accept_changes: bool) -> list[Cell]:
        """List the cells whose image, model, program or tuning has changed. Those with figures need consent."""
        found = []
        for cell in (cell for cell in cells if not self.history.failed_build(cell)):
            runs = self.history.runs(self._environment.id, cell.id)
            ran = [
                (runs[key], step) for step in cell.steps for key in runs if key[:2] == (step.stage, step.name)
            ]
            changes = [
                c for run, step in ran for c in differences(run.made_of, self._provenance.of(cell, step))
            ]
            if changes and bench_figures(runs) and not accept_changes:
                raise InputError(
                    f"since {cell} ran, {'; '.join(dict.fromkeys(changes))}. "
                    "Change it back, or pass --accept-changes to run such cells afresh"
                )
            found += [cell] if changes else []
        return found

    def warn_of_identical(self, cells: Sequence[Cell]) -> None:
        """Warn of cells that would run the very same thing, also through two names of one image."""
        ids = {cell.image: runtime.image_id(cell) or MISSING for cell, runtime in images(cells)}
        for warning in identical_cells(cells, {image: id for image, id in ids.items() if len(id) > 12}):
            _log.warning(warning)

    def has_tried(self, cell: Cell) -> bool:
        """Tell whether a cell has run here, or its image was ever built."""
        return bool(self.history.runs(self._environment.id, cell.id)) or cell.image_key in self.history.builds

    def bisect(self, schedule: Schedule, cells: Sequence[Cell]) -> None:
        """Build and run only those of `cells` that it takes to find the first bad ones."""
        self.run(Bisection(schedule, cells).tasks(self.build))

    def run(self, tasks: Iterable[Task], total: int | None = None) -> None:
        """Carry out tasks, and store each result before the next starts."""
        sensors, logs, failures = Sensors(), self._log_folder(), 0
        self._period, checked = uuid.uuid4().hex[:12], time.monotonic()
        for done, task in enumerate(tasks):
            if time.monotonic() - checked > _CHECK_SECONDS:
                self._check()
                checked = time.monotonic()
            step = f"bench {task.repeat + 1}" if task.step.stage == "bench" else task.step.name
            so_far = f" ({failures} failed so far)" if failures else ""
            self._progress(f"{step}: {task.cell}{so_far}", done, total and max(total, done + 1))
            result = self._warm_up(task, logs, sensors) or self._carry_out(task, logs, sensors)
            self.store(result)
            failures += bool(result.outcome.failure)
        self._check()

    def _check(self) -> None:
        # A busy tool may fail to answer once, and that must not cost results.
        if self._changes() and (changes := self._changes()):
            self.store(Change(period=self._period, changes=changes))
            raise KernelscopeError(
                f"the environment changed during the run: {'; '.join(changes)}. "
                "The results since the last check are set aside"
            )
        self._period = uuid.uuid4().hex[:12]

    def _changes(self) -> list[str]:
        return self._environment.changes(probe()) + self._provenance.changes()

    def _warm_up(self, task: Task, logs: str, sensors: Sensors) -> Result | None:
        """Run bench untimed, before this process first times a cell. A run that fails is the round's result."""
        if task.step.stage != "bench" or task.cell.id in self._warm:
            return None
        self._warm.add(task.cell.id)
        own = task.cell.job.warmup
        runs = (
            self._carry_out(task, logs, sensors)
            for _ in range(self.experiment.spec.warmup if own is None else own)
        )
        return next((run for run in runs if run.outcome.failure), None)

    def _carry_out(self, task: Task, logs: str, sensors: Sensors) -> Result:
        cell, step, here = task.cell, task.step, self._environment.id
        # Among the other logs, `experiment import` would take a recorded run's for a timing.
        log_name = f"{cell.capture(here)}.log" if step.stage == "record" else f"{logs}/{self._log_name(task)}"
        made_of, started = self._provenance.of(cell, step), time.time()
        with Log(cell.folder, log_name) as log:
            starter = Starter(self.experiment, cell, log, self._owner, sensors.sample)
            sensors.begin()
            if step.stage == "record":
                from kernelscope.experiment.recording import record_cell  # It imports pyarrow.

                last = record_cell(starter, cell.capture(here))
            else:
                last = starter.until_output(step)
            outcome, seconds = last.outcome, last.execution.seconds
            while seconds < step.stress and not outcome.failure:
                last = starter.once(step)
                outcome = msgspec.structs.replace(
                    last.outcome, metrics=outcome.metrics + last.outcome.metrics
                )
                seconds = time.time() - started
        conditions = sensors.end()
        if last.execution.code in _TERMINATED:
            time.sleep(_SIGNAL_SECONDS)
        return Result(
            cell=cell.id,
            environment=here,
            stage=step.stage,
            step=step.name,
            outcome=outcome,
            repeat=task.repeat,
            attempt=self.history.attempts[here, cell.id],
            period=self._period,
            started=round(started, 4),
            seconds=round(seconds, 4),
            exit_code=last.execution.code,
            command=last.command,
            log=log_name,
            made_of=made_of,
            recipe=cell.job.recipe(step),
            conditions=None if conditions == Conditions() else conditions,
            rerouted=last.rerouted,
            notes=list(last.notes),
            bisecting=task.bisecting,
        )

    def _log_name(self, task: Task) -> str:
        step, stem = task.step, self.experiment.log_stems[task.cell.id]
        if step.stage == "extended":
            word = file_word(step.name.replace(" ", "-"))
            return f"{stem}_extended-{word if len(word) <= 30 else word[-17:] + digest(word)}.log"
        word = task.cell.job.bench_word if step.stage == "bench" else "simple"
        return f"{stem}_{word}{f'.{task.repeat + 1}' if task.repeat else ''}.log"

    def _log_folder(self) -> str:
        # The first environment has raw_results/ itself, and each later one a folder in it.
        claim = self.experiment.folder / LOGS / ".environment"
        with suppress(OSError), claim.open("x") as stream:
            stream.write(self._environment.id)
        with suppress(OSError):
            if claim.read_text() not in ("", self._environment.id):
                return f"{LOGS}/{self._environment.id}"
        return LOGS
