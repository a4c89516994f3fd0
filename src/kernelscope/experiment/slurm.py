"""Spreading an experiment over a Slurm cluster.

A job gets whole rounds, never a part of the rivals, so every pair of runs comes from one node.
"""

import logging
import os
import signal
import sys
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

from kernelscope.core.errors import InputError, KernelscopeError, Progress, require_extra, silent
from kernelscope.core.locks import lock
from kernelscope.core.outputs import Folder
from kernelscope.core.programs import find_program, run
from kernelscope.experiment.history import History
from kernelscope.experiment.journal import FOLDER, LOGS, Journal, Record, Retired
from kernelscope.experiment.loading import load_experiment
from kernelscope.experiment.matrix import Cell, Experiment
from kernelscope.experiment.runner import Runner, owner_of
from kernelscope.experiment.schedule import Schedule
from kernelscope.experiment.statistics import MIN_REPEATS

_TIMEOUT_SECONDS = 120


@dataclass
class Share:
    """One job's work. `rounds` are pairs of a group and a repeat, and `closing` means the stages after bench."""

    cells: list[str]
    rounds: list[tuple[str, int]] = field(default_factory=list)
    closing: bool = False


def run_on_slurm(
    experiment: Experiment, cells: Sequence[Cell], progress: Progress, *, accept_changes: bool
) -> None:
    """Submit wave after wave of jobs, until nothing is left. Jobs of an earlier runner are waited for."""
    require_extra("slurm", "submitit", "--slurm")
    if not find_program("sbatch"):
        raise KernelscopeError("--slurm needs sbatch, which is not on the PATH. Run this on a login node")
    _wait(experiment, progress, "of an earlier runner")
    history = History.read(experiment)
    earlier = [environment.id for environment in history.used()]
    # The first wave goes out even with nothing left: only a node can tell whether an image has changed.
    shares = _next_wave(experiment, cells, history) or [Share([cell.id for cell in cells])]
    while shares:
        _submit(experiment, shares, progress, accept_changes)
        before, history = history, History.read(experiment)
        is_idle = _record_counts(history) == _record_counts(before)
        if accept_changes and earlier and len(history.used()) > len(before.used()):
            Journal(experiment.folder).append(retired := Retired(environments=earlier))
            history.add(retired)
        elif is_idle and shares[0].closing:
            # These runs belong to the nodes of one environment, and the next job may miss those again.
            return
        elif is_idle and _next_wave(experiment, cells, history) == shares:
            nodes = ", and that they reach the nodes of the latest environment" if history.retired else ""
            raise KernelscopeError(
                f"the Slurm jobs ended without a result. Read {experiment.folder / LOGS / 'slurm'}, "
                f"and check `minutes` under [slurm]{nodes}"
            )
        shares = _next_wave(experiment, cells, history)


def refuse_if_queued(experiment: Experiment) -> None:
    """Keep a local runner out while jobs of a runner that has died still write here."""
    if jobs := _queued(experiment):
        raise InputError(
            f"Slurm jobs are at work in {experiment.folder}: {', '.join(jobs)}. "
            "Join them with --slurm, or end them with scancel"
        )


def invalidate(experiment: Experiment, cells: Sequence[Cell], *, only_failed: bool) -> None:
    """Let the results of `cells`, or their failed runs, no longer count, in any environment."""
    refuse_if_queued(experiment)
    history, ids = History.read(experiment), {cell.id for cell in cells}
    records: list[Record] = []
    for key in (key for key in history.results if key[1] in ids):
        records += history.retries(*key) if only_failed else [history.rerun(*key)]
    Journal(experiment.folder).append(*records)


def work(folder: Path, share: Share, accept_changes: bool) -> str | None:
    """Be a job. Gives the message of an error, which a user should get without a traceback."""
    # At a time limit or scancel, Slurm ends the workload too. submitit would have us carry on and call that a failure.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        experiment, ids = load_experiment(folder), set(share.cells)
        cells = [cell for cell in experiment.cells if cell.id in ids]
        job = f"slurm-{os.environ.get('SLURM_JOB_ID')}-{uuid.uuid4().hex[:6]}"
        with lock(Folder(folder).place(f"{FOLDER}/.build.lock")):
            runner = Runner(experiment, silent, job)
            runner.build(cells)
        schedule = runner.enter(accept_changes=True)
        runner.start_afresh(runner.outdated(cells, accept_changes=accept_changes))
        runner.run(schedule.share(cells, share.rounds, closing=share.closing))
    except KernelscopeError as error:
        return str(error)
    except KeyboardInterrupt:
        pass
    return None


def _next_wave(experiment: Experiment, cells: Sequence[Cell], history: History) -> list[Share]:
    design, jobs, ids = experiment.design, experiment.spec.slurm.jobs, {cell.id for cell in cells}
    envs = [each.id for each in history.used() if each.id not in history.retired] or [""]
    schedules = [Schedule(experiment.cells, design, history, env) for env in envs]
    if unchecked := [cell.id for cell in cells if all(any(each.simple([cell])) for each in schedules)]:
        return [Share(unchecked[at::jobs]) for at in range(min(jobs, len(unchecked)))]

    def is_open(group: str, repeat: int) -> bool:
        # A round is over once one environment has all of it, and one that has not seen its cells has no say.
        wanted = [cell for cell in groups[group] if cell.id in ids]
        informed = [each for each in schedules if not any(each.simple(wanted))]
        return all(any(task.cell.id in ids for task in each.bench(group, repeat)) for each in informed)

    groups, rounds = schedules[0].groups, []
    for group in groups:
        left = [repeat for repeat in range(design.repeats) if is_open(group, repeat)]
        if left and design.precision:
            is_done = all(each.meets_precision(group, left[0]) for each in schedules)
            left = [] if is_done else left[: max(jobs, MIN_REPEATS - left[0])]
        rounds += [(group, repeat) for repeat in left]
    if rounds:
        parts = [rounds[at::jobs] for at in range(min(jobs, len(rounds)))]
        return [
            Share(sorted(ids & {c.id for group, _ in part for c in groups[group]}), part) for part in parts
        ]
    # Like a round, the captures of rivals come from one node.
    tasks = [task for each in schedules for task in each.closing(cells)]
    recorded = {task.cell.id for task in tasks if task.step.stage == "record"}
    units = [[cell.id for cell in group if cell.id in recorded] for group in groups.values()]
    units = [*filter(None, units), *([id] for id in sorted({task.cell.id for task in tasks} - recorded))]
    return [
        Share([id for unit in units[at::jobs] for id in unit], closing=True)
        for at in range(min(jobs, len(units)))
    ]


@contextmanager
def _quiet_submitit() -> Iterator[None]:
    logger, variable = logging.getLogger("submitit"), "SUBMITIT_LOG_LEVEL"
    if variable not in os.environ:
        # Otherwise its import configures logging, which closes every handler of a Python caller.
        os.environ[variable] = "NOCONFIG"
        try:
            import_module("submitit")
        finally:
            del os.environ[variable]
    level = logger.level
    # It asks sacct for the jobs' states, which many clusters lack, and complains each time.
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


@_quiet_submitit()
def _submit(experiment: Experiment, shares: list[Share], progress: Progress, accept_changes: bool) -> None:
    import submitit

    settings, folder = experiment.spec.slurm, experiment.folder / LOGS / "slurm"
    executor = submitit.SlurmExecutor(folder, python=sys.executable, max_num_timeout=0)
    optional = {"partition": settings.partition, "gres": settings.gres, "cpus_per_task": settings.cpus}
    executor.update_parameters(
        job_name=owner_of(experiment, "slurm"),
        time=settings.minutes,
        setup=settings.setup,
        # Under srun, a cluster that gives out several tasks would start several runners.
        use_srun=False,
        additional_parameters=settings.options,
        **{name: value for name, value in optional.items() if value},
    )
    stage = "last" if shares[0].closing else "bench" if shares[0].rounds else "simple"
    try:
        with executor.batch():
            jobs: list[Any] = [
                executor.submit(work, experiment.folder, each, accept_changes) for each in shares
            ]
        _wait(experiment, progress, f"of the {stage} stage")
    except submitit.core.utils.FailedJobError as error:
        raise KernelscopeError(f"sbatch refused the jobs: {error}. Check [slurm]") from None
    except KeyboardInterrupt:
        run(["scancel", f"--name={owner_of(experiment, 'slurm')}"], timeout=_TIMEOUT_SECONDS, check=False)
        raise
    for job in jobs:
        if job.paths.result_pickle.exists():
            status, message = submitit.core.utils.pickle_load(job.paths.result_pickle)
            if status == "success" and message:
                raise KernelscopeError(f"in Slurm job {job.job_id}: {message}")


def _wait(experiment: Experiment, progress: Progress, which: str) -> None:
    began, most = time.monotonic(), 0
    while jobs := _queued(experiment):
        most = max(most, len(jobs))
        progress(f"Waiting for the Slurm jobs {which}", most - len(jobs), most)
        # Often at first, then seldom: all users share the controller.
        time.sleep(min(30, 0.3 + (time.monotonic() - began) / 20))


def _queued(experiment: Experiment) -> list[str]:
    if not (experiment.folder / LOGS / "slurm").is_dir() or not find_program("squeue"):
        return []
    argv = ["squeue", "--noheader", "--array", "--format=%i", f"--name={owner_of(experiment, 'slurm')}"]
    return run(argv, timeout=_TIMEOUT_SECONDS).stdout.split()


def _record_counts(history: History) -> tuple[int, int]:
    return sum(map(len, history.results.values())), len(history.builds)
