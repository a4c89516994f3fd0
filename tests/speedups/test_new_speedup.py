"""A speed-up that is one file and one row of the table reaches every command."""

from functools import partial
from pathlib import Path

import pytest

from support.tunings import library_tuning

SCRIPT = """#!/bin/sh
program "$@"
[ "$TURBO" ] && [ -z "$DEAF" ] && echo heeded > "$TURBO_RECEIPT" && echo 2 ms || echo 6 ms
"""
EXPERIMENT = """
repeats = 2
[axes]
tuning = ["none", "../tuning"]
[[workload]]
name = "mine"
bench = ["../job", "launch", "copy"]
metrics = [{ name = "time", pattern = '([0-9]+) ms', better = "lower" }]
"""


@pytest.fixture
def run(on_standin, tmp_path):
    (tmp_path / "job").write_text(SCRIPT)
    (tmp_path / "job").chmod(0o755)
    return partial(on_standin, entry=[Path(__file__).parents[1] / "support/made_up_speedup.py"])


@pytest.fixture
def tuning(tmp_path):
    (tmp_path / "tuning").mkdir()
    (tmp_path / "tuning/turbo.speedup").write_text("level 9")
    return tmp_path / "tuning"


def test_optimize_searches_proves_and_reports_it(run, tmp_path, open_page):
    words = ["optimize", "-o", "out", "--runs", "2", "--json", "--metric", "([0-9]+) ms"]
    outcome = run([*words, "--", "./job", "launch", "copy"])
    assert outcome.json["speedup"]["ratio"] == pytest.approx(3)
    assert outcome.json["took_effect"] == {"turbo": "set turbo to <9>"}
    assert "turbo looked at 1 dispatches" in outcome.json["notes"]
    assert "up to 12 times" in outcome.err
    page = open_page(tmp_path / "out/report.html")
    assert page.inner_text("h1").startswith("3.00 times faster")
    assert "set turbo to <9>" in page.inner_text("body")
    assert run("apply out/tuning -- ./job launch copy").out == "2 ms\n"


@pytest.mark.parametrize("name", ["tuning", "tuning/tuning.json"])
def test_apply_uses_it_beside_the_gemm_tuning(run, tuning, name):
    library_tuning(tuning)
    outcome = run(f"apply {name} -- ./job gemm 8")
    assert outcome.out == "right\n2 ms\n"
    assert outcome.err == "kernelscope rerouted 1 of 1 GEMM calls.\nkernelscope set turbo to <9>.\n"


def test_an_experiment_runs_with_it_and_tracks_its_file(run, tuning, tmp_path):
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab/experiment.toml").write_text(EXPERIMENT)
    plain, tuned = run("experiment run lab --json").json["cells"]
    assert [cell["metrics"]["time"]["samples"] for cell in (plain, tuned)] == [[6, 6], [2, 2]]
    assert tuned["rerouted"]["other"] == ["set turbo to <9>"]
    assert "set turbo to" in (tmp_path / "lab/FINDINGS.md").read_text()

    (tuning / "turbo.speedup").write_text("level 3")
    assert "the tuning" in run("experiment run lab").err
    ignored = run("experiment run lab --json --accept-changes", DEAF="1").json["cells"][1]
    assert ignored["failure_class"] == "tuning_unused"

    (tuning / "turbo.speedup").write_text("?")
    assert "turbo.speedup is damaged" in run("experiment run lab").err
