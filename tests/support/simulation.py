"""Whole experiments on a made-up machine that drifts: the real schedule and findings, with no process."""

from dataclasses import replace
from itertools import islice

import numpy as np

from kernelscope.experiment.bisection import Bisection
from kernelscope.experiment.comparing import Side, compare_sides
from kernelscope.experiment.findings.cells import report_cells
from kernelscope.experiment.findings.gate import Gate
from kernelscope.experiment.findings.gather import gather
from kernelscope.experiment.history import History
from kernelscope.experiment.journal import Machine, Result
from kernelscope.experiment.loading import load_experiment
from kernelscope.experiment.machine.environment import MachineFacts
from kernelscope.experiment.outcome import Failure, Metric, RunOutcome
from kernelscope.experiment.schedule import Schedule

NOISE = 0.02
# What each makes of the machine's speed at the given runs, as a logarithm.
DRIFTS = {
    "none": lambda runs, chance: 0 * runs,
    "steady": lambda runs, chance: -0.1 * runs / len(runs),
    "warm-up": lambda runs, chance: 0.1 * np.exp(-4 * runs / len(runs)),
    "wander": lambda runs, chance: np.cumsum(chance.normal(0, 0.05 / len(runs) ** 0.5, len(runs))),
}


def load(folder, cells, precision=0.05, top=None):
    top = top or f"repeats = 10\nprecision = {precision}"
    (folder / "experiment.toml").write_text(
        f"{top}\n[axes]\ncell = {list(range(cells))}\n"
        '[[workload]]\nname = "made up"\nbench = ["nothing", "{cell}"]\n'
    )
    return load_experiment(folder)


def simulate(experiment, seed, drift, gain=0.0, noise=NOISE):
    """Give the findings of one experiment in which the last cell is `gain` faster. `noise` may be one a cell."""
    cells, design, chance = (
        experiment.cells,
        replace(experiment.design, seed=seed),
        np.random.default_rng(seed),
    )
    speeds = DRIFTS[drift](np.arange(len(cells) * design.repeats), chance)
    history = _history()
    for at, task in enumerate(Schedule(cells, design, history, "e").everything(cells)):
        spread = np.broadcast_to(noise, len(cells))[task.cell.axes["cell"]]
        value = np.exp(speeds[at]) * chance.normal(1, spread) * (1 + gain * (task.cell is cells[-1]))
        _enter(history, task, value)
    return gather("", cells, design, history, experiment.signatures)


def another_day(experiment, chance, name, gains, drift=0.03, noise=NOISE, shared=False):
    """Give one day's side of a comparison. Each cell drifts by itself, or with `shared` all drift alike."""
    cells, design, history = experiment.cells, experiment.design, _history()
    day = np.broadcast_to(np.exp(chance.normal(0, drift, 1 if shared else len(cells))), len(cells))
    for task in Schedule(cells, design, history, "e").everything(cells):
        at = task.cell.axes["cell"]
        _enter(history, task, day[at] * chance.normal(1, noise) * (1 + gains.get(at, 0)))
    return Side(name, None, list(report_cells(cells, design, history, "e").values()), ())


def compare_days(experiment, seed, loss=0.0, **machine):
    """Compare two days, on the second of which one cell has lost. Also gives that cell."""
    chance = np.random.default_rng(seed)
    hit = int(chance.integers(len(experiment.cells)))
    sides = [another_day(experiment, chance, "", gains, **machine) for gains in ({}, {hit: -loss})]
    return compare_sides(sides, experiment.design.drift, Gate()), hit


def bisect(experiment, seed, speed, drift=0.03, noise=NOISE, most_runs=None, history=None):
    """Bisect versions whose `speed` is a number or a class of failure. The machine drifts between probes."""
    chance, history = np.random.default_rng(seed), history or _history()
    cells, design = experiment.cells, replace(experiment.design, seed=seed)
    days = np.exp(chance.normal(0, drift, len(cells) + 1))
    tasks = Bisection(Schedule(cells, design, history, "e"), cells).tasks(lambda _: None)
    for task in islice(tasks, most_runs):
        value = speed(task.cell.axes["cell"])
        day = days[task.repeat // design.repeats % len(days)]
        _enter(history, task, value if isinstance(value, str) else value * day * chance.normal(1, noise))
    return gather("", cells, design, history, experiment.signatures, Gate()), history


def _history():
    return History([Machine(environment=MachineFacts("e", "", {}))])


def _enter(history, task, value):
    if isinstance(value, str):
        outcome = RunOutcome("failed", Failure(value, ""))
    else:
        outcome = RunOutcome("ok", None, [Metric("speed", float(value))])
    where = {"cell": task.cell.id, "environment": "e", "stage": "bench", "step": "bench"}
    history.add(Result(**where, repeat=task.repeat, outcome=outcome, bisecting=task.bisecting))


def calls_any_different(findings):
    verdicts = [pair.verdict for pair in findings.comparisons]
    verdicts += [effect.comparison.verdict for ranking in findings.rankings for effect in ranking.effects]
    return bool({"better", "worse"} & set(verdicts))


def finds_the_gain(findings):
    last = findings.cells[-1].axes
    return any(
        (pair.a, pair.b, pair.verdict) == ({"cell": 0}, last, "better") for pair in findings.comparisons
    )
