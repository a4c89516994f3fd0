"""False alarms and power, in seeded simulation. benchmarks/experiment_statistics.py runs more of it."""

from statistics import mean

import pytest

from support.simulation import calls_any_different, finds_the_gain, load, simulate

SEEDS = range(300)


@pytest.mark.parametrize(("cells", "drift"), [(2, "steady"), (2, "wander"), (4, "warm-up")])
def test_identical_cells_are_seldom_told_apart_and_a_gain_of_5_percent_is_found(tmp_path, cells, drift):
    experiment = load(tmp_path, cells)
    alike = [simulate(experiment, seed, drift) for seed in SEEDS]
    assert mean(map(calls_any_different, alike)) <= 0.05
    assert mean(finds_the_gain(simulate(experiment, seed, drift, gain=0.05)) for seed in SEEDS) >= 0.9
    repeats = {len(findings.cells[0].metrics["speed"].samples) for findings in alike}
    assert min(repeats) < max(repeats) == 10


def test_one_noisy_cell_among_quiet_ones_raises_no_more_alarms(tmp_path):
    experiment, noise = load(tmp_path, 4), [0.01, 0.01, 0.01, 0.04]
    assert (
        mean(calls_any_different(simulate(experiment, seed, "steady", noise=noise)) for seed in SEEDS) <= 0.05
    )


def test_intervals_hold_the_true_ratios_together(tmp_path):
    experiment = load(tmp_path, 3)

    def holds(findings):
        return all(p.low <= (1.2 if p.b == {"cell": 2} else 1) <= p.high for p in findings.comparisons)

    assert mean(holds(simulate(experiment, seed, "none", gain=0.2)) for seed in SEEDS) >= 0.95
