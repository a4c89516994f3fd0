"""One cell's runs, summed up."""

from collections import defaultdict

from kernelscope.experiment.findings.model import CellReport, Figure, StepReport
from kernelscope.experiment.history import Runs, bench_figures, metric_names
from kernelscope.experiment.journal import Build, Result
from kernelscope.experiment.machine.sensors import Conditions
from kernelscope.experiment.matrix import Cell, Point
from kernelscope.experiment.outcome import Metric
from kernelscope.experiment.statistics import estimate, mean

NOT_RUN = "not run yet"


def report_cell(point: Point, environment: str, runs: Runs, failed_build: Build | None) -> CellReport:
    """Judge a cell by its simple and bench runs. Extended runs stand apart, since they probe its limits."""
    cell = CellReport(
        id=point.id, workload=point.workload, axes=point.axes, environment=environment, status="skipped"
    )
    if failed_build and (failure := failed_build.outcome.failure):
        cell.status, cell.failure_class, cell.reason = "failed", failure.name, failure.line
        cell.stages = {"build": "failed"} | dict.fromkeys(_planned(point), "skipped: no image")
        cell.command, cell.log = failed_build.command, failed_build.log
        return cell
    ordered = sorted(runs.values(), key=lambda run: (run.stage != "simple", run.repeat))
    main = [run for run in ordered if run.stage != "extended"]
    cell.metrics = {name: figure(list(rounds.values())) for name, rounds in bench_figures(runs).items()}
    cell.extended = [_report_step(run) for run in ordered if run.stage == "extended"]
    for run in ordered:
        cell.made_of |= run.made_of
        cell.facts = run.outcome.facts | cell.facts
    telling = next((run for run in main if run.outcome.failure), main[-1] if main else None)
    if not telling:
        cell.reason = NOT_RUN
    elif failure := telling.outcome.failure:
        cell.status = "partial" if cell.metrics else "failed"
        cell.failure_class, cell.reason = failure.name, failure.line
    elif telling.stage == "simple" and isinstance(point, Cell) and point.step("bench"):
        cell.reason = f"simple passed, and bench has {NOT_RUN}"
    else:
        cell.status = "ok"
    if telling:
        cell.command, cell.log = telling.command, telling.log
    cell.stages = _stages(point, ordered, cell)
    return cell


def figure(metrics: list[Metric]) -> Figure:
    """Sum up the samples of one metric."""
    samples = [metric.value for metric in metrics]
    interval = estimate(samples)
    low, high = (interval.low, interval.high) if interval else (None, None)
    return Figure(
        samples=samples,
        mean=mean(samples),
        low=low,
        high=high,
        unit=metrics[0].unit,
        better=metrics[0].better,
    )


def _planned(point: Point) -> list[str]:
    return list(dict.fromkeys(step.stage for step in point.steps)) if isinstance(point, Cell) else []


def _stages(point: Point, runs: list[Result], cell: CellReport) -> dict[str, str]:
    seen: dict[str, set[str]] = defaultdict(set)
    for run in runs:
        seen[run.stage].add(run.outcome.status)
    stages: dict[str, str] = {}
    for stage in _planned(point) or seen:
        statuses = seen.get(stage)
        broken = next((name for name, status in stages.items() if status in ("failed", "partial")), None)
        if statuses:
            stages[stage] = next(iter(statuses)) if len(statuses) == 1 else "partial"
        elif broken:
            stages[stage] = f"skipped: {broken} failed"
        else:
            stages[stage] = f"skipped: {'not among the most promising' if cell.status == 'ok' else NOT_RUN}"
    return stages


def _report_step(run: Result) -> StepReport:
    outcome, conditions, by_name = run.outcome, run.conditions or Conditions(), defaultdict(list)
    for name, metric in zip(metric_names(outcome.metrics), outcome.metrics, strict=True):
        if outcome.status != "failed":
            by_name[name].append(metric)
    return StepReport(
        name=run.step,
        status=outcome.status,
        failure_class=outcome.failure.name if outcome.failure else None,
        metrics={name: figure(metrics) for name, metrics in by_name.items()},
        peak_celsius=conditions.peak_celsius,
        peak_watts=conditions.peak_watts,
        throttled=conditions.throttled,
        log=run.log,
    )
