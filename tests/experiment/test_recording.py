"""`record = true` and tunings, with the real agent and interposer on the stand-ins of tests/support."""

import json
import shutil
import sys
from collections import Counter
from pathlib import Path

import pytest

from kernelscope import open_capture
from kernelscope.core.gemm import dense_gemm
from kernelscope.gemm.hipblaslt.tuning import Choice, HipblasltTuning, write_tuning

from support.amd_tools import PROGRAM, ROCPROFV3
from support.gpu_code import compile_cuda
from support.stacks import BASE
from support.tunings import FAILS, WRONG, library_tuning

TOML = """
repeats = 2
record = true
[axes]
tuning = ["none", "tuned"]
[run]
gpu = "cuda"
[[workload]]
name = "mine"
simple = ["./program", "gemm", "8"]
expect = "right"
bench = ["./bench"]
inputs = ["program"]
metrics = [{ name = "time", pattern = 'time: ([0-9.]+)', better = "lower" }]
"""
# A recorded run says a time that would spoil any figure.
BENCH = """./program load ours.cubin rows call 0 gemm 8 gemm 8 gemm 4 launch '<b>|copy' || exit
[ -n "$KERNELSCOPE_SPOOL" ] && echo time: 9999 || { [ -n "$KERNELSCOPE_TABLE" ] && echo time: 8 || echo time: 14; }"""
KERNELS = "".join(
    f'extern "C" __global__ void {name}(float* x) {{ x[threadIdx.x] {change}; }}\n'
    for name, change in {"slow_gemm": "/= x[0]", "winner": "*= x[0]", "rows": "+= 1"}.items()
)


@pytest.fixture
def lab(lab, standin):
    lab.write(TOML, bench=BENCH)
    shutil.copy(standin / "program", lab.folder)
    (lab.folder / "ours.cubin").write_bytes(compile_cuda(source=KERNELS))
    library_tuning(lab.folder / "tuned")
    return lab


def stages(lab):
    return Counter(run.stage for run in lab.results())


def check_explained(findings):
    assert [cell["metrics"]["time"]["samples"] for cell in findings["cells"]] == [[14, 14], [8, 8]]
    assert [cell["rerouted"] for cell in findings["cells"]] == [None, {"calls": 3, "served": 2}]
    (pair,) = findings["comparisons"]
    first, *others = pair["breakdown"]["parts"]
    assert (first["name"], first["change"], first["difference_ns"]) == ("NN 8x8x8 f32", "replaced", -6000)
    assert (first["a"]["kernels"], first["b"]["kernels"]) == (["slow_gemm", "reduce"], ["winner"])
    assert [part["difference_ns"] for part in others] == [0, 0, 0]
    assert pair["explained"]["of_kernels_alone"] == pytest.approx(1)
    return first


def test_a_comparison_names_its_kernels_everywhere_and_links_to_their_diff(lab, open_page):
    findings = lab.run()
    part = check_explained(findings)
    assert [run.stage for run in lab.results()][-3:] == ["bench", "record", "record"]
    assert len(open_capture(lab.folder / findings["cells"][1]["recording"]["capture"]).dispatches) == 6
    assert {path.name for path in lab.folder.glob("captures/.*")} <= {".kernelscope-written"}
    assert "9999" not in json.dumps(lab.cli("experiment", "import", lab.folder, "--json").json["results"])

    for text in (lab("report").out, lab.read("FINDINGS.md")):
        assert "slow_gemm and 1 more -> winner" in text
        assert (
            "42.9% less time with (tuning=tuned) than with (tuning=none). The largest part of that is NN 8x8x8"
            in text
        )
    assert f"[diff]({part['assembly']})" in lab.read("FINDINGS.md")
    page = open_page(lab.folder / "report.html")
    assert "<b>|copy" in page.inner_text("main")
    page.get_by_role("link", name="diff", exact=True).focus()
    page.keyboard.press("Enter")
    page.wait_for_selector("td.removed")
    assert page.locator(".facts code").all_inner_texts() == ["slow_gemm", "winner"]

    shutil.rmtree(lab.folder / "captures")
    (pair,) = lab("report", "--json").json["comparisons"]
    assert (pair["verdict"], pair["breakdown"], "does not exist" in pair["explanation"]) == (
        "better",
        None,
        True,
    )


def test_captures_are_added_to_a_finished_experiment_and_resume(lab):
    lab.edit("record = true", "record = false")
    assert lab.run()["comparisons"][0]["explanation"] is None
    lab.edit("record = false", "record = true")
    script = '[ -n "$KERNELSCOPE_SPOOL" -a -e once -a ! -e twice ] && touch twice && kill -KILL $PPID\n'
    (lab.folder / "more").write_text(script + '[ -z "$KERNELSCOPE_SPOOL" ] || touch once')
    lab.write(lab.read("experiment.toml"), bench=f". ./more; {BENCH}")
    lab.start("--accept-changes").wait()
    assert stages(lab) == {"simple": 4, "bench": 8, "record": 1}
    check_explained(lab.run())
    assert stages(lab) == {"simple": 4, "bench": 8, "record": 2}
    assert {path.name for path in lab.folder.glob("captures/.*")} <= {".kernelscope-written"}


def test_a_failed_recording_is_told_and_costs_no_timing(lab):
    lab.write(TOML, bench=f'[ -n "$KERNELSCOPE_SPOOL" -a ! -e mended ] && echo no luck && exit 3; {BENCH}')
    outcome = lab("run", "--fail-on-regression")
    assert outcome.code == 0
    assert (
        "There is no capture of mine [tuning=none]; mine [tuning=tuned]: the recorded run failed"
        in outcome.out
    )
    findings = lab.run()
    assert (lab.verdicts(findings), findings["failures"]) == ({"none": "ok", "tuned": "ok"}, [])
    assert "no luck" in lab.read(findings["cells"][0]["recording"]["log"])
    (lab.folder / "mended").touch()
    check_explained(lab.run("--retry-failed"))
    assert stages(lab) == {"simple": 2, "bench": 4, "record": 4}


def test_a_check_that_the_tuning_does_not_serve_is_recorded_and_ok(lab):
    toml = TOML.partition("bench =")[0].replace('"gemm", "8"', '"gemm", "4"')
    cells = lab.write(toml).run()["cells"]
    assert [(cell["status"], bool(cell["recording"]["capture"])) for cell in cells] == [("ok", True)] * 2


def test_each_reason_for_no_capture_is_named(lab, monkeypatch):
    monkeypatch.setattr("kernelscope.launch.vendor.nvidia_gpus", tuple)
    monkeypatch.setenv("ROCM_PATH", str(lab.folder))
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    workloads = {
        "cuda": "never touched the GPU",
        "rocm": "rocprofv3 is neither",
        "vulkan": "only CUDA and ROCm",
    }
    toml = "".join(
        f'[[workload]]\nname = "{gpu}"\nbench = ["true"]\nrun.gpu = "{gpu}"\n' for gpu in workloads
    )
    cells = lab.write(
        f'record = true\nrepeats = 1\n{toml}[[workload]]\nname = "any"\nsimple = ["true"]'
    ).run()["cells"]
    for cell, words in zip(cells, [*workloads.values(), "CUDA finds no NVIDIA GPU"], strict=True):
        assert (cell["status"], words in cell["recording"]["reason"]) == ("ok", True)


@pytest.mark.parametrize(
    ("tuning", "variable", "failure", "words"),
    [
        ({"beta_zero": False}, "A", "tuning_unused", "none of the program's 3 GEMM calls has a winner"),
        ({}, "STANDIN_GPU", "tuning_unused", "made for another GPU"),
        ({"algo": FAILS}, "A", "tuning_unused", "could not be launched"),
        ({"algo": WRONG}, "A", "wrong_result", "the output ends: wrong"),
    ],
)
def test_a_tuning_that_is_idle_or_wrong_does_not_pass(lab, tuning, variable, failure, words):
    library_tuning(lab.folder / "tuned", **tuning)
    lab.edit("record = true", "")
    lab.edit("[run]", f'[run]\nenv = {{ {variable} = "Other" }}')
    findings = lab.run()
    assert (lab.verdicts(findings), findings["comparisons"]) == ({"none": "ok", "tuned": failure}, [])
    assert words in findings["cells"][1]["reason"]
    assert lab("report", "--fail-on-regression").code == 1


def test_a_changed_tuning_is_a_changed_cell(lab):
    lab.run()
    library_tuning(lab.folder / "tuned", scratch=4096)
    refused = lab("run")
    assert (refused.code, "the tuning tuned was " in refused.err) == (2, True)
    check_explained(lab.run("--accept-changes"))
    assert stages(lab) == {"simple": 3, "bench": 6, "record": 3}


def test_the_cells_own_preload_stays(lab):
    lab.edit("[run]", '[run]\ntuning = "{tuning}"\nenv.LD_PRELOAD = "libm.so.6"')
    lab.write(lab.read("experiment.toml"), bench=f"echo $LD_PRELOAD >> seen; {BENCH}")
    check_explained(lab.run())
    assert all(line.startswith("libm.so.6") for line in lab.read("seen").splitlines())


def test_a_dry_run_shows_the_tuning_and_the_recorder(lab):
    plain, tuned = (cell["commands"] for cell in lab.plan()["cells"])
    assert (plain["bench"], tuned["bench"]) == (
        "./bench",
        f"kernelscope apply '{lab.folder}/tuned' -- ./bench",
    )
    assert plain["record"].startswith("kernelscope record -o captures/mine_tuning-none")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"tuned"', '"absent"', "absent does not exist"),
        ('"tuned"', '"ours.cubin"', "is not a tuning"),
        ('"tuned"', '["a", "b"]', "`tuning` is one path"),
        ('"cuda"', '"rocm"', "is for NVIDIA, and `run.gpu` is rocm"),
        ('"cuda"', '"vulkan"', "`tuning` is for CUDA and ROCm"),
        (', "tuned"]\n[run]\ngpu = "cuda"', ']\n[run]\ngpu = "none"', "`record` is for CUDA and ROCm"),
        ("metrics =", "fixed_time = true\n#", "`fixed_time` needs `metrics`"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_runs(lab, old, new, words):
    lab.edit(old, new)
    outcome = lab("run")
    assert (outcome.code, words in outcome.err, outcome.err.count("\n"), lab.results()) == (2, True, 1, [])


def in_container(lab, *folders):
    """Let a container of busybox borrow the host's C library."""
    mounts = json.dumps([*map(str, folders), "/usr/lib", "/lib", "/lib64"])
    lab.edit("[run]", f'[run]\nimage = "{BASE}"\ndevice_flags = []\nmounts = {mounts}')


@pytest.mark.usefixtures("podman")
@pytest.mark.parametrize("cache", ["", "my: cache"])
def test_in_a_container(lab, standin, monkeypatch, tmp_path, cache):
    if cache:
        monkeypatch.setenv("KERNELSCOPE_CACHE", str(tmp_path / cache))
        monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    in_container(lab, standin)
    check_explained(lab.run())


@pytest.mark.usefixtures("slurm")
def test_on_slurm_rivals_are_recorded_in_one_job(lab):
    lab.edit("record = true", "record = false")
    lab.run()
    lab.edit("record = false", "record = true")
    check_explained(lab.run("--slurm"))
    assert sum('"stage":"record"' in path.read_text() for path in lab.folder.glob("journal/*.jsonl")) == 1


LINE = "hipblaslt-bench -m 1024 -n 512 -k 1024 -r f16_r --algo_method index --solution_index 56073"
KERNEL = "Cijk_Ailk_Bljk_HHS_BH_UserArgs_MT128x128x32_MI16x16x1"
ROW = "    N,N,0,1,1024,512,1024,16.1,56537,gfx90a:xnack-,104\n"
AMD = """
repeats = 2
[axes]
tuning = ["none", "folder", "folder/override.txt"]
[run]
gpu = "rocm"
[[workload]]
name = "mine"
bench = ["program", "./calls.json"]
metrics = [{ name = "step", pattern = 'step: ([0-9]+)', better = "lower" }]
"""


@pytest.fixture
def amd(lab, install):
    install("rocprofv3", ROCPROFV3)
    install("program", PROGRAM)
    (lab.folder / "calls.json").write_text(json.dumps([[LINE, [[KERNEL, [8192, 1, 1], 256]]]] * 3))
    choice = Choice(gemm=dense_gemm(1024, 512, 1024, "f16"), solution_index=56537, lines=ROW)
    write_tuning(HipblasltTuning(library_version="abc", gemms=(choice,)), lab.folder / "folder")
    return lab.write(AMD)


def test_on_amd_an_override_is_checked_and_explained(amd):
    findings = amd.write(f"record = true{AMD}").run()
    assert [cell["rerouted"] for cell in findings["cells"]] == [None, *[{"calls": 3, "served": 3}] * 2]
    (part,) = findings["comparisons"][0]["breakdown"]["parts"]
    assert (part["name"], part["difference_ns"], part["assembly"]) == ("NN 1024x512x1024 f16", -90_000, None)


def test_an_override_that_hipblaslt_ignores_does_not_pass(amd, monkeypatch):
    monkeypatch.setenv("OTHER_BUILD", "1")
    assert list(amd.verdicts(amd.run()).values()) == ["ok", "tuning_unused", "tuning_unused"]
    assert amd("report", "--fail-on-regression").code == 1


def test_an_override_that_could_not_be_checked_says_so(amd, install):
    install("rocprofv3", "sys.exit(1)")
    assert "Note: It is NOT known whether the tuning served mine [tuning=folder]" in amd("run").out


@pytest.mark.usefixtures("podman")
def test_on_amd_a_container_records_with_its_own_rocprofv3(amd, tmp_path):
    amd.edit('"none", "folder", "folder/override.txt"]', f'"folder"]\npath = ["/bin", "{tmp_path}:/bin"]')
    amd.edit("repeats = 2", "repeats = 1")
    amd.edit('"program"', f'"{tmp_path}/program"')
    amd.edit("[run]", '[run]\nenv.PATH = "{path}"')
    in_container(
        amd,
        tmp_path / "program",
        tmp_path / "rocprofv3",
        Path(__file__).parents[2],
        sys.prefix,
        sys.base_prefix,
    )
    lacking, having = amd.run()["cells"]
    assert (lacking["status"], "rocprofv3" in lacking["recording"]["reason"]) == ("ok", True)
    assert having["rerouted"] == {"calls": 3, "served": 3}
