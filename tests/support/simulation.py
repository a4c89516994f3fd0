"""Whole experiments on a made-up machine that drifts: the real schedule and findings, with no process."""

from dataclasses import replace

import numpy as np

from kernelscope.experiment.findings.gather import gather
from kernelscope.experiment.history import History
from kernelscope.experiment.journal import Machine, Result
from kernelscope.experiment.machine.environment import MachineFacts
from kernelscope.experiment.matrix import load_experiment
from kernelscope.experiment.outcome import Metric, RunOutcome
from kernelscope.experiment.schedule import Schedule

NOISE = 0.02
# What each makes of the machine's speed at the given runs, as a logarithm.
DRIFTS = {
    "none": lambda runs, chance: 0 * runs,
    "steady": lambda runs, chance: -0.1 * runs / len(runs),
    "warm-up": lambda runs, chance: 0.1 * np.exp(-4 * runs / len(runs)),
    "wander": lambda runs, chance: np.cumsum(chance.normal(0, 0.05 / len(runs) ** 0.5, len(runs))),
}


def load(folder, cells, precision=0.05):
    (folder / "experiment.toml").write_text(
        f"repeats = 10\nprecision = {precision}\n[axes]\ncell = {list(range(cells))}\n"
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
    history = History([Machine(environment=MachineFacts("e", "", {}))])
    for at, task in enumerate(Schedule(cells, design, history, "e").everything(cells)):
        spread = np.broadcast_to(noise, len(cells))[task.cell.axes["cell"]]
        value = np.exp(speeds[at]) * chance.normal(1, spread) * (1 + gain * (task.cell is cells[-1]))
        outcome = RunOutcome("ok", None, [Metric("speed", float(value))])
        history.add(
            Result(
                cell=task.cell.id,
                environment="e",
                stage="bench",
                step="bench",
                repeat=task.repeat,
                outcome=outcome,
            )
        )
    return gather("", cells, design, history, experiment.signatures)


def calls_any_different(findings):
    verdicts = [pair.verdict for pair in findings.comparisons]
    verdicts += [effect.comparison.verdict for ranking in findings.rankings for effect in ranking.effects]
    return bool({"better", "worse"} & set(verdicts))


def finds_the_gain(findings):
    last = findings.cells[-1].axes
    return any(
        (pair.a, pair.b, pair.verdict) == ({"cell": 0}, last, "better") for pair in findings.comparisons
    )
