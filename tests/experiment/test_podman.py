"""Cells inside real containers."""

import hashlib
import json
import random
import subprocess
import time

import pytest

from kernelscope.experiment.loading import load_experiment
from kernelscope.experiment.runner import owner_of

from support.stacks import BASE

CONTAINERFILE = f"""
FROM {BASE}
ARG SPEED
RUN [ "$SPEED" != broken ] && echo "speed: $SPEED" > /speed
"""


def leftovers(podman):
    return podman("ps", "--all", "--external", "--quiet").split()


def test_each_image_is_built_once_and_a_failed_build_is_a_result(lab, podman):
    lab.write(
        """
        repeats = 1
        [axes]
        speed = [10, "broken"]
        word = ["a b", "$(touch /owned), 'c'"]
        [build]
        file = "Containerfile"
        args = { SPEED = "{speed}" }
        flags = ["--network=none"]
        [run]
        image = "localhost/mine:{speed}"
        env = { WORD = "{word}" }
        [[workload]]
        name = "mine"
        simple = ["./check", "{word}"]
        expect = "{word}={word}"
        bench = ["cat", "/speed"]
        metrics = [{ name = "speed", pattern = 'speed: ([0-9.]+)' }]
        """,
        check='echo "$1=$WORD"',
    )
    (lab.folder / "Containerfile").write_text(CONTAINERFILE)
    good, bad = lab("build", "--json").json["images"]
    assert (good["status"], bad["failure_class"]) == ("ok", "build_failed")
    assert good["image_id"] == podman("inspect", "--format={{.Id}}", "localhost/mine:10").strip()
    assert not lab.results()

    ran = lab("run", "--json")
    assert "Building" not in ran.err
    assert list(lab.verdicts(ran.json).values()) == ["ok", "ok", "build_failed", "build_failed"]
    assert ran.json["cells"][1]["made_of"] == {
        "localhost/mine:10": good["image_id"],
        "check": hashlib.sha256((lab.folder / "check").read_bytes()).hexdigest(),
    }
    assert ran.json["cells"][1]["metrics"]["speed"]["samples"] == [10]
    assert not leftovers(podman)

    (lab.folder / "Containerfile").write_text(CONTAINERFILE.replace("speed: ", "speed: 2"))
    refused = lab("run")
    assert refused.code == 2
    assert f"localhost/mine:10 was {good['image_id'][:12]} and is" in refused.err


def test_containers_that_do_not_start_or_end_get_their_classes(lab, podman):
    cases = {
        "ok": (BASE, [], ["true"]),
        "image_missing": ("absent:1", [], ["true"]),
        "container_start": (BASE, ["--group-add=nobody-knows"], ["true"]),
        "command_missing": (BASE, [], ["not-there"]),
        "timeout": (BASE, [], ["sh", "-c", "trap '' TERM; yes"]),
    }
    values = (
        f'{{ name = "{name}", image = "{image}", flags = {json.dumps(flags)}, command = {json.dumps(command)}, '
        f"limit = {4 if name == 'timeout' else 120} }}"
        for name, (image, flags, command) in cases.items()
    )
    lab.write(f"""
        [axes]
        case = [{", ".join(values)}]
        [run]
        image = "{{case.image}}"
        flags = ["{{case.flags}}"]
        [[workload]]
        name = "mine"
        timeout = "{{case.limit}}"
        simple = ["{{case.command}}"]
    """)
    assert lab.verdicts(lab.run()) == {name: name for name in cases}
    assert not leftovers(podman)


def test_two_names_of_one_image_are_identical_and_logs_have_softabs_names(lab, podman):
    podman("tag", BASE, "localhost/alias:1")
    lab.write("""
        [axes]
        image = ["base", "alias"]
        [run]
        image = "localhost/{image}:1"
        [[workload]]
        name = "mine"
        simple = ["true"]
    """)
    assert "identical: image changes nothing" in lab("run").err
    assert (lab.folder / "raw_results/localhost_alias_1_mine_simple.log").is_file()


@pytest.mark.usefixtures("podman")
def test_a_monitor_that_podman_has_forgotten_is_ended(lab):
    lab.write(f'[run]\nimage = "{BASE}"\n[[workload]]\nname = "mine"\nsimple = ["true"]')
    name = owner_of(load_experiment(lab.folder)) + "-123abc"
    with subprocess.Popen(["sh", "-c", "sleep 30; true", "-n", name], cwd=lab.folder) as monitor:
        lab.run()
        assert monitor.poll() == -9
    assert not lab.processes()


def test_twenty_kills_lose_and_double_nothing(lab, podman, tmp_path):
    calls = tmp_path / "calls"
    calls.mkdir()
    lab.write(
        f"""
        repeats = 1000
        [axes]
        runtime = ["host", "podman"]
        [run]
        runtime = "{{runtime}}"
        image = "{BASE}"
        mounts = ["{calls}:{calls}:rw"]
        [[workload]]
        name = "mine"
        bench = ["./bench"]
        metrics = [{{ name = "call", pattern = 'call ([0-9]+)' }}]
        """,
        bench=f"echo >> {calls}/all; echo call $(wc -l < {calls}/all); sleep 0.1",
    )
    chance, kept = random.Random(7), []
    for _ in range(20):
        with lab.start(stderr=subprocess.PIPE) as runner:
            # Progress lines pace the kill, so that a slow machine does not meet them all at start-up.
            for _ in range(chance.choice([1, 2, 2, 2, 3, 3])):
                assert runner.stderr.readline()
            time.sleep(chance.uniform(0, 0.5))
            assert runner.poll() is None
            runner.kill()
        assert lab.results()[: len(kept)] == kept
        kept = lab.results()
    repeats = kept[-1].repeat + 2
    lab.edit("1000", str(repeats))
    findings = lab.run()

    assert lab.verdicts(findings) == {"host": "ok", "podman": "ok"}
    results = lab.results()
    assert results[: len(kept)] == kept
    assert sorted(run.repeat for run in results) == sorted([*range(repeats)] * 2)
    counted = [sample for cell in findings["cells"] for sample in cell["metrics"]["call"]["samples"]]
    assert len(set(counted)) == len(counted) == 2 * repeats
    # Each kill may cost the run in flight, and no more.
    assert (calls / "all").read_text().count("\n") - len(results) <= 20
    assert not leftovers(podman)
    assert not lab.processes()


def test_a_build_past_its_time_limit_leaves_nothing(lab, podman):
    lab.write("""
        build_timeout = 1
        build = { file = "Containerfile", flags = ["--network=none"] }
        run = { image = "localhost/slow:1" }
        workload = [{ name = "mine", simple = ["true"] }]
    """)
    (lab.folder / "Containerfile").write_text(f"FROM {BASE}\nRUN sleep 600")
    assert lab("build", "--json").json["images"][0]["failure_class"] == "timeout"
    assert not leftovers(podman)


def test_a_bisection_builds_only_what_it_needs_and_steps_round_a_failed_build(lab, podman):
    lab.write(
        """
        repeats = 1
        ordered = ["speed"]
        [axes]
        speed = [101, 102, 103, 104, "broken", 105, 51, 52]
        [build]
        file = "Containerfile"
        args = { SPEED = "{speed}" }
        flags = ["--network=none"]
        [run]
        image = "localhost/bisected:{speed}"
        [[workload]]
        name = "mine"
        bench = ["cat", "/speed"]
        metrics = [{ name = "speed", pattern = 'speed: ([0-9.]+)' }]
        """
    )
    (lab.folder / "Containerfile").write_text(CONTAINERFILE)
    findings = lab.run("--bisect")
    assert [(each["value"], each["what"]) for each in findings["first_bad"]] == [(51, "slower")]
    assert lab.verdicts(findings)["broken"] == "build_failed"
    built = podman("images", "--format={{.Tag}}", "localhost/bisected").split()
    assert {"101", "52", "105", "51"} <= set(built) <= {"101", "52", "105", "51", "104"}
