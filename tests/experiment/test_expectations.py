"""Warm-up runs, reference values, excluded cells and the CSV export."""

import csv

TOML = """
repeats = 3
separate = ["stack"]
exclude = [{ stack = "=old", reason = "It has no kernels for this GPU." }, { stack = "beta" }]
[axes]
stack = [
    { name = "a", speed = 100 }, { name = "b", speed = 200 }, { name = "=old", speed = 1 }, { name = "beta", speed = 1 }
]
[[workload]]
name = "w"
bench = ["./bench", "{stack}"]
metrics = [{ name = "speed", pattern = 'speed ([0-9.]+)' }]
"""
# The first run of each stack is slow.
COLD = "if [ -e warm_$1 ]; then echo speed 103; else touch warm_$1; echo speed 10; fi"


def samples(findings):
    return [cell["metrics"]["speed"]["samples"] for cell in findings["cells"]]


def test_warm_up_runs_are_not_timed_and_keep_the_results_so_far(lab):
    assert samples(lab.write(TOML, bench=COLD).run()) == [[10, 103, 103]] * 2
    for file in lab.folder.glob("warm_*"):
        file.unlink()
    lab.edit("repeats = 3", "repeats = 4\nwarmup = 1")
    assert samples(lab.run()) == [[10, 103, 103, 103]] * 2


def test_a_warm_up_run_that_fails_is_not_hidden(lab):
    lab.write(TOML + "warmup = 2\n", bench=COLD.replace("echo speed 10;", "echo GPU Hang; exit 1;"))
    findings = lab.run()
    assert lab.verdicts(findings) == {"a": "gpu_hang", "b": "gpu_hang"}


def test_a_missed_reference_is_a_regression(lab):
    lab.write(TOML, bench="echo speed 103").run()
    count = len(lab.results())
    lab.write(TOML + 'reference = [{ metric = "speed", value = "{stack.speed}", tolerance = 0.04 }]\n')
    findings = lab.run()
    assert [each["verdict"] for each in findings["references"]] == ["same", "worse"]
    assert "48.5% lower than 200" in findings["conclusion"][-1]
    assert (len(lab.results()), lab("report", "--fail-on-regression").code) == (count, 1)
    assert lab("report", "--fail-on-regression", "--accept-regressions").code == 0
    lab.edit('metric = "speed"', 'metric = "sped"')
    assert "its metrics are speed" in lab("report", "--fail-on-regression").err


def test_cells_that_are_left_out_say_why_also_in_the_csv(lab, tmp_path):
    lab.write(TOML.replace('separate = ["stack"]', ""), bench="echo speed 103; [ $1 = a ]")
    findings = lab.run("--csv", tmp_path / "cells.csv")
    reasons = ["It has no kernels for this GPU.", "`exclude` has stack=beta"]
    assert [each["reason"] for each in findings["excluded"]] == reasons
    assert findings["rankings"][0]["left_out"] == {"w [stack=b]": "partial: no_result"}
    assert reasons[0] in lab.read("FINDINGS.md")
    rows = list(csv.DictReader((tmp_path / "cells.csv").read_text().splitlines()))
    assert [(row["stack"], row["status"], row["samples"]) for row in rows] == [
        ("a", "ok", "103.0 103.0 103.0"),
        ("b", "partial", "103.0 103.0"),
        ("'=old", "excluded", ""),
        ("beta", "excluded", ""),
    ]
