"""`record`, `which` and `optimize` on AMD. The tools are stand-ins; the libraries and their launches are real."""

import json
import random
import sys
from pathlib import Path

import pytest
import yaml

from kernelscope import open_capture, which
from kernelscope.core.gemm import dense_gemm
from kernelscope.gemm.logs.bench_command import parse_bench

from support import packages
from support.amd_tools import BENCH, PROGRAM, ROCPROFV3, real_calls

KERNEL = "Cijk_Ailk_Bljk_HHS_BH_UserArgs_MT128x128x32_MI16x16x1"
OTHER = ("", [("_Z4normv", [256, 1, 1], 256)])


def lt_call(m, k=1024, launched=True):
    """A call of the size that the bench's stand-in knows, with hipBLASLt's own choice for it."""
    line = f"hipblaslt-bench -m {m} -n 512 -k {k} -r f16_r --algo_method index --solution_index 56073"
    return line, [(KERNEL, [256 * 4 * m // 128, 1, 1], 256)] * launched


@pytest.fixture
def amd(install, tmp_path, monkeypatch):
    """Put the stand-ins in place, and give the command of a program that makes some calls."""
    install("rocprofv3", ROCPROFV3)
    install("program", PROGRAM)
    monkeypatch.setenv("ROCM_PATH", str(tmp_path / "rocm"))
    monkeypatch.chdir(tmp_path)

    def program(calls, name="calls.json"):
        (tmp_path / name).write_text(json.dumps(calls))
        return ["program", name]

    return program


@pytest.fixture
def bench(tmp_path, shared_data):
    path = tmp_path / "hipblaslt-bench"
    path.write_text(BENCH.format(python=sys.executable, folder=tmp_path, logs=shared_data / "gemm/logs"))
    path.chmod(0o755)


@pytest.fixture(scope="module")
def real(shared_data):
    return real_calls(shared_data)


@pytest.fixture
def tied(amd, cli):
    """Record, and give each dispatch's Gemm."""

    def record(calls=None, command=None):
        outcome = cli("record", "-o", "c", "--", *(command or amd(calls)))
        assert outcome.code == 0, outcome.err
        capture = open_capture("c")
        gemms = [capture.info.gemms[number] for number in capture.gemm_calls["gemm"].to_pylist()]
        return [None if call is None else gemms[call] for call in capture.dispatches["gemm_call"].to_pylist()]

    return record


def truth(calls):
    return [parse_bench(line).gemms[0] if line else None for line, launches in calls for _ in launches]


def test_every_real_launch_is_tied_to_its_call(real, tied):
    for calls in real.values():
        calls = random.Random(0).choices([*calls, OTHER], k=600)
        assert tied(calls) == truth(calls)


@pytest.mark.parametrize("seed", range(2))
def test_a_call_is_left_untied_and_not_tied_wrongly(real, tied, seed):
    """Some calls run no Tensile kernel, and a graph replays others."""
    chance = random.Random(seed)
    calls = chance.choices(real[packages.ROCBLAS, "gfx90a", 104], k=300)
    made = list(calls)
    for at in chance.sample(range(300), 3):
        made[at] = (calls[at][0], [])
    for at in chance.sample(range(300), 3):
        made[at] = ("", calls[at][1])
    right = [gemm for call, own in zip(calls, made, strict=True) if own[1] for gemm in truth([call])]
    found = tied(made)
    assert all(gemm in (None, own) for gemm, own in zip(found, right, strict=True))
    assert 0 < found.count(None) < len(found)
    assert "could not be tied" in open_capture("c").info.notes[0]


def test_equal_counts_in_another_order_are_no_tie(tied):
    (first, small), (second, large) = lt_call(1024), lt_call(2048)
    assert tied([(first, large), (second, small)]) == [None, None]


def test_each_process_is_tied_by_its_own_log(amd, tied):
    one, two = [lt_call(1024, 64), lt_call(1024, 128)], [lt_call(1024, 256), OTHER]
    script = f"{' '.join(amd(one, 'a'))}; {' '.join(amd(two, 'b'))}"
    assert tied(command=["sh", "-c", script]) in (truth(one + two), truth(two + one))
    assert open_capture("c").dispatches["id"].to_pylist() == [1, 2, 3, 4]
    # One process begins after the other ends, which is no sign of a second run.
    assert open_capture("c").info.notes == ()


def test_processes_that_share_rocblas_s_log_are_not_tied(amd, tied, real):
    line = " ".join(amd(real[packages.OLD_ROCBLAS, "gfx90a", 104][:1]))
    assert tied(command=["sh", "-c", f"{line}; {line}"]) == [None, None]


def test_a_call_that_rocblas_hands_on_counts_once(tied):
    asked = "rocblas-bench -f gemm_ex -m 1024 -n 512 -k 1024 -r f16_r --compute_type f32_r"
    assert tied([(asked, []), lt_call(1024)]) == [dense_gemm(1024, 512, 1024, "f16")]
    capture = open_capture("c")
    assert (len(capture.gemm_calls), capture.info.notes) == (1, ())


@pytest.mark.parametrize(
    "package",
    [
        p
        for name in (packages.OLD_ROCBLAS, packages.HIPBLASLT)
        for p in packages.marked(name, name, name=name)
    ],
)
def test_which_names_the_kernels_of_a_recorded_run(real, real_package, tied, package):
    calls = real[package, "gfx90a", 104][:40]
    tied(calls)
    for call, (_, launches) in zip(which("c", library=real_package(package)).calls, calls, strict=True):
        assert sorted([call.kernel, *(h.kernel for h in call.helpers)]) == sorted(own[0] for own in launches)
        assert "_MT" in call.kernel
        assert Path(call.file).is_file()
        assert (call.source, call.dispatch is None) == ("capture", False)


def test_which_falls_back_on_the_librarys_choice_and_says_so(real, real_package, tied, cli):
    line, launches = real[packages.OLD_ROCBLAS, "gfx90a", 104][0]
    assert tied([(line, launches * 3)]) == [None] * 3
    (call,) = which("c", library=real_package(packages.OLD_ROCBLAS)).calls
    assert (call.kernel, call.source, call.dispatch, call.uncertain) == (
        launches[0][0],
        "selection",
        None,
        True,
    )
    assert "which the trace has" in call.doubts[0]
    assert "no rocBLAS library was found" in cli("which", "c").err


def test_from_a_run_to_its_gain_its_assembly_and_its_configs(amd, bench, real, real_package, cli, open_page):
    of_rocblas = real[packages.OLD_ROCBLAS, "gfx90a", 104][0]
    program = amd([lt_call(1024), lt_call(1024), of_rocblas, OTHER])
    library = real_package(packages.OLD_ROCBLAS)
    outcome = cli("optimize", "-o", "out", "--runs", 2, "--library", library, "--json", "--", *program)
    result = outcome.json
    assert (result["speedup"]["ratio"], result["speedup"]["verdict"]) == (pytest.approx(1.6), "better")
    assert (result["routing"]["calls"], result["routing"]["rerouted"]) == (3, 2)
    assert "up to 9 times" in outcome.err
    assert len(list(Path("out/runs").glob("*.log"))) == 9
    assert "rocBLAS itself serves 1 of the 2" in " ".join(result["notes"])
    assert {json.loads(line)[1] for line in Path("calls").read_text().splitlines()} == {"1024"}
    assert "step: 8 ms" in cli("apply", "out/tuning", "--", *program).out

    (config,) = result["tensile_configs"]
    text = Path("out", config).read_text()
    assert yaml.safe_load(text)["LibraryLogic"]["ArchitectureName"] == "gfx90a"
    assert "[1024, 512, 1, 1024]" in text

    page = open_page("out/report.html")
    page.wait_for_selector("body[data-ready]")
    assert page.inner_text("h1") == "1.60 times faster by GPU time"
    assert "Run with the tuning" in page.inner_text("#steps")
    table = page.text_content("#gemms")
    assert all(words in table for words in ("hipBLASLt", "solution 56537", "1.77", "rocBLAS serves it"))
    assert all(words in table for words in (KERNEL, of_rocblas[1][0][0], str(library)))
    page.click("#gemms tr:has-text('8x8x8') a")
    page.wait_for_selector("#code .hot")
    assert "v_mfma" in "".join(page.locator("#code .hot").all_inner_texts())

    assert cli("analyze", "out/capture", "--tuning", "out/tuning", "--html", "page.html").code == 0
    assert "solution 56537" in Path("page.html").read_text()


def test_an_override_that_the_program_ignores_is_noticed(amd, bench, cli, monkeypatch):
    monkeypatch.setenv("OTHER_BUILD", "1")
    options = ["--runs", 2, "--metric", "([0-9]+) ms", "--json"]
    result = cli("optimize", *options, "--", *amd([lt_call(1024)])).json
    assert (result["metric"]["after"], result["speedup"]["verdict"]) == ([10, 10], "same")
    assert "no call took a winner" in result["notes"][-1]


def test_what_is_missing_leaves_a_note_and_the_rest(amd, cli):
    outcome = cli("optimize", "-o", "out", "--", *amd([lt_call(1024), lt_call(1152, launched=False), OTHER]))
    assert outcome.code == 0, outcome.err
    page = Path("out/report.html").read_text()
    for words in ("Not tuned", "hipblaslt-bench is neither", "no library at hand", "could not be tied"):
        assert words in " ".join(outcome.out.split())
        assert words in page
    assert all(words in page for words in (KERNEL, "1152x512x1024", "not tied", "tuning_template.0.yaml"))


def test_a_failing_bench_and_a_gpu_without_tensile_configs_leave_notes(amd, bench, cli, monkeypatch):
    monkeypatch.setenv("FAIL", "1024")
    monkeypatch.setenv("ARCH", "gfx1030")
    result = cli("optimize", "--json", "--", *amd([lt_call(1024)])).json
    assert (result["searched"], result["tensile_configs"]) == (False, [])
    assert all(words in str(result["notes"]) for words in ("NO solution found", "gfx1030 cannot be tuned"))


def test_a_program_without_gemms_gets_its_report(amd, cli):
    assert "logged a GEMM call" in cli("optimize", "--json", "--", *amd([OTHER])).json["notes"][0]
    assert "norm()" in Path("kernelscope-out/report.html").read_text()


@pytest.mark.parametrize(
    ("options", "script", "code", "message"),
    [
        ([], "echo out of luck; exit 3", 1, "out of luck"),
        (["--duration", 1], "touch ran", 2, "only on NVIDIA"),
        (["--library", "nowhere"], "touch ran", 2, "nowhere does not exist"),
    ],
)
def test_failures_name_their_cause(amd, cli, options, script, code, message):
    outcome = cli("optimize", *options, "--", "sh", "-c", script)
    assert (outcome.code, message in outcome.err, Path("ran").exists()) == (code, True, False)
