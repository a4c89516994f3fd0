"""Experiments: which software stack works on this machine, which is fastest, and how sure we are."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

import msgspec

from kernelscope.api.experiment_assembly import write_assembly_pages
from kernelscope.core.atomic import write_atomic
from kernelscope.core.errors import InputError, KernelscopeError, Progress, silent
from kernelscope.core.files import StrPath
from kernelscope.core.outputs import Folder, check_outputs
from kernelscope.experiment import slurm as cluster
from kernelscope.experiment.analyst import analyst_command, ask, check_answer, keep_answer, kept_answer
from kernelscope.experiment.axes import Label
from kernelscope.experiment.builds import check_runtimes, image_command, images
from kernelscope.experiment.failures import Signatures
from kernelscope.experiment.findings.gate import Gate
from kernelscope.experiment.findings.gather import findings_of
from kernelscope.experiment.findings.model import Findings
from kernelscope.experiment.history import History
from kernelscope.experiment.imports.collection import Imported, axes_pattern, import_all
from kernelscope.experiment.imports.files import is_our_export
from kernelscope.experiment.journal import FOLDER, LOGS, sole_runner
from kernelscope.experiment.loading import load_experiment, user_signatures
from kernelscope.experiment.matrix import Cell, Experiment, identical_cells
from kernelscope.experiment.outcome import Status
from kernelscope.experiment.runner import Runner, owner_of
from kernelscope.experiment.runtimes import launch
from kernelscope.experiment.scaffold import create
from kernelscope.experiment.spec import FILE as SPEC
from kernelscope.experiment.tunings import check_tunings
from kernelscope.experiment.workloads.base import CellStep
from kernelscope.report.experiment import (
    PAGE,
    check_environments,
    check_findings,
    write_environments,
    write_findings,
)
from kernelscope.report.experiment_csv import cells_csv
from kernelscope.report.experiment_markdown import FILE, brief

_log = logging.getLogger(__name__)


class PlannedCell(msgspec.Struct, kw_only=True):
    """A cell, and the exact command of each of its steps."""

    id: str
    workload: str
    axes: dict[str, Label]
    commands: dict[str, str]
    tuning: str | None = None


class Plan(msgspec.Struct, kw_only=True):
    """What a run would do, from within `folder`."""

    folder: str
    repeats: int
    builds: dict[str, str]
    cells: list[PlannedCell]


class Image(msgspec.Struct, kw_only=True):
    """The state of one image. `line` tells of its failure."""

    image: str
    status: Status
    failure_class: str | None
    line: str | None
    image_id: str | None
    log: str | None


def new_experiment(name: str, *, template: str = "cpu", parent: StrPath = "experiments") -> Path:
    """Make the folder `parent`/YYYY-MM-DD_`name`.

    Templates: cpu, rocm-versions, vulkan-vs-hip, variables, servers.
    """
    return create(name, template, Path(parent))


def plan_experiment(folder: StrPath, *, cells: Sequence[str] = ()) -> Plan:
    """List each exact command, and run nothing. `cells` are ids, or `axis=value,axis=value`."""
    experiment = load_experiment(Path(folder))
    chosen, owner = _choose(experiment, cells), owner_of(experiment)
    for warning in identical_cells(experiment.cells):
        _log.warning(warning)
    planned = [
        PlannedCell(
            id=cell.id,
            workload=cell.workload,
            axes=cell.axes,
            commands={step.name: _shown(cell, step, owner) for step in cell.steps},
            tuning=cell.run.tuning_path or None,
        )
        for cell in chosen
    ]
    builds = {
        cell.image: str(command)
        for cell, runtime in images(chosen)
        if (command := image_command(cell, runtime))
    }
    return Plan(
        folder=str(experiment.folder), repeats=experiment.design.repeats, builds=builds, cells=planned
    )


def build_experiment(
    folder: StrPath,
    *,
    cells: Sequence[str] = (),
    retry_failed: bool = False,
    force: bool = False,
    progress: Progress = silent,
) -> list[Image]:
    """Build or fetch each image once. A build that fails is a result, not an error."""
    experiment = load_experiment(Path(folder))
    chosen, found = _choose(experiment, cells), []
    with sole_runner(experiment.folder):
        cluster.refuse_if_queued(experiment)
        runner = Runner(experiment, progress)
        runner.clear(experiment.cells)
        runner.build(chosen, retry_failed=retry_failed, force=force)
    for cell, runtime in images(chosen):
        build = runner.history.builds.get(cell.image_key)
        failure = build.outcome.failure if build else None
        image_id = None if failure else runtime.image_id(cell)
        found.append(
            Image(
                image=cell.image,
                status="ok" if image_id else "failed",
                failure_class=None if image_id else failure.name if failure else "image_missing",
                line=failure.line if failure else None,
                image_id=image_id,
                log=build.log if build else None,
            )
        )
    return found


def run_experiment(
    folder: StrPath,
    *,
    cells: Sequence[str] = (),
    retry_failed: bool = False,
    accept_changes: bool = False,
    bisect: bool = False,
    slurm: bool = False,
    analyst: str | None = None,
    accept_regressions: bool = False,
    csv: StrPath | None = None,
    progress: Progress = silent,
) -> Findings:
    """Run or resume an experiment, and write its findings. With `cells`, only those run, and afresh.

    With `bisect`, only those versions of the first ordered axis run that it takes to find the first bad one.
    """
    experiment, command = load_experiment(Path(folder)), None if analyst is None else analyst_command(analyst)
    chosen = _choose(experiment, cells)
    if bisect:
        _check_bisection(experiment, slurm=slurm)
    check_tunings(chosen)
    _check_report(experiment.folder, command)
    _check_csv(experiment.folder, csv)
    with sole_runner(experiment.folder):
        try:
            if slurm:
                for warning in identical_cells(experiment.cells):
                    _log.warning(warning)
                if cells or retry_failed:
                    cluster.invalidate(experiment, chosen, only_failed=not cells)
                cluster.run_on_slurm(experiment, chosen, progress, accept_changes=accept_changes)
            else:
                _run_here(
                    experiment, chosen, bool(cells), retry_failed, accept_changes, progress, bisect=bisect
                )
        except KernelscopeError as error:
            if not isinstance(error, InputError):
                with suppress(KernelscopeError):
                    _report(experiment, None)
            raise
        return _report(experiment, command, accept=accept_regressions, csv=csv)


def report_experiment(
    folder: StrPath,
    *,
    analyst: str | None = None,
    accept_regressions: bool = False,
    csv: StrPath | None = None,
) -> Findings:
    """Write FINDINGS.md and report.html. `analyst` is a language model's command line, which gets a brief.

    With `accept_regressions`, the present ones no longer count. Of a read-only folder, the findings are only returned.
    """
    experiment, command = load_experiment(Path(folder)), None if analyst is None else analyst_command(analyst)
    _check_csv(experiment.folder, csv)
    if (is_writable := Folder(experiment.folder).is_writable()) or accept_regressions:
        _check_report(experiment.folder, command)
    else:
        _log.warning(f"{experiment.folder} is read-only, so {FILE} and {PAGE} are not written")
    return _report(experiment, command, write=is_writable, accept=accept_regressions, csv=csv)


def import_logs(
    logs: Sequence[StrPath],
    output: StrPath | None = None,
    *,
    device: Literal["gpu", "cpu"] | None = None,
    signatures: Sequence[StrPath] = (),
    analyst: str | None = None,
    axes: str | None = None,
    csv: StrPath | None = None,
) -> Imported:
    """Judge logs and SoftAb folders. `output` gets the findings. `device` is what the runs were meant for.

    `axes` is a regular expression over the logs' paths, whose named groups become axes.
    """
    if not logs or isinstance(logs, str):
        raise InputError("give a list of at least one log or folder")
    command = None if analyst is None else analyst_command(analyst)
    if output is not None:
        check_findings(Path(output))
        named = filter(Path.is_file, map(Path, [*logs, *signatures]))
        check_outputs([Path(output, FILE), Path(output, PAGE)], named)
    pattern = axes_pattern(axes)
    if csv is not None:
        ours = [Path(output, name) for name in (FILE, PAGE) if output is not None]
        # An earlier export may lie among the logs.
        inputs = [] if is_our_export(Path(csv)) else [*map(Path, logs)]
        check_outputs([Path(csv)], [*inputs, *map(Path, signatures), *ours])
    table = Signatures(user_signatures(*map(Path, signatures)))
    imported = import_all([Path(log) for log in logs], table, device or "unknown", pattern)
    if csv is not None:
        write_atomic(Path(csv), cells_csv(imported.findings))
    try:
        if command:
            imported.findings.analysis = ask(command, brief(imported.findings))
    finally:
        if output is not None:
            write_findings(Path(output), imported.findings, imported=True)
    return imported


def _choose(experiment: Experiment, wanted: Sequence[str]) -> list[Cell]:
    ids = {
        cell.id
        for each in ([wanted] if isinstance(wanted, str) else wanted)
        for cell in experiment.select(each)
    }
    return [cell for cell in experiment.cells if cell.id in ids or not wanted]


def _shown(cell: Cell, step: CellStep, owner: str) -> str:
    """Write a step's command. Tunings and recorders need files that last one run, so our own commands stand in."""
    if cell.image:
        return str(launch(cell, step, owner))
    words = ["kernelscope", "apply", str(cell.tuning), "--"] if cell.tuning else []
    words += ["kernelscope", "record", "-o", cell.capture(""), "--"] if step.stage == "record" else []
    return str(launch(cell, replace(step, argv=[*words, *step.argv]), owner))


def _run_here(
    experiment: Experiment,
    cells: list[Cell],
    afresh: bool,
    retry_failed: bool,
    accept_changes: bool,
    progress: Progress,
    *,
    bisect: bool,
) -> None:
    cluster.refuse_if_queued(experiment)
    check_runtimes(cells)
    runner = Runner(experiment, progress)
    runner.clear(experiment.cells)
    schedule = runner.enter(accept_changes=accept_changes)
    write_environments(experiment.folder, list(runner.history.environments.values()))
    # A bisection builds each further image only once it needs it.
    built = [cell for cell in cells if not bisect or runner.has_tried(cell)]
    runner.build(built, retry_failed=retry_failed or afresh)
    runner.warn_of_identical(built)
    runner.start_afresh(cells if afresh else runner.outdated(cells, accept_changes=accept_changes))
    runner.retry(cells, None if retry_failed else "disk_full")
    runner.retire_others()
    if bisect:
        runner.bisect(schedule, cells)
    else:
        runner.run(schedule.everything(cells), schedule.count(cells))


def _check_bisection(experiment: Experiment, *, slurm: bool) -> None:
    if not experiment.design.ordered:
        raise InputError(f'--bisect needs an ordered axis. Put `ordered = ["AXIS"]` at the top of {SPEC}')
    if slurm:
        raise InputError(
            "--bisect runs one version after another, so it does not go with --slurm. Run it in one job"
        )
    if experiment.design.repeats < 2:
        _log.warning(
            "with one repeat there is no interval, so the bisection takes any loss of over 10% as real"
        )


def _check_csv(folder: Path, csv: StrPath | None) -> None:
    if csv is not None:
        names = (SPEC, FOLDER, LOGS, FILE, PAGE, "ENVIRONMENT.txt", "ENVIRONMENT.json")
        check_outputs([Path(csv)], [folder / name for name in names])


def _check_report(folder: Path, analyst: list[str] | None) -> None:
    check_findings(folder)
    check_environments(folder)
    if analyst:
        check_answer(folder)


def _report(
    experiment: Experiment,
    analyst: list[str] | None,
    *,
    write: bool = True,
    accept: bool = False,
    csv: StrPath | None = None,
) -> Findings:
    folder = experiment.folder
    history, gate = History.read(experiment), Gate([folder], accept_all=accept)
    findings = findings_of(experiment, history, gate)
    gate.store(folder)
    if csv is not None:
        write_atomic(Path(csv), cells_csv(findings))
    write_assembly_pages(folder, findings)
    if not write:
        findings.analysis = (
            ask(analyst, brief(findings)) if analyst else kept_answer(folder, findings, history)
        )
        return findings
    try:
        if analyst:
            evidence = brief(findings)
            keep_answer(folder, ask(analyst, evidence), evidence, findings)
    finally:
        findings.analysis = kept_answer(folder, findings, history)
        write_environments(folder, findings.environments)
        write_findings(folder, findings)
    return findings
