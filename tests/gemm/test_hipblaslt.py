"""`gemm tune` and `apply` on AMD, against a stand-in for hipblaslt-bench that replays its real output."""

import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from kernelscope.core.gemm import HipblasltExtras, dense_gemm
from kernelscope.gemm.hipblaslt.bench_client import bench_arguments
from kernelscope.gemm.logs.bench_command import parse_bench

from support.amd_tools import BENCH

SHOW = "import os; print(open(os.environ['HIPBLASLT_TUNING_OVERRIDE_FILE'], newline='').read(), end='')"


@pytest.fixture
def tune(shared_data, tmp_path, cli):
    bench = tmp_path / "hipblaslt-bench"
    bench.write_text(BENCH.format(python=sys.executable, folder=tmp_path, logs=shared_data / "gemm/logs"))
    bench.chmod(0o755)

    def run(*sides, flags=("--json",)):
        (tmp_path / "log").write_text("".join(f"hipblaslt-bench -m {m} -n 512 -k 1024\n" for m in sides))
        return cli("gemm", "tune", tmp_path / "log", "-o", tmp_path / "tuning", "--bench", bench, *flags)

    return run


def searched(tmp_path):
    calls = map(json.loads, (tmp_path / "calls").read_text().splitlines())
    return [int(call[1]) for call in calls if "all" in call]


def test_winners_reach_the_program_in_a_file_that_rocm_6_4_reads(tune, tmp_path, cli):
    costly, _ = tune(1024, 2048).json["gemms"]
    assert (costly["gemm"]["m"], costly["solution_index"]) == (2048, 56537)
    assert costly["speedup"]["ratio"] == pytest.approx(28.5758 / 16.1189)
    applied = cli("apply", tmp_path / "tuning", "--", sys.executable, "-c", SHOW)
    assert applied.out == (tmp_path / "tuning/override.txt").read_text()
    version, *rows = (line.split(",") for line in applied.out.splitlines())
    assert version == ["Git Version: abc"]
    assert [(len(row), row[4], row[34]) for row in rows] == [(37, "1024", "56537"), (37, "2048", "56537")]


def test_a_later_file_keeps_its_header(tune, shared_data, tmp_path):
    assert "solution 532705" in tune(512, flags=()).out
    real = shared_data / "gemm/logs/tuning_override_with_header.txt"
    assert (tmp_path / "tuning/override.txt").read_text().splitlines() == real.read_text().splitlines()


@pytest.mark.parametrize(("variable", "note"), [("TUNED_US", "slower"), ("DEAF", "did not take")])
def test_a_winner_that_does_not_hold_up_is_left_out(tune, tmp_path, monkeypatch, variable, note):
    monkeypatch.setenv(variable, "30")
    assert note in tune(1024).json["gemms"][0]["note"]
    assert (tmp_path / "tuning/override.txt").read_text() == "Git Version: abc\n"


def test_a_search_goes_on_after_a_failure_and_resumes_on_the_same_build(tune, tmp_path, monkeypatch):
    monkeypatch.setenv("FAIL", "2048")
    assert (tune(2048).code, (tmp_path / "tuning").exists()) == (1, False)
    assert "NO solution found" in tune(1024, 2048).json["gemms"][0]["note"]
    monkeypatch.delenv("FAIL")
    choices = tune(1024, 2048, 100, flags=("--json", "--budget", 0)).json["gemms"]
    assert [choice["settled"] for choice in choices] == [True, True, False]
    assert searched(tmp_path) == [2048, 2048, 1024, 2048]
    monkeypatch.setenv("BUILD", "newer")
    assert "Indices do not carry over" in tune(100).err


@pytest.mark.parametrize(
    "marks", [{"\n": "\r\n"}, {"\n": " \n\n"}, {"\n": ",,\n"}, {",": ";", ".": ",", "\n": ";;\n"}]
)
def test_apply_cleans_an_override_file_and_passes_on_the_exit_code(shared_data, tmp_path, cli, marks):
    text = (shared_data / "gemm/logs/tuning_override_with_header.txt").read_text() + "\n"
    (tmp_path / "theirs.txt").write_bytes(text.translate(str.maketrans(marks)).encode("utf-8-sig"))
    outcome = cli("apply", tmp_path / "theirs.txt", "--", sys.executable, "-c", f"{SHOW}; exit(7)")
    assert (outcome.code, outcome.out) == (7, text)


def test_a_tuning_for_another_gpu_is_not_applied(tune, tmp_path, cli, monkeypatch):
    tune(1024)
    (tmp_path / "rocminfo").write_text(
        "#!/bin/sh\nprintf 'Agent 1\\n  Name: gfx90a\\n  Compute Unit: 104\\n'"
    )
    (tmp_path / "rocminfo").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    outcome = cli(
        "apply", tmp_path / "tuning", "--", "/bin/sh", "-c", "echo x$HIPBLASLT_TUNING_OVERRIDE_FILE"
    )
    assert (outcome.out, "it is not used" in outcome.err) == ("x\n", True)


sizes = st.integers(1, 9999)
gemms = st.builds(
    replace,
    st.builds(dense_gemm, sizes, sizes, sizes, st.sampled_from(["bf16", "f8e4m3fnuz"]), st.just("TN"), sizes),
    stride_a=st.just(0),
    beta_zero=st.booleans(),
    bias_type=st.sampled_from([None, "f32"]),
    activation=st.sampled_from([None, "gelu"]),
    scale_a=st.sampled_from([None, "scalar", "vector", "block"]),
    hipblaslt=st.sampled_from(
        [None, HipblasltExtras(scale_cd=True, amax_d=True), HipblasltExtras(aux_type="f16")]
    ),
)


@given(gemms)
def test_the_bench_is_given_the_gemm_that_was_logged(gemm):
    assert parse_bench(["hipblaslt-bench", *bench_arguments(gemm)]).gemms == (gemm,)


def test_the_scales_of_c_and_d_get_the_value_that_the_bench_asks_for():
    gemm = replace(dense_gemm(8, 8, 8, "f16"), hipblaslt=HipblasltExtras(scale_cd=True))
    assert "--scaleC 1 --scaleD 1" in " ".join(bench_arguments(gemm))


@pytest.mark.parametrize("mode", [3, 6, 1001])
def test_block_scales_keep_their_format(mode):
    (gemm,) = parse_bench(f"hipblaslt-bench -r f4_r --scaleA {mode} --scaleB 1").gemms
    assert f"--scaleA {mode} --scaleB 1" in " ".join(bench_arguments(gemm))
    assert (gemm.hipblaslt is None) == (mode == 3)


def test_the_bench_gets_pytorchs_workspace_and_another_one_means_a_new_search(tune, tmp_path):
    def lent():
        calls = map(json.loads, (tmp_path / "calls").read_text().splitlines())
        return {int(call[call.index("--workspace") + 1]) >> 20 for call in calls}

    tune(1024)
    tune(1024)
    assert (lent(), searched(tmp_path)) == ({76}, [1024])
    (choice,) = tune(1024, flags=("--json", "--workspace", 32)).json["gemms"]
    assert (lent(), searched(tmp_path), choice["workspace_bytes"]) == ({76, 32}, [1024, 1024], 32 << 20)
