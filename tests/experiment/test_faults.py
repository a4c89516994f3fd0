"""The inputs of faults/experiments, which the first release got wrong."""

import json
import shutil
import subprocess
import sys

import pytest

from kernelscope import import_logs


@pytest.fixture
def faults(shared_data):
    return shared_data / "faults/experiments"


@pytest.fixture
def copied(faults, lab):
    def copy(name):
        files = {file.name: file.read_text() for file in (faults / name).iterdir()}
        return lab.write(files.pop("experiment.toml"), **files)

    return copy


def holds(expected, found):
    if isinstance(expected, dict):
        return all(holds(value, found[key]) for key, value in expected.items())
    if isinstance(expected, list):
        return len(found) >= len(expected) and all(map(holds, expected, found))
    return found == (pytest.approx(expected) if isinstance(expected, float) else expected)


def test_each_case(faults, cli):
    for case in map(json.loads, (faults / "cases.jsonl").read_text().splitlines()):
        words = [word.replace("{}", str(faults / case["file"])) for word in case["command"]]
        assert holds(case["expect"], cli(*words, "--json").json), case["file"]


def test_models_of_one_type_and_two_sizes_are_ranked_apart(faults):
    rankings = import_logs([faults / "models/logs"]).findings.rankings
    assert [[place.figure.mean for place in each.places] for each in rankings] == [[5, 4], [80, 70]]


def test_the_rows_of_a_sweep_are_rivals(faults):
    (ranking,) = import_logs([faults / "rows/logs"]).findings.rankings
    assert [place.axes["n_ubatch"] for place in ranking.places] == ["1024", "512", "256"]


def test_stderr_and_the_machine_belong_to_their_run(faults):
    imported = import_logs([faults / "sidecars/logs"])
    assert imported.findings.conclusion[0] == "1 of 1 cells work."
    assert [result.facts["Kernel"] for result in imported.results] == ["6.19.1"]
    assert imported.findings.environments[0].facts()["Firmware package"] == "20260101"


def test_echoed_rows_count_once(faults):
    (ranking,) = import_logs([faults / "softab-echo"]).findings.rankings
    assert [place.figure.samples for place in ranking.places] == [[100], [90]]


def test_a_logs_own_samples_give_a_within_run_verdict(faults, tmp_path):
    (pair,) = import_logs([faults / "spread/logs"], tmp_path).findings.comparisons
    assert (pair.verdict, pair.within_run) == ("worse", True)
    assert 0.24 < pair.low < 0.25 < pair.high < 0.26
    assert "within-run verdict" in (tmp_path / "FINDINGS.md").read_text()


@pytest.mark.parametrize(
    "stamp",
    [
        "2026-01-05T10:00:07.1234567Z ",
        "[2026-01-05 10:00:07] ",
        "[10:00:07] ",
        "_bk;t=1767323045123",
        "2026-01-05 10:00:07 | ",
        "2026-01-05 10:00:07,123 - INFO - ",
        "Jan 05 10:00:07 host bench[123]: ",
        "[   12.345678] ",
        "bench-1  | ",
        "Jan 05 10:00:07 ",
        "bench\tRun llama-bench\t2026-01-05T10:00:07.1234567Z ",
        "2026-01-05T10:00:07.123456Z 01O ",
    ],
)
@pytest.mark.parametrize("name", ["llama_indented.log", "rows/logs/sweep.jsonl", "vllm_serve.log"])
def test_a_time_stamp_on_each_line_changes_nothing(faults, tmp_path, stamp, name):
    lines = (faults / name).read_text().splitlines(keepends=True)
    (tmp_path / "ci.log").write_text("".join(stamp + line for line in lines))
    stamped, plain = (import_logs([path]).results[0] for path in (tmp_path / "ci.log", faults / name))
    assert (stamped.status, stamped.metrics) == ("ok", plain.metrics)


def test_an_import_into_its_own_folder_can_be_repeated(faults, tmp_path, cli):
    logs = shutil.copytree(faults / "models/logs", tmp_path / "logs", copy_function=shutil.copyfile)
    logs.chmod(0o755)
    first, second = (cli("experiment", "import", logs, "-o", logs, "--json").json for _ in range(2))
    assert first == second
    assert len(first["results"]) == 4


def test_an_upgrade_that_halves_the_speed_fails_until_it_is_accepted(copied, program):
    lab = copied("upgrade")
    lab.run()
    command = [program("setarch"), "--uname-2.6", sys.executable, "-m", "kernelscope", "experiment", "run"]
    flags = ["--accept-changes", "--fail-on-regression", "--json"]
    upgraded = subprocess.run([*command, lab.folder, *flags], capture_output=True, check=False)
    findings = json.loads(upgraded.stdout)
    (pair,) = findings["comparisons"]
    assert (upgraded.returncode, pair["ratio"], pair["verdict"]) == (1, pytest.approx(0.5, abs=0.01), "worse")
    assert [len(cell["metrics"]["speed"]["samples"]) for cell in findings["cells"]] == [3, 3]
    assert "Kernel was" in findings["upgrades"][0]["differences"][0]
    assert lab("compare", "--json").json["comparisons"] == [pair]
    assert lab("compare", "--fail-on-regression").code == lab("report", "--fail-on-regression").code == 1
    assert lab("report", "--accept-regressions").code == 0
    assert lab("compare", "--fail-on-regression").code == lab("report", "--fail-on-regression").code == 0


@pytest.mark.parametrize("flags", [[], ["--bisect"]])
def test_the_first_slower_and_the_first_broken_version_are_named(copied, flags):
    lab = copied("first-bad")
    lab.edit("repeats", 'ordered = ["version"]\nrepeats')
    findings = lab.run(*flags)
    found = [(each["axis"], each["value"], each["what"]) for each in findings["first_bad"]]
    assert found == [("version", "7.1", "slower"), ("version", "7.10", "broken")]
    assert "slower from version 7.1:" in lab.read("FINDINGS.md")
    assert "broken from version 7.10:" in lab.read("FINDINGS.md")


def test_an_effect_that_depends_on_another_axis_is_not_averaged(copied):
    findings = copied("interaction").run()
    effects = [each for each in findings["rankings"][0]["effects"] if each["axis"] == "build"]
    assert [(each["given"], each["comparison"]["ratio"]) for each in effects] == [
        ({"flash": 0}, pytest.approx(0.7, abs=0.01)),
        ({"flash": 1}, pytest.approx(4, abs=0.02)),
    ]
    conclusion = "\n".join(findings["conclusion"])
    assert "depends on flash" in conclusion
    (regression,) = findings["regressions"]
    assert regression in conclusion
