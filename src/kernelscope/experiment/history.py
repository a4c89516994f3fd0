"""The journal's records, sorted into those that count."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from kernelscope.experiment.journal import (
    Build,
    Change,
    Machine,
    Record,
    Rerun,
    Result,
    Retired,
    Retry,
    read_records,
)
from kernelscope.experiment.machine.environment import MachineFacts
from kernelscope.experiment.matrix import Cell, Experiment
from kernelscope.experiment.outcome import TUNING_UNUSED, Metric

# One cell's results in one environment, by stage, step and repeat.
Runs = dict[tuple[str, str, int], Result]


class History:
    """What is known so far. No clock decides which results count, so Slurm's files may come in any order."""

    def __init__(self, records: Iterable[Record] = ()) -> None:
        self.environments: dict[str, MachineFacts] = {}
        self.builds: dict[str, Build] = {}
        self.changes: dict[str, list[str]] = {}
        self.set_aside: dict[str, list[Result]] = defaultdict(list)
        self.attempts: Counter[tuple[str, str]] = Counter()
        self.results: dict[tuple[str, str], Runs] = {}
        # The results of earlier attempts, by their number.
        self.replaced: dict[tuple[str, str], dict[int, Runs]] = defaultdict(dict)
        self.retried: set[Retry] = set()
        self.retired: set[str] = set()
        for record in sorted(records, key=lambda record: isinstance(record, Result)):
            self.add(record)

    @classmethod
    def read(cls, experiment: Experiment) -> "History":
        """Read an experiment's journal, less the extended runs whose settings have been edited since."""
        cells = {cell.id: cell for cell in experiment.cells}

        def is_outdated(record: Record) -> bool:
            if not isinstance(record, Result) or not record.recipe or not (cell := cells.get(record.cell)):
                return False
            steps = (step for step in cell.steps if (step.stage, step.name) == (record.stage, record.step))
            return any(cell.job.recipe(step) != record.recipe for step in steps)

        return cls(record for record in read_records(experiment.folder) if not is_outdated(record))

    def add(self, record: Record) -> None:
        """Take in one more record."""
        match record:
            case Result(period=period) if period in self.changes:
                self.set_aside[period].append(record)
            case Result() if record.outcome.failure and _retry_of(record) in self.retried:
                pass
            case Result() if record.attempt >= self.attempts[record.environment, record.cell]:
                runs = self.results.setdefault((record.environment, record.cell), {})
                runs.setdefault((record.stage, record.step, record.repeat), record)
            case Result():
                runs = self.replaced[record.environment, record.cell].setdefault(record.attempt, {})
                runs.setdefault((record.stage, record.step, record.repeat), record)
            case Rerun() if record.attempt > self.attempts[record.environment, record.cell]:
                key = record.environment, record.cell
                if key in self.results:
                    self.replaced[key][self.attempts[key]] = self.results.pop(key)
                self.attempts[key] = record.attempt
            case Retry():
                self.retried.add(record)
                self.runs(record.environment, record.cell).pop(
                    (record.stage, record.step, record.repeat), None
                )
            case Retired():
                self.retired = set(record.environments)
            case Machine():
                self.environments.setdefault(record.environment.id, record.environment)
            case Build() if record.started >= self.builds.get(record.key, record).started:
                self.builds[record.key] = record
            case Change():
                self.changes[record.period] = record.changes

    def runs(self, environment: str, cell: str) -> Runs:
        """Give a cell's results."""
        return self.results.get((environment, cell), {})

    def used(self) -> list[MachineFacts]:
        """List the environments that have results, the oldest first."""
        ids = {environment for (environment, _), runs in self.results.items() if runs}
        return sorted((each for id, each in self.environments.items() if id in ids), key=lambda e: e.recorded)

    def rerun(self, environment: str, cell: str) -> Rerun:
        """Make the record that starts a cell afresh."""
        return Rerun(cell=cell, environment=environment, attempt=self.attempts[environment, cell] + 1)

    def retries(self, environment: str, cell: str, cause: str | None = None) -> list[Retry]:
        """Make the records that invalidate a cell's failed runs, or those of one class."""
        runs = self.runs(environment, cell).values()
        return [
            _retry_of(run)
            for run in runs
            if (failure := run.outcome.failure) and cause in (None, failure.name)
        ]

    def failed_build(self, cell: Cell) -> Build | None:
        """Give the last try at a cell's image, if it failed."""
        build = self.builds.get(cell.image_key) if self.builds else None
        return build if build and build.outcome.failure else None


def _retry_of(run: Result) -> Retry:
    return Retry(**{name: getattr(run, name) for name in Retry.__struct_fields__})


def all_passed(runs: Runs) -> bool:
    """Tell whether every run that decides a cell's status went well."""
    return all(run.outcome.status == "ok" or not decides_status(run) for run in runs.values())


def decides_status(run: Result) -> bool:
    """Tell whether a run bears on its cell's status. A recorded one does if it shows the tuning to be idle."""
    if run.stage == "record":
        return bool(run.outcome.failure and run.outcome.failure.name == TUNING_UNUSED)
    return run.stage != "extended"


def bench_figures(runs: Runs) -> dict[str, dict[int, Metric]]:
    """Give each metric's figure in each round."""
    figures: dict[str, dict[int, Metric]] = defaultdict(dict)
    for (stage, _, repeat), run in sorted(runs.items(), key=lambda item: item[0]):
        if stage == "bench" and run.outcome.status != "failed":
            seen: dict[str, int] = defaultdict(int)
            for name, metric in zip(metric_names(run.outcome.metrics), run.outcome.metrics, strict=True):
                # Rows may differ in a setting that we do not know, and none may take another's place.
                seen[name] += 1
                figures[name if seen[name] == 1 else f"{name} (row {seen[name]})"][repeat] = metric
    return figures


def metric_names(metrics: Sequence[Metric]) -> list[str]:
    """Name a run's figures. Rows of one test get the settings that tell them apart."""
    alike = defaultdict(list)
    for metric in metrics:
        alike[metric.test].append(metric.settings)
    if len(alike) == len(metrics):
        return list(alike)
    varied = {
        test: [key for key in rows[0] if len({row.get(key) for row in rows}) > 1]
        for test, rows in alike.items()
    }
    return [", ".join([m.test, *(f"{key}={m.settings.get(key)}" for key in varied[m.test])]) for m in metrics]
