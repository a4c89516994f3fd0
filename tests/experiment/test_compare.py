"""Folders and environments side by side, accepted regressions, and the history of many."""

import csv
import json
import shutil

import numpy as np
import pytest

from kernelscope import InputError, compare_experiments, run_experiment
from kernelscope.experiment import runner
from kernelscope.experiment.machine.environment import MachineFacts
from kernelscope.experiment.unpaired import Estimate, change_points, estimate, welch

from support.simulation import compare_days, load

TOML = """
repeats = 3
{top}
[axes]
{axes}
[[workload]]
name = "w"
bench = ["sh", "-c", 's=$(cat "$0") && echo speed $s.$(($$ % 3))', "{{stack}}"]
metrics = [{{ name = "speed", pattern = 'speed ([0-9.]+)', unit = "t/s", better = "{better}" }}]
"""


@pytest.fixture
def day(tmp_path, monkeypatch):
    """Run an experiment whose stacks have these speeds. One of None fails."""

    def run(name, speeds, kernel="6.1", top="", axes="", better="higher", **options):
        monkeypatch.setattr(runner, "probe", lambda: MachineFacts(kernel, kernel, {"K": {"Kernel": kernel}}))
        folder = tmp_path / "runs" / name
        folder.mkdir(parents=True, exist_ok=True)
        axes = f"stack = {list(speeds)}\n{axes}"
        (folder / "experiment.toml").write_text(TOML.format(top=top, axes=axes, better=better))
        for stack, speed in speeds.items():
            (folder / stack).unlink(missing_ok=True)
            if speed is not None:
                (folder / stack).write_text(str(speed))
        run_experiment(folder, **options)
        return folder

    return run


def test_two_folders_show_what_differs_broke_and_got_slower(day, cli, tmp_path):
    old = day("old", {"a": 1000, "b": 1000, "c": None, "d": 1000, "gone": 1000})
    new = day("new", {"a": 700, "b": None, "c": 1000, "d": 1040, "added": 1000}, kernel="6.2")
    before = sorted(tmp_path.rglob("*"))
    found = cli("experiment", "compare", old, new, "--json").json
    assert [(p["b"]["stack"], round(p["ratio"], 2), p["verdict"]) for p in found["comparisons"]] == [
        ("a", 0.7, "worse"),
        ("d", 1.04, "unclear"),
    ]
    assert (found["broke"], found["mended"]) == ([{"stack": "b"}], [{"stack": "c"}])
    assert (found["only_old"], found["only_new"]) == (["w [stack=gone]"], ["w [stack=added]"])
    assert found["differences"] == ["Kernel was 6.1 and is 6.2"]
    assert [text.split("]")[0] for text in found["regressions"]] == [
        f"w [stack={s}" for s in ("b", "a", "gone")
    ]
    assert sorted(tmp_path.rglob("*")) == before
    assert cli("experiment", "compare", old, new).code == 0
    assert cli("experiment", "compare", old, new, "--fail-on-regression").code == 1
    assert cli("experiment", "compare", old, old, "--fail-on-regression").code == 0
    steady = cli("experiment", "compare", old, new, "--drift", "0.1%", "--csv", tmp_path / "out.csv")
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert (steady.code, [(r["stack"], r["verdict"]) for r in rows]) == (0, [("a", "worse"), ("d", "better")])


@pytest.mark.parametrize(
    ("better", "speed", "fails"), [("lower", 2000, 1), ("lower", 500, 0), ("higher", -1, 1)]
)
def test_the_direction_of_a_metric_decides(day, better, speed, fails):
    old = day("old", {"a": 1000}, better=better)
    new = day("new", {"a": speed if speed > 0 else "0.0 "}, better=better)
    assert len(compare_experiments([old, new]).regressions) == fails


def test_an_accepted_regression_fails_again_only_if_it_grows(day):
    old, new = day("old", {"a": 1000, "b": 1000}), day("new", {"a": 700, "b": 1000})
    assert not compare_experiments([old, new], accept_regressions=True).regressions
    assert len(compare_experiments([old, new]).accepted) == 1
    day("new", {"a": 680, "b": 600}, cells=["stack=a", "stack=b"])
    assert ["stack=b" in text for text in compare_experiments([old, new]).regressions] == [True]
    day("new", {"a": 400, "b": 1000}, cells=["stack=a", "stack=b"])
    assert ["stack=a" in text for text in compare_experiments([old, new]).regressions] == [True]


def test_an_acceptance_does_not_pass_to_the_next_folder_of_that_name(day):
    old, new = day("old", {"a": 1000}), day("new", {"a": 500})
    compare_experiments([old, new], accept_regressions=True)
    shutil.rmtree(old)
    new.rename(old)
    assert len(compare_experiments([old, day("new", {"a": 250})]).regressions) == 1


def test_a_changed_program_is_compared_with_its_earlier_builds(lab):
    toml = 'repeats = 3\n[[workload]]\nname = "w"\nbench = ["nice", "-n", "1", "./b"]\n'
    toml += 'metrics = [{ name = "speed", pattern = "speed (.+)" }]'
    for build, (speed, code) in enumerate([(100, 0), (120, 0), (60, 1), (61, 1), (118, 0), (60, 1)]):
        lab.write(toml, b=f"echo speed {speed} # {build}")
        assert lab("run", "--accept-changes", "--fail-on-regression").code == code
    (pair,) = lab("compare", "--json", "--accept-regressions").json["comparisons"]
    assert pair["ratio"] == pytest.approx(60 / 118)
    assert lab("report", "--fail-on-regression").code == 0


def record(value, **more):
    fixed = {
        "build_commit": "a",
        "gpu_info": "G",
        "model_type": "q ?B Q4",
        "model_size": 9e9,
        "n_prompt": 512,
    }
    return json.dumps(fixed | {"model_filename": "m.gguf", "avg_ts": value} | more) + "\n"


@pytest.mark.parametrize(
    ("old", "new", "ratios", "regressions"),
    [
        (
            {"a.log": record(100)},
            {"a.log": record(50, model_type="q 30B.A3B Q4", build_commit="b")},
            [0.5],
            1,
        ),
        (
            {"a.log": record(100, flash_attn=1) + record(9, flash_attn=0)},
            {"a.log": record(100, flash_attn=1)},
            [1],
            1,
        ),
        ({"r/a.log": record(100)}, {"r/a.log": record(100), "other/a.log": record(9)}, [1], 0),
        (
            {"a.log": record(100), "b.log": record(9)},
            {"a.log": record(100), "b.log": "something else"},
            [1],
            1,
        ),
        ({"a.log": record(100) + record(9, n_prompt=1)}, {"a.log": record(100)}, [1], 1),
        (
            {"1.log": record(100, backends="A"), "2.log": record(9, backends="B")},
            {"3.log": record(100, backends="A"), "4.log": record(9, backends="B")},
            [1, 1],
            0,
        ),
        (
            {"a.log": record(100), "b.log": record(100, model_filename="x.gguf")},
            {"a.log": record(100), "b.log": record(9, model_filename="y.gguf")},
            [1],
            1,
        ),
    ],
)
def test_logs_are_matched_by_their_work_and_none_goes_missing_unseen(tmp_path, old, new, ratios, regressions):
    for side, files in (("1_old", old), ("2_new", new)):
        for name, text in files.items():
            (tmp_path / side / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / side / name).write_text(text)
    found = compare_experiments([tmp_path])
    assert ([round(pair.ratio, 3) for pair in found.comparisons], len(found.regressions)) == (
        ratios,
        regressions,
    )
    compare_experiments([tmp_path], accept_regressions=True)
    assert not compare_experiments([tmp_path]).regressions


def test_a_loss_is_not_forgotten_at_the_next_upgrade_and_going_back_ends_it(day, cli):
    for kernel, speed, code in (("1", 1000, 0), ("2", 500, 1), ("3", 500, 1), ("1", 1000, 0)):
        folder = day("one", {"a": speed}, kernel=kernel, accept_changes=True)
        assert cli("experiment", "report", folder, "--fail-on-regression").code == code
    (pair,) = compare_experiments([f"{folder}@1", f"{folder}@2"]).comparisons
    assert (pair.a_environment, pair.environment, round(pair.ratio, 2)) == ("1", "2", 0.5)
    with pytest.raises(InputError, match="It has 2, 3, 1"):
        compare_experiments([f"{folder}@1", f"{folder}@7"])


def test_an_axis_with_one_value_may_change_unless_it_is_the_work(day):
    old = day("old", {"a": 1000, "b": 900}, axes='rocm = ["6.4"]\nfw = [1]')
    new = day("new", {"a": 500, "b": 900}, axes='rocm = ["7.2"]\nfw = [2]')
    found = compare_experiments([old, new])
    assert [round(pair.ratio, 2) for pair in found.comparisons] == [0.5, 1]
    assert found.differences == ["rocm was 6.4 and is 7.2", "fw was 1 and is 2"]
    other = day("other", {"a": 500, "b": 900}, axes='rocm = ["7.2"]\nfw = [1]', top='separate = ["rocm"]')
    with pytest.raises(InputError, match="no cell in common"):
        compare_experiments([old, other])


def test_a_cell_that_has_not_run_does_not_pass(day):
    old, new = day("old", {"a": 1000, "b": 1000}), day("new", {"a": 1000, "b": 1000}, cells=["stack=a"])
    assert compare_experiments([old, new]).regressions == [
        "w [stack=b] works in old, and has no result now: not run yet"
    ]


def test_folders_of_logs_are_compared_model_by_model(shared_data, tmp_path):
    old, new = (
        shutil.copytree(
            shared_data / "faults/experiments/models/logs", tmp_path / name, copy_function=shutil.copyfile
        )
        for name in ("old", "new")
    )
    for folder, kernel in ((old, "6.1"), (new, "6.2")):
        folder.chmod(0o755)
        (folder / "system_info.json").write_text(f'{{"kernel": "{kernel}"}}')
    for log in new.glob("*.log"):
        log.write_text(log.read_text().replace("70.00", "35.00").replace("abc1234", "def5678"))
    (new / "large__rocm.log").write_text("GPU Hang\n")
    for axes in (None, r"(?P<model>.+)__(?P<backend>.+)\.log"):
        found = compare_experiments([old, new], axes=axes)
        assert sorted(round(pair.ratio, 2) for pair in found.comparisons) == [0.5, 1, 1]
        assert [each.failure_class for each in found.status_changes] == ["gpu_hang"]
        assert found.differences == ["Kernel was 6.1 and is 6.2", "commit was abc1234 and is def5678"]


def test_the_page_plots_each_cells_history_with_its_steps(day, open_page, tmp_path):
    for at, (a, b) in enumerate(
        [(1000, 500), (1020, 510), (990, None), (700, 495), (710, 505), (695, 500)], 1
    ):
        day(f"2026-01-0{at}_<b>", {"a": a, "b": b}, kernel="6.1" if at < 4 else "6.2")
    found = compare_experiments([tmp_path / "runs"], html=tmp_path / "history.html")
    assert [[(step.side, step.verdict) for step in series.steps] for series in found.history] == [
        [(3, "worse")],
        [],
    ]
    assert not found.regressions
    page = open_page(tmp_path / "history.html")
    page.set_viewport_size({"width": 900, "height": 700})
    first, second = page.locator("figure").all()
    assert (first.locator("circle").count(), first.locator(".step").count()) == (6, 1)
    assert "from 2026-01-04_<b>: Kernel was 6.1 and is 6.2" in first.inner_text()
    assert "Failed in 2026-01-03_<b>: no_result" in second.inner_text()
    assert page.evaluate("document.documentElement.scrollWidth") <= 900


def test_what_cannot_be_compared_is_named(day, cli, tmp_path):
    one = day("one", {"a": 1000})
    (empty := tmp_path / "empty").mkdir()
    (unrun := tmp_path / "unrun").mkdir()
    shutil.copy(one / "experiment.toml", unrun)
    for arguments, said in (
        ([one], "has one environment"),
        ([one, tmp_path / "gone"], "does not exist"),
        ([one, empty], "holds no log"),
        ([one, unrun], "no results yet"),
        ([one, one, "--drift", "3"], "such as 0.03"),
    ):
        outcome = cli("experiment", "compare", *arguments)
        assert (outcome.code, said in outcome.err) == (2, True)


def test_drift_between_days_raises_few_false_alarms_and_hides_few_losses(tmp_path):
    experiment, seeds = load(tmp_path, 10, top="repeats = 5"), range(120)
    alike = [compare_days(experiment, seed)[0] for seed in seeds]
    lossy = [compare_days(experiment, seed, 0.2) for seed in seeds]
    assert np.mean([bool(each.regressions) for each in alike]) <= 0.05
    assert np.mean([each.comparisons[hit].verdict == "worse" for each, hit in lossy]) >= 0.9


def test_the_unpaired_interval_is_welchs():
    from scipy import stats

    a, b = [10.1, 9.7, 10.4, 10.0, 9.9], [12.5, 11.1, 13.0, 12.0, 10.9, 12.2, 13.1]
    ours = welch([estimate(a)], [estimate(b)], "higher", 0.95)
    right = stats.ttest_ind(np.log(b), np.log(a), equal_var=False).confidence_interval()
    assert [ours.low, ours.high] == pytest.approx(np.exp(right), rel=2e-3)


@pytest.mark.parametrize(
    ("levels", "right"),
    [([0] * 30, []), ([0] * 14 + [-0.3] + [0] * 15, [14, 15]), ([0] * 9 + [-0.1] * 9 + [0.1] * 9, [9, 18])],
)
def test_steps_are_found_in_noise(levels, right):
    noise = np.random.default_rng(1).normal(0, 0.02, len(levels))
    assert change_points([Estimate(value, 0.02**2, 100) for value in levels + noise], 0.035) == right
