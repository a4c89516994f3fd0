"""One cell's runs, summed up."""

from collections import defaultdict
from collections.abc import Sequence

from kernelscope.experiment.bisection import Bisection
from kernelscope.experiment.design import Design, Point
from kernelscope.experiment.findings.model import CellReport, Figure, Recording, StepReport
from kernelscope.experiment.history import History, Runs, bench_figures, decides_status, metric_names
from kernelscope.experiment.journal import Build, Result
from kernelscope.experiment.machine.sensors import Conditions
from kernelscope.experiment.matrix import Cell
from kernelscope.experiment.outcome import TUNING_UNUSED, Metric
from kernelscope.experiment.schedule import Schedule
from kernelscope.experiment.statistics import geometric_mean, mean_interval

NOT_RUN = "not run yet"
NOT_NEEDED = "the bisection did not need it"


def report_cells(
    points: Sequence[Point], design: Design, history: History, env: str
) -> dict[str, CellReport]:
    """Judge each cell in one environment."""
    cells = [point for point in points if isinstance(point, Cell)]
    builds = {cell.id: history.failed_build(cell) for cell in cells}
    reports = {p.id: report_cell(p, env, history.runs(env, p.id), builds.get(p.id)) for p in points}
    for id in Bisection(Schedule(cells, design, history, env), cells).unneeded() if design.ordered else ():
        reports[id].reason = NOT_NEEDED
        reports[id].stages = dict.fromkeys(reports[id].stages, f"skipped: {NOT_NEEDED}")
    return reports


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
    main = [run for run in ordered if decides_status(run)]
    cell.metrics = {name: figure(list(rounds.values())) for name, rounds in bench_figures(runs).items()}
    cell.extended = [_report_step(run) for run in ordered if run.stage == "extended"]
    for run in ordered:
        cell.made_of |= run.made_of
        cell.facts = run.outcome.facts | cell.facts
    deciding = next((run for run in main if run.outcome.failure), main[-1] if main else None)
    if not deciding:
        cell.reason = NOT_RUN
    elif failure := deciding.outcome.failure:
        cell.status = "partial" if cell.metrics else "failed"
        cell.failure_class, cell.reason = failure.name, failure.line
    elif deciding.stage == "simple" and isinstance(point, Cell) and point.step("bench"):
        cell.reason = f"simple passed, and bench has {NOT_RUN}"
    else:
        cell.status = "ok"
    if deciding:
        cell.command, cell.log = deciding.command, deciding.log
    cell.stages = _stages(point, ordered, cell)
    if isinstance(point, Cell) and (point.record or point.tuning):
        cell.recording = _recording(point, cell, runs.get(("record", "record", 0)))
        cell.tuning = point.run.tuning_path or None
        counted = [
            run.rerouted for run in ordered if run.stage in (point.main_step.stage, "record") and run.rerouted
        ]
        cell.rerouted = min(counted, key=lambda each: each.served, default=None)
    return cell


def figure(metrics: list[Metric]) -> Figure:
    """Sum up the samples of one metric."""
    samples = [metric.value for metric in metrics]
    interval = mean_interval(samples)
    low, high = (interval.low, interval.high) if interval else (None, None)
    return Figure(
        samples=samples,
        mean=geometric_mean(samples),
        low=low,
        high=high,
        unit=metrics[0].unit,
        better=metrics[0].better,
    )


def _recording(point: Cell, cell: CellReport, run: Result | None) -> Recording | None:
    if run and (failure := run.outcome.failure) and failure.name != TUNING_UNUSED:
        return Recording(reason=failure.line, log=run.log)
    if run:
        return Recording(capture=point.capture(cell.environment), log=run.log)
    if cell.status != "ok" or not (point.record or point.needs_recording):
        return None
    unfit = f"only CUDA and ROCm can be recorded, and `gpu` is {point.run.gpu}"
    return Recording(reason=f"the recorded run has {NOT_RUN}" if point.step("record") else unfit)


def _planned(point: Point) -> list[str]:
    return list(dict.fromkeys(step.stage for step in point.steps)) if isinstance(point, Cell) else []


def _stages(point: Point, runs: list[Result], cell: CellReport) -> dict[str, str]:
    seen: dict[str, set[str]] = defaultdict(set)
    for run in runs:
        seen[run.stage].add(run.outcome.status)
    stages: dict[str, str] = {}
    for stage in _planned(point) or seen:
        statuses = seen.get(stage)
        failed = (name for name, status in stages.items() if status in ("failed", "partial"))
        broken = next((name for name in failed if name != "extended"), None)
        if statuses:
            stages[stage] = next(iter(statuses)) if len(statuses) == 1 else "partial"
        elif broken:
            stages[stage] = f"skipped: {broken} failed"
        else:
            is_passed_over = stage == "extended" and cell.status == "ok"
            stages[stage] = f"skipped: {'not among the most promising' if is_passed_over else NOT_RUN}"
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
