"""Stages, order, limits and resuming, with real processes on the host."""

import json
import signal
import subprocess
import time
from collections import Counter
from types import SimpleNamespace

import pytest

import kernelscope
from kernelscope.core.programs import start
from kernelscope.experiment import runner
from kernelscope.experiment.output import KEPT_BYTES

TOML = """
repeats = 3
timeout = 60
[axes]
kind = KINDS
[[workload]]
name = "mine"
simple = ["./check", "{kind}"]
bench = ["./bench", "{kind}"]
metrics = [{ name = "speed", pattern = 'speed: ([0-9.]+)' }]
"""


def write(lab, kinds, *, check="true", bench="echo speed: 10", more=""):
    return lab.write(TOML.replace("KINDS", json.dumps(kinds)) + more, check=check, bench=bench)


def test_bench_follows_a_passed_check_and_extended_only_the_best(lab):
    write(
        lab,
        ["10", "hang", "30", "20"],
        check='[ $1 != hang ] || { echo "HW Exception by GPU node-1 reason :GPU Hang" >&2; exit 134; }',
        bench="echo speed: $1",
        more='extended = { top = 1, stress = 0.1, commands = { long = ["./bench", "5"] } }',
    )
    findings = lab.run()
    assert {cell["axes"]["kind"]: list(cell["stages"].values()) for cell in findings["cells"]} == {
        "10": ["ok", "ok", "skipped: not among the most promising"],
        "hang": ["failed", "skipped: simple failed", "skipped: simple failed"],
        "30": ["ok", "ok", "ok"],
        "20": ["ok", "ok", "skipped: not among the most promising"],
    }
    assert [run.stage for run in lab.results()] == ["simple"] * 4 + ["bench"] * 9 + ["extended"] * 2
    assert lab.results()[-1].seconds >= 0.1
    assert lab.verdicts(findings)["hang"] == "gpu_hang"
    assert "GPU Hang" in lab.read("raw_results/host_kind-hang_mine_simple.log")
    assert findings["cells"][2]["metrics"]["speed"]["samples"] == [30] * 3


def test_each_way_to_fail_is_a_result(lab):
    script = """case $1 in
        fine) echo "No hipBLASLt solution found: error"; echo speed: 1;;
        silent) ;;
        crash) echo speed: 1; kill -SEGV $$;;
        killed) kill -KILL $$;;
        lost) ./not-there;;
        liar) echo speed: 1; echo "Memory access fault by GPU node-1";;
        cpu) echo "ggml_vulkan: No devices found."; echo speed: 1;;
        flaky) [ -e once ] && echo speed: 1; touch once;;
    esac"""
    findings = write(
        lab, ["fine", "silent", "crash", "killed", "lost", "liar", "cpu", "flaky"], bench=script
    ).run()
    assert [(cell["status"], cell["failure_class"]) for cell in findings["cells"]] == [
        ("ok", None),
        ("failed", "no_result"),
        ("partial", "no_result"),
        ("failed", "killed"),
        ("failed", "command_missing"),
        ("partial", "gpu_memory_fault"),
        ("failed", "cpu_fallback"),
        ("partial", "no_result"),
    ]
    assert [place["axes"] for place in findings["rankings"][0]["places"]] == [{"kind": "fine"}]
    benches = Counter(run.cell for run in lab.results() if run.stage == "bench")
    assert [benches[cell["id"]] for cell in findings["cells"]] == [3, 2, 2, 2, 2, 2, 2, 3]


def test_repeats_take_turns_in_an_order_that_the_seed_decides(lab, tmp_path):
    def order(name, seed):
        lab.folder = tmp_path / name
        write(lab, list("abcdef"), bench="printf $1 >> order; echo speed: 1").edit(
            "repeats", f"seed = {seed}\nrepeats"
        )
        lab.run()
        return lab.read("order")

    first = order("first", 1)
    rounds = [first[at : at + 6] for at in (0, 6, 12)]
    assert all(sorted(each) == list("abcdef") for each in rounds)
    assert len(set(rounds)) == 3
    assert first == order("again", 1) != order("other", 2)


def test_repeats_stop_once_the_interval_is_tight(lab):
    write(lab, ["10", "20"], bench="echo speed: $1").edit("repeats = 3", "repeats = 10\nprecision = 0.02")
    assert [len(cell["metrics"]["speed"]["samples"]) for cell in lab.run()["cells"]] == [3, 3]
    count = len(lab.results())
    lab.run()
    assert len(lab.results()) == count


def test_values_stay_text(lab):
    values = [
        "a b",
        'it\'s "so"',
        "$(touch owned)",
        "`touch owned`;",
        "../../up",
        "{kind}",
        "<b>|é",
        "a/b",
        "a:b",
    ]
    more = '[run]\nenv = { KIND = "{kind}" }'
    findings = write(lab, values, check='printf "%s\\n" "$1" "$KIND" >> seen', more=more).run()
    assert lab.verdicts(findings) == dict.fromkeys(values, "ok")
    assert lab.read("seen").splitlines() == [value for value in values for _ in range(2)]
    assert len(list((lab.folder / "raw_results").glob("*.log"))) == 4 * len(values)
    # What --dry-run prints does the same when it is pasted into a shell.
    (lab.folder / "seen").unlink()
    subprocess.run(["sh", "-ec", lab("run", "--dry-run").out], check=True, capture_output=True)
    assert lab.read("seen").splitlines() == [value for value in values for _ in range(2)]
    assert not list(lab.folder.parent.rglob("owned"))


def test_an_empty_list_unsets_a_variable(lab, monkeypatch):
    monkeypatch.setenv("GFX", "inherited")
    write(
        lab, [[], "11.0.0"], check="echo ${GFX-unset} >> seen", more='[run]\nenv = { GFX = "{kind}" }'
    ).run()
    assert lab.read("seen").split() == ["unset", "11.0.0"]


def test_a_timeout_ends_the_whole_tree(lab):
    script = """[ $1 = fine ] && exit
        trap '' TERM
        setsid sleep 600 & env -i setsid sh -c 'sleep 600 & wait' & (setsid sleep 600 &)
        echo started; wait"""
    write(lab, ["stuck", "fine"], check=script).edit("timeout = 60", "timeout = 2")
    assert lab.verdicts(lab.run()) == {"stuck": "timeout", "fine": "ok"}
    assert not lab.processes()


def test_a_child_that_outlives_a_good_run_is_ended(lab):
    assert lab.verdicts(write(lab, ["a"], check="setsid sleep 600 &").run()) == {"a": "ok"}
    assert not lab.processes()


def test_a_workload_that_prints_without_end_is_survived(lab):
    script = "case $1 in lines) yes;; zeros) cat /dev/zero >&2;; esac"
    write(lab, ["lines", "zeros", "fine"], check=script).edit("timeout = 60", "timeout = 2")
    assert lab.verdicts(lab.run()) == {"lines": "timeout", "zeros": "timeout", "fine": "ok"}
    assert max(path.stat().st_size for path in lab.folder.rglob("*")) < 2 * KEPT_BYTES + 1000


def test_a_figure_after_much_output_is_found(lab):
    findings = write(lab, ["a"], bench="yes speed: 1 | head -c 5000000; echo; echo speed: 42").run()
    assert findings["cells"][0]["metrics"]["speed"]["samples"] == [42] * 3


def test_a_second_runner_is_refused_and_a_terminated_one_leaves_nothing(lab):
    with write(lab, ["a"], check="touch started; sleep 600").start() as first:
        try:
            lab.wait_for((lab.folder / "started").exists)
            second = lab("run")
        finally:
            first.send_signal(signal.SIGTERM)
    assert (second.code, first.returncode) == (2, -signal.SIGTERM)
    assert "another runner" in second.err
    assert not lab.processes()
    assert not lab.results()


def test_a_resume_ends_what_a_killed_runner_left(lab):
    with write(lab, ["a"], check="[ -e started ] || { touch started; sleep 600; }").start() as first:
        lab.wait_for((lab.folder / "started").exists)
        first.kill()
    assert lab.processes()
    assert lab.verdicts(lab.run()) == {"a": "ok"}
    assert not lab.processes()


def test_a_full_disk_loses_nothing(lab, missing):
    lab.folder.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", lab.folder], check=False).returncode:
        missing("needs the right to mount a small file system")
    try:
        fill = "echo >> calls; [ $(wc -l < calls) = 8 ] && cat /dev/zero > filler 2> /dev/null; echo speed: 1"
        write(lab, list("abcdefgh"), bench=fill)
        stopped = lab("run")
        assert stopped.code == 1
        assert "No space left on device. The results so far are safe" in stopped.err
        kept = lab.results()
        assert 14 < len(kept) < 32
        assert lab("run").code == 1
        (lab.folder / "filler").unlink()
        assert set(lab.verdicts(lab.run()).values()) == {"ok"}
        assert lab.results()[: len(kept)] == kept
        assert len(lab.results()) == 32
    finally:
        subprocess.run(["umount", "--lazy", lab.folder], check=True)


def test_one_cell_or_the_failed_ones_run_again(lab):
    write(
        lab, ["a", "b", "c"], check="[ $1 != c -o -e speed ]", bench="echo speed: $(cat speed || echo 1)"
    ).run()
    (lab.folder / "speed").write_text("2")

    def speeds(*flags):
        return [cell["metrics"].get("speed", {}).get("samples") for cell in lab.run(*flags)["cells"]]

    assert speeds() == [[1] * 3, [1] * 3, None]
    assert speeds("--cell", "kind=b") == [[1] * 3, [2] * 3, None]
    assert speeds("--retry-failed") == [[1] * 3, [2] * 3, [2] * 3]
    assert any("not in turns" in note for note in lab.run()["anomalies"])
    assert lab("run", "--cell", "kind=d").code == 2


def test_a_retry_keeps_the_runs_that_went_well(lab):
    more = 'extended = { commands = { long = ["test", "-e", "mended"] } }'
    bench = "echo >> calls; [ $(wc -l < calls) != 2 ] && echo speed: $(wc -l < calls)"
    assert write(lab, ["a"], bench=bench, more=more).run()["cells"][0]["status"] == "partial"
    findings = lab.run("--retry-failed")
    assert (lab.verdicts(findings), findings["cells"][0]["metrics"]["speed"]["samples"]) == (
        {"a": "ok"},
        [1, 4, 3],
    )
    assert any("failed in 1 of its bench runs" in note for note in findings["anomalies"])
    lab.run("--retry-failed")
    assert Counter(run.step for run in lab.results()) == {"simple": 1, "bench": 4, "long": 2}
    assert not any("failed in" in note for note in lab.run("--cell", "kind=a")["anomalies"])


def test_more_repeats_and_values_keep_the_results_and_other_settings_do_not(lab):
    write(lab, ["a"]).run()
    first = lab.results()
    write(lab, ["a", "b"]).edit("repeats = 3", "repeats = 4")
    lab.run()
    assert (lab.results()[:4], len(lab.results())) == (first, 10)
    lab.edit('["./bench",', '["./bench", "--fast",')
    findings = lab("report", "--json").json
    assert lab.verdicts(findings) == {"a": "skipped", "b": "skipped"}
    assert any("no longer has their settings" in note for note in findings["anomalies"])


def test_a_changed_program_is_not_mixed_with_its_results(lab):
    write(lab, ["a"]).run()
    write(lab, ["a"], bench="echo speed: 20").edit("repeats = 3", "repeats = 4")
    refused = lab("run")
    assert refused.code == 2
    assert "bench was " in refused.err
    assert lab.run("--accept-changes")["cells"][0]["metrics"]["speed"]["samples"] == [20] * 4


@pytest.fixture
def driver(stand_in, tmp_path):
    """A file that holds the version of the machine's driver."""
    version = tmp_path / "driver"
    version.write_text("550.1")
    gpu = "<gpu><product_name>H100</product_name><serial>1324</serial><uuid>GPU-5eed</uuid></gpu>"
    stand_in(
        "nvidia-smi",
        f'echo "<nvidia_smi_log><driver_version>$(cat {version})</driver_version>{gpu}</nvidia_smi_log>"',
    )
    return version


def test_a_changed_environment_is_named_and_never_mixed(lab, driver):
    write(lab, ["a", "b"]).run()
    assert "H100, driver 550.1" in lab.read("ENVIRONMENT.txt")
    assert not {"1324", "GPU-5eed"} & set(lab.read("ENVIRONMENT.txt").replace(",", " ").split())
    driver.write_text("580.2")
    refused = lab("run")
    assert refused.code == 2
    assert "was H100, driver 550.1 and is H100, driver 580.2" in refused.err
    findings = lab.run("--accept-changes")
    places = [environment["id"] for environment in json.loads(lab.read("ENVIRONMENT.json"))["environments"]]
    assert Counter(cell["environment"] for cell in findings["cells"]) == dict.fromkeys(places, 2)
    ends = [(pair["a_environment"], pair["environment"]) for pair in findings["comparisons"]]
    assert ends == [(None, places[0]), (None, places[1]), tuple(places), tuple(places)]
    assert all(len(cell["metrics"]["speed"]["samples"]) == 3 for cell in findings["cells"])
    assert len({run.log for run in lab.results()}) == 16


def test_the_gate_judges_the_environment_of_the_last_run(lab, driver):
    bench = f"[ $1 = b ] && grep -q 550 {driver} && echo speed: 1 || echo speed: 2"
    assert write(lab, ["a", "b"], bench=bench)("run", "--fail-on-regression").code == 1
    driver.write_text("580.2")
    # A regression stands until its cell has run again.
    assert lab("run", "--accept-changes", "--cell", "kind=a", "--fail-on-regression").code == 1
    assert lab("run", "--fail-on-regression").code == 0
    assert lab("report", "--fail-on-regression").code == 0
    driver.write_text("550.1")
    assert lab("run", "--fail-on-regression").code == 1


def test_a_change_during_the_run_sets_its_results_aside(lab, driver):
    outcome = write(lab, ["a"], bench=f"printf 580.2 > {driver}; echo speed: 1")("run")
    assert outcome.code == 1
    assert "changed during the run" in outcome.err
    assert "4 results are set aside" in lab.read("FINDINGS.md")
    assert lab.run()["cells"][0]["metrics"]["speed"]["samples"] == [1] * 3


def test_a_change_before_a_resume_of_a_killed_run_is_refused(lab, driver):
    write(lab, ["a"], bench="[ -e once ] || { touch once; kill -KILL $PPID; }; echo speed: 1").start().wait()
    driver.write_text("580.2")
    assert lab("run").code == 2
    driver.write_text("550.1")
    assert lab.verdicts(lab.run()) == {"a": "ok"}


def test_a_changed_script_behind_an_interpreter_is_not_mixed_either(lab):
    write(lab, ["a"]).edit('["./bench",', '["sh", "bench",')
    lab.run()
    (lab.folder / "bench").write_text("echo speed: 20")
    assert "bench was " in lab("run").err


def test_an_edited_extended_step_runs_again_and_keeps_the_bench(lab):
    more = 'extended = { stress = 0.01, commands = { long = ["./bench", "5"] } }'
    write(lab, ["1"], bench="echo speed: $1", more=more).run()
    lab.edit('"5"', '"7"')
    lab.edit("0.01", "0.02")
    assert lab.run()["cells"][0]["extended"][0]["metrics"]["speed"]["samples"] == [7]
    lab.run()
    assert Counter(run.step for run in lab.results()) == {"simple": 1, "bench": 3, "long": 2, "stress": 2}


def test_a_figure_keeps_its_exponent_and_not_a_full_stop(lab):
    findings = write(lab, ["1.5e-05", "2E+3 s", "12.5.", "3eggs"], bench="echo speed: $1").run()
    assert [cell["metrics"]["speed"]["samples"][0] for cell in findings["cells"]] == [1.5e-5, 2000, 12.5, 3]


def test_a_shutdown_that_reaches_the_workload_first_stores_no_failure(lab, monkeypatch):
    # The runner's own signal comes while it waits for one.
    monkeypatch.setattr(
        runner,
        "time",
        SimpleNamespace(**vars(time) | {"sleep": lambda _: signal.raise_signal(signal.SIGTERM)}),
    )
    assert write(lab, ["a"], check="kill -TERM $$")("run").code == 128 + signal.SIGTERM
    assert not lab.results()


def test_an_interrupt_while_a_command_starts_leaves_no_process(lab, monkeypatch):
    started = []

    def interrupted(*arguments, **options):
        started.append(start(*arguments, **options))
        raise KeyboardInterrupt

    monkeypatch.setattr("kernelscope.experiment.process.start", interrupted)
    lab.write('[[workload]]\nname = "w"\nsimple = ["sleep", "20"]')
    with pytest.raises(KeyboardInterrupt):
        kernelscope.run_experiment(lab.folder)
    with started[0] as process:
        assert process.wait(5) == -signal.SIGKILL
