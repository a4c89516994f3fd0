"""Carrying out tasks in one environment, and making sure that it stays one."""

import logging
import signal
import time
import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress

import msgspec

from kernelscope.core.errors import InputError, KernelscopeError
from kernelscope.core.programs import find_program
from kernelscope.core.progress import Progress
from kernelscope.experiment.builds import build_images, check_runtimes, images
from kernelscope.experiment.history import History, bench_figures
from kernelscope.experiment.ingredients import MISSING, Ingredients, differences
from kernelscope.experiment.journal import LOGS, Change, Journal, Machine, Record, Result
from kernelscope.experiment.judge import judge
from kernelscope.experiment.killing import kill_marked
from kernelscope.experiment.machine.environment import Environment, probe
from kernelscope.experiment.machine.sensors import Conditions, Sensors
from kernelscope.experiment.matrix import Cell, Experiment, digest, file_word, identical_cells
from kernelscope.experiment.outcome import Outcome
from kernelscope.experiment.output import Log
from kernelscope.experiment.process import Ending, execute
from kernelscope.experiment.runtimes import launch, runtime_of
from kernelscope.experiment.schedule import Schedule, Task

# A change is noticed this late at most, plus one run, and costs the results since the last check.
_CHECK_SECONDS = 300
# How often, and for how long, a quick failure whose output was lost is run again to learn its cause.
_ASKINGS, _ASKING_SECONDS = 30, 20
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
        self._owner, self._ingredients = owner_of(experiment, job), Ingredients()
        self._environment: Environment
        self._period = ""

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

    def start_afresh(self, cells: Iterable[Cell]) -> None:
        """Let the results of `cells` no longer count."""
        here = self._environment.id
        self.store(*(self.history.rerun(here, cell.id) for cell in cells if self.history.runs(here, cell.id)))

    def failed(self, cells: Iterable[Cell], cause: str | None = None) -> list[Cell]:
        """List the cells with any failure, or with one of this class."""
        return [
            cell
            for cell in cells
            for runs in [self.history.runs(self._environment.id, cell.id).values()]
            if any(run.outcome.failure and cause in (None, run.outcome.failure.name) for run in runs)
        ]

    def outdated(self, cells: Iterable[Cell], *, accept_changes: bool) -> list[Cell]:
        """List the cells whose image, model or program has changed. Those with figures need consent."""
        found = []
        for cell in (cell for cell in cells if not self.history.failed_build(cell)):
            runs = self.history.runs(self._environment.id, cell.id)
            ran = [
                (runs[key], step) for step in cell.steps for key in runs if key[:2] == (step.stage, step.name)
            ]
            changes = [
                c for run, step in ran for c in differences(run.made_of, self._ingredients.of(cell, step))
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
            result = self._carry_out(task, f"{logs}/{self._log_name(task)}", sensors)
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
        return self._environment.changes(probe()) + self._ingredients.changes()

    def _carry_out(self, task: Task, log_name: str, sensors: Sensors) -> Result:
        cell, step, here = task.cell, task.step, self._environment.id
        made_of, log, started = self._ingredients.of(cell, step), Log(cell.folder / log_name), time.time()
        sensors.begin()
        ending, outcome, command = self._until_heard(task, log, sensors)
        seconds = ending.seconds
        while seconds < step.stress and not outcome.failure:
            ending, again, _ = self._once(task, log, sensors)
            outcome = msgspec.structs.replace(again, metrics=outcome.metrics + again.metrics)
            seconds = time.time() - started
        conditions = sensors.end()
        if ending.code in _TERMINATED:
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
            exit_code=ending.code,
            command=command,
            log=log_name,
            made_of=made_of,
            recipe=cell.job.recipe(step),
            conditions=None if conditions == Conditions() else conditions,
        )

    def _until_heard(self, task: Task, log: Log, sensors: Sensors) -> tuple[Ending, Outcome, str]:
        ending, outcome, command = self._once(task, log, sensors)
        deadline = time.monotonic() + _ASKING_SECONDS - ending.seconds
        for _try in range(_ASKINGS):
            is_mute = outcome.failure and outcome.failure.name in ("no_result", "wrong_result")
            is_lost = ending.code in (0, 1) and task.cell.job.may_have_lost_output(task.step, ending.text)
            if not is_mute or not is_lost or time.monotonic() > deadline:
                break
            log.write(b"\n[the output above may be cut short, so the command runs again]\n")
            again, verdict, _ = self._once(task, log, sensors)
            if again.code != ending.code and not verdict.failure:
                break  # What failed once does not pass by luck.
            ending, outcome = again, verdict
        return ending, outcome, command

    def _once(self, task: Task, log: Log, sensors: Sensors) -> tuple[Ending, Outcome, str]:
        cell, step, ending = task.cell, task.step, None
        command, limit = launch(cell, step, self._owner), cell.job.timeout or self.experiment.spec.timeout
        try:
            ending = execute(command, cell.folder, log, limit + step.stress, self._owner, sensors.sample)
        finally:
            if (runtime := runtime_of(cell)) and (not ending or ending.code != 0):
                runtime.clear(self._owner)
        if ending.code != 0:
            # So that `experiment import` can tell, too.
            log.write(f"\nfailed ({'timeout' if ending.timed_out else f'exit {ending.code}'})\n".encode())
        reading = cell.job.read(
            step, ending.stdout, ending.text, ending.seconds if ending.code == 0 else None
        )
        signatures = self.experiment.signatures
        outcome = judge(
            ending.text,
            reading,
            signatures,
            exit_code=ending.code,
            timed_out=ending.timed_out,
            meant=cell.meant,
        )
        return ending, outcome, str(command)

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
