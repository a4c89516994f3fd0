"""Ordered axes: the first bad version, and a run that tries only the versions that it needs."""

import numpy as np
import pytest

from kernelscope.experiment.incomplete_blocks import fit_blocks

from support.simulation import bisect, load

TOML = """
repeats = 3
ordered = ["version"]
[axes]
version = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16]
flash = [0, 1]
[[workload]]
name = "w"
simple = ["./check", "{version}"]
bench = ["./bench", "{version}", "{flash}"]
metrics = [{ name = "ms", pattern = 'ms ([0-9.]+)', better = "lower" }]
"""
BENCH = "s=1000; [ $1 -lt $((5 + 6 * $2)) ] || s=1300; echo ms $s.$(($$ % 7))"


@pytest.fixture
def versions(tmp_path):
    return load(tmp_path, 32, top='repeats = 5\nordered = ["cell"]')


def named(findings):
    return [(each.what, each.value, each.between) for each in findings.first_bad]


def tried(findings):
    return sum(cell.status != "skipped" for cell in findings.cells)


def test_a_step_is_found_wherever_it_is_though_the_machine_drifts(versions):
    found = [
        bisect(versions, step, lambda at, step=step: 0.85 if at >= step else 1, 0.1)[0]
        for step in range(1, 32)
    ]
    assert np.mean([named(each) == [("slower", step, [])] for step, each in enumerate(found, 1)]) >= 0.95
    assert max(map(tried, found)) <= 10


@pytest.mark.parametrize(
    ("speed", "right"),
    [
        (
            lambda at: "gpu_hang" if at >= 20 else 0.7 if at >= 5 else 1,
            [("slower", 5, []), ("broken", 20, [])],
        ),
        (
            lambda at: "build_failed" if at in (0, 15, 16, 31) else 0.7 if at >= 21 else 1,
            [("slower", 21, [])],
        ),
        (lambda at: "build_failed" if at in (8, 9) else 0.7 if at >= 9 else 1, [("slower", 10, [8, 9])]),
        (lambda at: "no_gpu" if at < 2 else 0.7 if at >= 12 else 1, [("slower", 12, [])]),
        (lambda at: 1 if at < 10 else 1.5 if at < 25 else 1.2, [("slower", 25, [])]),
        (lambda at: 0.5 if 14 <= at <= 17 else 1, [("slower", 14, [])]),
        (lambda at: 1 + at / 50, []),
        (lambda at: 0 if at >= 20 else 1, [("slower", 20, [])]),
    ],
)
def test_a_bisection_copes_with_other_histories(versions, speed, right):
    findings, _ = bisect(versions, 0, speed, noise=0.005)
    assert named(findings) == right
    assert tried(findings) <= 14
    assert bool(findings.regressions) >= bool(right)


@pytest.mark.parametrize("spoiled", range(1, 8))
def test_one_spoiled_version_among_a_few_is_found_anywhere(tmp_path, spoiled):
    few = load(tmp_path, 8, top='repeats = 5\nordered = ["cell"]')
    assert named(bisect(few, 0, lambda at: 0.5 if at == spoiled else 1)[0]) == [("slower", spoiled, [])]


def test_a_steady_decline_does_not_run_every_version(versions):
    findings, _ = bisect(versions, 0, lambda at: 0.96**at, noise=0.002)
    assert named(findings) == [("slower", 1, [])]
    assert tried(findings) <= 14


def test_one_repeat_finds_a_large_step(tmp_path):
    versions = load(tmp_path, 32, top='repeats = 1\nordered = ["cell"]')
    assert named(bisect(versions, 0, lambda at: 0.5 if at >= 20 else 1, drift=0.01)[0]) == [
        ("slower", 20, [])
    ]


def test_a_bisection_resumes_after_any_run(versions):
    def speed(at):
        return 0.7 if at >= 11 else 1

    whole = sum(map(len, bisect(versions, 0, speed)[1].results.values()))
    for stop in range(1, whole, 4):
        begun, history = bisect(versions, 0, speed, most_runs=stop)
        assert "not needed" not in begun.conclusion[0] or stop > whole - 10
        findings, _ = bisect(versions, 0, speed, history=history)
        assert (named(findings), tried(findings)) == ([("slower", 11, [])], 7)


def test_each_line_is_bisected_and_exit_code_125_skips_a_version(lab):
    lab.write(TOML, check="[ $1 != 9 ] || exit 125", bench=BENCH)
    findings = lab.run("--bisect")
    assert [(each["given"], each["value"]) for each in findings["first_bad"]] == [
        ({"flash": 0}, 5),
        ({"flash": 1}, 11),
    ]
    assert sum(cell["status"] == "ok" for cell in findings["cells"]) <= 14
    assert "not needed by the bisection" in findings["conclusion"][0]
    assert not any("not run yet" in text or "did not need" in text for text in findings["regressions"])
    count = len(lab.results())
    assert lab.run("--bisect")["first_bad"] == findings["first_bad"]
    assert len(lab.results()) == count
    assert [each["value"] for each in lab.run()["first_bad"]] == [5, 11]


def test_a_bisection_needs_an_ordered_axis(lab):
    lab.write(TOML.replace('ordered = ["version"]', ""))
    assert "needs an ordered axis" in lab("run", "--bisect").err
    lab.write(TOML.replace('["version"]', '["versio"]'))
    assert "unknown axis `versio`" in lab("run").err
    lab.write(TOML)
    assert "does not go with --slurm" in lab("run", "--bisect", "--slurm").err


def test_the_block_model_is_least_squares():
    chance, rounds = (
        np.random.default_rng(0),
        {"a": range(9), "b": range(3), "c": range(3, 6), "d": range(4, 9)},
    )
    values = {id: {at: float(np.exp(chance.normal())) for at in own} for id, own in rounds.items()}
    rows = [(id, at) for id in values for at in values[id]]
    design = np.array(
        [[id == each for each in "bcd"] + [at == each for each in range(9)] for id, at in rows], float
    )
    fit, residual, rank, _ = np.linalg.lstsq(design, [np.log(values[id][at]) for id, at in rows], rcond=None)
    weights = np.array([-1, 0, 1] + [0] * 9)
    variance = residual[0] / (len(rows) - rank) * weights @ np.linalg.inv(design.T @ design) @ weights
    assert fit_blocks(values).contrast(["b", "d"]) == pytest.approx(
        (fit @ weights, variance, len(rows) - rank)
    )
    assert fit_blocks({"a": {0: 1, 1: 2}, "b": {0: 1, 1: 3}, "c": {2: 1, 3: 2}, "d": {2: 1, 3: 1}}) is None
