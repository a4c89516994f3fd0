"""experiment.toml, its templates, and the commands that come of them."""

import shlex
from datetime import date

import pytest

from kernelscope import new_experiment, plan_experiment

LEAST = """
repeats = 5
timeout = 600

[axes]
stack = ["rocm644", "rocm72"]
sdma = [0, 1]

[run]
image = "localhost/llama:{stack}"
env = { HSA_ENABLE_SDMA = "{sdma}" }

[[workload]]
name = "mine"
simple = ["./check", "{stack}"]
bench = ["./bench", "{stack}"]
metrics = [{ name = "speed", pattern = 'speed: ([0-9.]+)', better = "higher" }]
"""


def test_new_makes_a_dated_folder_that_runs(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    days = {date.today()}
    assert cli("experiment", "new", "first try").code == 0
    (folder,) = (tmp_path / "experiments").iterdir()
    assert folder.name in {f"{day}_first try" for day in days | {date.today()}}
    assert {path.name for path in folder.iterdir()} == {"experiment.toml", "README.md", ".gitignore"}
    assert "raw_results/" in (folder / ".gitignore").read_text().split()
    findings = cli("experiment", "run", folder, "--cell", "hash=sha256,piece=65536", "--json").json
    assert [len(c["metrics"]["speed"]["samples"]) for c in findings["cells"] if c["status"] == "ok"] == [5]
    assert cli("experiment", "new", "../up").code == 2


@pytest.mark.parametrize("template", ["cpu", "rocm-versions", "vulkan-vs-hip", "variables", "servers"])
def test_each_template_plans_distinct_cells_and_brings_its_containerfiles(tmp_path, caplog, template):
    folder = new_experiment("x", template=template, parent=tmp_path)
    plan = plan_experiment(folder)
    assert len(plan.cells) > 2
    assert not caplog.records
    for command in plan.builds.values():
        words = shlex.split(command)
        file = next(word.removeprefix("--file=") for word in words if word.startswith("--file="))
        assert (folder / file).is_file()


def test_dry_run_shows_each_command_and_writes_nothing(lab):
    shown = lab.write(LEAST)("run", "--dry-run").out
    assert "--env=HSA_ENABLE_SDMA=1 localhost/llama:rocm72 ./bench rocm72" in shown
    assert shown.count("./check") == shown.count("./bench") == 4
    assert [path.name for path in lab.folder.iterdir()] == ["experiment.toml"]


def test_tied_values_lists_and_exclusions(lab):
    lab.write("""
        exclude = [{ build = "old", fast = true }]
        [axes]
        build = [{ name = "old", flags = [] }, { name = "new", flags = ["-fa", "on"] }]
        fast = [false, true]
        [[workload]]
        name = "a"
        bench = ["run", "{build}", "{build.flags}", "--fast={fast}"]
        [[workload]]
        name = "b"
        only = { fast = true }
        bench = ["other"]
    """)
    assert [cell["commands"]["bench"] for cell in lab.plan()["cells"]] == [
        "run old --fast=false",
        "run new -fa on --fast=false",
        "run new -fa on --fast=true",
        "other",
    ]


def test_an_axis_that_changes_nothing_is_named(lab):
    assert not lab.write(LEAST)("run", "--dry-run").err
    lab.edit('"{sdma}"', '"0"')
    assert "identical: sdma changes nothing" in lab("run", "--dry-run").err


@pytest.mark.parametrize(
    ("runtime", "gpu", "wanted", "unwanted"),
    [
        ("podman", "rocm", "--device=/dev/kfd --device=/dev/dri --ipc=host", "nvidia"),
        ("podman", "vulkan", "--device=/dev/dri", "kfd"),
        ("podman", "cuda", "--device=nvidia.com/gpu=all", "/dev/dri"),
        ("podman", "none", "podman run", "--device"),
        ("docker", "rocm", "--device=/dev/kfd --device=/dev/dri", "--gpus"),
        ("docker", "cuda", "--gpus=all", "--device"),
        ("apptainer", "rocm", "apptainer exec", "--rocm"),
        ("apptainer", "cuda", "--nv", "--rocm"),
    ],
)
def test_each_runtime_gets_its_device_flags_in_every_stage(lab, runtime, gpu, wanted, unwanted):
    lab.write(LEAST.replace("[run]", f"[run]\nruntime = '{runtime}'\ngpu = '{gpu}'"))
    for command in lab.plan()["cells"][0]["commands"].values():
        assert wanted in command
        assert unwanted not in command


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("repeats", "repeat", "unknown key `repeat`. Did you mean `repeats`?"),
        ("repeats = 5", 'repeats = "five"', "`repeats`: expected `int`"),
        ("repeats = 5", "repeats = 0", "`repeats`"),
        ("timeout = 600", "timeout = ", "timeout ="),
        ("image =", "imgae =", "`run.imgae`. Did you mean `image`?"),
        ("[run]", "[run]\ngpu = 'rcom'", "`run.gpu`"),
        ("[axes]", "[axis]", "`axis`"),
        ("bench = ", "bnech = ", "`workload[0].bnech`"),
        ('["./check", "{stack}"]', '"./check"', "`workload[0].simple`"),
        ("pattern =", "patern =", "`workload[0].metrics[0].patern`. Did you mean `pattern`?"),
        ('"higher"', '"more"', "`workload[0].metrics[0].better`"),
        ("([0-9.]+)", "[0-9.]+", "`pattern` needs a group"),
        ("([0-9.]+)", "([0-9.]+", "metric speed"),
        ('"{sdma}"', '"{smda}"', "`run.env.HSA_ENABLE_SDMA` has {smda}"),
        ('"./bench", "{stack}"', '"./bench", "{stak}"', "Did you mean `stack`?"),
        ("sdma = [0, 1]", "sdma = 0", "`axes.sdma`"),
        ("timeout = 600", "exclude = [{ sdam = 0 }]", "`exclude[0]` names the unknown axis `sdam`"),
        ("timeout = 600", "baseline = { stack = 'rocm7' }", "`baseline.stack`"),
        ("timeout = 600", "version = 2", "Upgrade kernelscope"),
        ("[axes]", "[axes]\n" + "".join(f"a{n} = [0, 1]\n" for n in range(40)), "the limit is 100,000"),
    ],
)
def test_a_typing_error_names_its_key(lab, old, new, said):
    outcome = lab.write(LEAST.replace(old, new))("run")
    assert (outcome.code, outcome.err.count("\n")) == (2, 1)
    assert said in outcome.err


def test_a_file_from_windows_reads_like_a_clean_one(lab):
    clean = [cell["id"] for cell in lab.write(LEAST).plan()["cells"]]
    (lab.folder / "experiment.toml").write_bytes(LEAST.replace("\n", "\r\n").encode("utf-8-sig"))
    assert [cell["id"] for cell in lab.plan()["cells"]] == clean
