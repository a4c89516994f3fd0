"""Experiments on a real Slurm of one node."""

from collections import Counter, defaultdict

import pytest

from support.stacks import output

pytestmark = pytest.mark.usefixtures("slurm")

TOML = """
repeats = 4
[axes]
speed = [10, 20, "broken"]
[slurm]
jobs = 2
[[workload]]
name = "mine"
simple = ["test", "{speed}", "!=", "broken"]
bench = ["./bench", "{speed}"]
metrics = [{ name = "speed", pattern = 'speed: ([0-9.]+)' }, { name = "job", pattern = 'job: ([0-9]+)' }]
"""
BENCH = "echo speed: $1 job: $SLURM_JOB_ID gpu: $CUDA_VISIBLE_DEVICES."


def test_rounds_are_spread_over_jobs_and_rivals_stay_together(lab):
    findings = lab.write(
        TOML + 'extended = { top = 1, commands = { long = ["./bench", "5"] } }', bench=BENCH
    ).run("--slurm")
    assert lab.verdicts(findings) == {"10": "ok", "20": "ok", "broken": "no_result"}
    assert Counter(run.stage for run in lab.results()) == {"simple": 3, "bench": 8, "extended": 1}
    slow, fast, _ = (cell["metrics"].get("job", {}).get("samples") for cell in findings["cells"])
    assert slow == fast
    assert len(set(slow)) == 2
    pair = findings["comparisons"][0]
    assert (pair["metric"], pair["ratio"], pair["verdict"]) == ("speed", pytest.approx(2), "better")


def test_nodes_that_differ_are_never_compared(lab, stand_in):
    # Each job sees one of two drivers, and runs ten times as fast with the one as with the other.
    kind = "$((1 + 9 * (${SLURM_ARRAY_TASK_ID:-0} % 2)))"
    stand_in(
        "nvidia-smi", f'echo "<nvidia_smi_log><driver_version>{kind}</driver_version><gpu/></nvidia_smi_log>"'
    )
    findings = lab.write(TOML, bench=f"echo speed: $(($1 * {kind})) job: 1").run("--slurm")
    speeds = defaultdict(list)
    for cell in findings["cells"]:
        speeds[cell["environment"]] += cell["metrics"].get("speed", {}).get("samples", [])
    assert sorted(speeds.values()) == [[10, 10, 20, 20], [100, 100, 200, 200]]
    assert [p["ratio"] for p in findings["comparisons"] if p["metric"] == "speed"] == pytest.approx([2, 2])


def test_an_accepted_change_of_the_nodes_runs_again_and_ends_old_regressions(lab, stand_in):
    toml = (
        TOML.replace("4", "2").replace("jobs = 2", "jobs = 1").replace(', "broken"]\n[slurm]', "]\n[slurm]")
    )
    lab.write(
        toml, bench="[ $1 = 20 ] && nvidia-smi | grep -q 550 && echo speed: 1 job: 1 || echo speed: 5 job: 1"
    )
    for version, flags, regressions in ((550, [], 1), (580, ["--slurm", "--accept-changes"], 0)):
        stand_in(
            "nvidia-smi",
            f'echo "<nvidia_smi_log><driver_version>{version}</driver_version><gpu/></nvidia_smi_log>"',
        )
        assert len(lab.run(*flags)["regressions"]) == regressions
    assert Counter(run.stage for run in lab.results()) == {"simple": 4, "bench": 8}


def test_jobs_outlive_a_killed_runner_and_the_next_one_joins_them(lab):
    lab.write(
        TOML.replace("jobs = 2", 'jobs = 1\ngres = "gpu:1"'),
        bench=f"touch started; until [ -e go ]; do sleep 0.1; done; {BENCH}",
    )
    with lab.start("--slurm") as first:
        try:
            lab.wait_for((lab.folder / "started").exists)
        finally:
            first.kill()
    refused = lab("run")
    (lab.folder / "go").touch()
    assert refused.code == 2
    assert "Slurm jobs are at work" in refused.err
    findings = lab.run("--slurm")
    assert Counter(run.stage for run in lab.results()) == {"simple": 3, "bench": 8}
    assert "gpu: 0." in lab.read(findings["cells"][0]["log"])
    assert not output("squeue", "--noheader")


def test_a_job_that_slurm_refuses_is_one_error(lab):
    outcome = lab.write(TOML.replace("jobs = 2", 'partition = "none"'))("run", "--slurm")
    assert outcome.code == 1
    assert "sbatch refused the jobs" in outcome.err


def test_a_cancelled_job_stops_and_its_run_is_no_failure(lab):
    toml = '[[workload]]\nname = "mine"\nsimple = ["./check"]'
    with lab.write(toml, check="touch started; sleep 600").start("--slurm") as runner:
        try:
            lab.wait_for((lab.folder / "started").exists)
        finally:
            runner.terminate()
    lab.wait_for(lambda: not output("squeue", "--noheader"))
    assert not lab.results()
    assert not lab.processes()
