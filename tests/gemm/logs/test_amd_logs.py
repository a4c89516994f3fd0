import gzip
import json
from collections import Counter

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from kernelscope.core.gemm import dense_gemm
from kernelscope.gemm import logs
from kernelscope.gemm.workload import Workload

RESAVED = {
    "clean": lambda text: text.encode(),
    "crlf and bom": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "torchrun": lambda text: "".join(f"[rank3]: {line}\n" for line in text.splitlines()).encode(),
    "srun": lambda text: "".join(f" 3: {line}\n" for line in text.splitlines()).encode(),
    "mpirun": lambda text: "".join(f"[1,3]<stdout>:{line}\n" for line in text.splitlines()).encode(),
    "noise": lambda text: "".join(f"{line}\nstep 3, loss: 1.5\n" for line in text.splitlines()).encode(),
}


@pytest.fixture
def read(tmp_path):
    def read_text(text):
        (tmp_path / "log").write_bytes(text.encode() if isinstance(text, str) else text)
        workload = Workload()
        logs.read_log(tmp_path / "log", workload)
        return workload

    return read_text


def calls(workload):
    return {gemm: usage.calls for gemm, usage in workload.gemms.items()}


@pytest.fixture(scope="module")
def samples(shared_data):
    folder = shared_data / "gemm/logs"
    expected = json.loads((folder / "expected.json").read_text())
    return {folder / name: figures for name, figures in expected.items()}


@pytest.mark.parametrize("form", RESAVED)
def test_real_logs_give_their_figures(samples, read, form):
    for path, expected in samples.items():
        workload = read(RESAVED[form](path.read_text()))
        first = next(iter(workload.gemms))
        found = {
            "calls": sum(calls(workload).values()),
            "flops": sum(gemm.flops * count for gemm, count in calls(workload).items()),
            "first": {"m": first.m, "n": first.n, "k": first.k, "batch": first.batch},
        }
        assert ({key: found[key] for key in expected}, workload.unread) == (expected, []), path.name


def test_all_amd_logs_read_the_same_in_one_file_as_apart(samples, read, cli):
    paths = [path for path in samples if not path.name.startswith("cublas")]
    total = sum(samples[path]["calls"] for path in paths)
    assert sum(gemm["calls"] for gemm in cli("gemm", "list", *paths, "--json").json["gemms"]) == total
    together = read("\n".join(path.read_text() for path in paths))
    assert (sum(calls(together).values()), together.unread) == (total, [])


def test_where_pieces_end_does_not_matter(samples, read, monkeypatch):
    whole = [calls(read(path.read_text())) for path in samples]
    monkeypatch.setattr(logs, "CHUNK_CHARACTERS", 100)
    assert [calls(read(path.read_text())) for path in samples] == whole


@pytest.mark.parametrize("flow", [None, False])
def test_a_profile_that_a_yaml_library_saved_again(shared_data, read, flow):
    for name in ("profile_mask64_geko.yaml", "rocblas_layer4.yaml"):
        text = (shared_data / "gemm/logs" / name).read_text()
        assert calls(read(yaml.dump(yaml.safe_load(text), default_flow_style=flow))) == calls(read(text))


def test_a_result_row_with_other_figures_than_its_header_has_no_time(shared_data, read):
    text = (shared_data / "gemm/logs/bench_output_winner.txt").read_text()
    ((gemm, usage),) = read(text.strip() + ",more").gemms.items()
    assert (gemm.label, usage.calls, usage.timed_calls) == ("NN 1024x512x1024 f16 +beta", 1, 0)
    assert read(text.replace("\nN,N,0,1,1024,", "\nN,N,0,1,1,024,")).unread_count == 1


def test_features_and_times_are_kept(shared_data, read):
    folder = shared_data / "gemm/logs"
    biased, mixed = read((folder / "bench_fp8_bias_scales.log").read_text()).gemms
    assert (biased.a_type, biased.bias_type, biased.scale_a) == ("f8e4m3", "f16", "scalar")
    assert (mixed.b_type, mixed.bias_type) == ("f8e5m2", None)
    tuned = read((folder / "tuning_override_with_header.txt").read_text())
    ((gemm, usage),) = tuned.gemms.items()
    assert (gemm.label, tuned.arch) == ("TN 512x1024x13 tf32 +bias", "gfx942")
    assert usage.timed_ns == pytest.approx(29337.1)


def bench_line(g):
    return (
        f"hipblaslt-bench --api_method c -m {g.m} -n {g.n} -k {g.k} "
        f"--transA {g.trans_a} --transB {g.trans_b} "
        f"--batch_count {g.batch} --a_type bf16_r --b_type bf16_r --c_type bf16_r --d_type bf16_r "
        "--compute_type f32_r\n"
    )


def profile_line(g, count=1):
    return (
        f"- {{ function: matmul, M: {g.m}, N: {g.n}, K: {g.k}, transA: {g.trans_a}, transB: '{g.trans_b}', "
        f"batch_count: {g.batch}, scaleB: 0, : , : , a_type: bf16_r, b_type: bf16_r, c_type: bf16_r, "
        f'd_type: "bf16_r", compute_type: c_f32_r, call_count: {count} }}\n'
    )


def tunableop_row(g):
    trans = g.trans_a + g.trans_b
    return (
        f"GemmStridedBatchedTunableOp_BFloat16_{trans},{trans.lower()}_{g.m}_{g.n}_{g.k}_B_{g.batch}"
        f"_ld_{g.lda}_{g.ldb}_{g.ldc},Default,0.5\n"
    )


def headerless_row(g):
    return (
        f"    {g.trans_a},{g.trans_b},0,{g.batch},{g.m},{g.n},{g.k},1,{g.lda},{g.stride_a},0,{g.ldb},"
        f"{g.stride_b},{g.ldc},{g.stride_c},{g.ldd},{g.stride_d},bf16_r,bf16_r,bf16_r,bf16_r,f32_r,0,0,0,0,0,"
        "none,0,f32_r,512,1.2e+06,3.5,16.1,77,gfx942:sramecc+:xnack-,304\n"
    )


sizes = st.integers(1, 10**5)
layouts = st.sampled_from(["NN", "NT", "TN", "TT"])
gemms = st.builds(dense_gemm, sizes, sizes, sizes, st.just("bf16"), layouts, st.integers(1, 3))
writers = st.sampled_from([bench_line, profile_line, tunableop_row, headerless_row])
GEMM = dense_gemm(8, 16, 32, "bf16")


@given(st.lists(gemms, max_size=4), writers)
def test_each_written_call_is_read_once(read, written, write):
    workload = read("".join(f"step 1\n{write(gemm)}" for gemm in written))
    assert (calls(workload), workload.unread) == (Counter(written), [])


@given(gemms, st.sampled_from([bench_line, profile_line]), st.integers(36, 260))
def test_a_cut_line_is_read_right_or_counted_as_unread(read, gemm, write, length):
    workload = read(write(gemm)[:length])
    assert (calls(workload), workload.unread_count) in [({gemm: 1}, 0), ({}, 1)]


@given(gemms, writers, st.integers(0, 250), st.text(max_size=3))
def test_a_damaged_line_is_no_crash(read, gemm, write, at, text):
    line = write(gemm)
    assert sum(calls(read(line[:at] + text + line[at + 1 :])).values()) < 10**4


def test_calls_logged_under_both_masks_count_once(read):
    assert calls(read(bench_line(GEMM) * 3 + profile_line(GEMM, 3))) == {GEMM: 3}
    assert calls(read(bench_line(GEMM) * 3 + profile_line(GEMM, 5))) == {GEMM: 8}


def test_two_calls_on_one_line_and_one_call_on_two(read, monkeypatch):
    assert calls(read(bench_line(GEMM).strip() + bench_line(GEMM))) == {GEMM: 2}
    script = bench_line(GEMM).replace(" --", " \\\n  --")
    assert calls(read(script * 2)) == {GEMM: 2}
    monkeypatch.setattr(logs, "CHUNK_CHARACTERS", 10)
    assert calls(read(script * 2)) == {GEMM: 2}


def test_grouped_profile_entries_and_plain_rocblas_functions(read):
    workload = read(
        "- { function: matmul, grouped_gemm:  m: 1, n: 2, k: 3, m: 4, n: 5, k: 6, beta: 0, call_count: 7 }\n"
        "- { rocblas_function: \"rocblas_zgemm\", transA: 'C', M: 2, N: 2, K: 2, beta: (0,1), "
        "call_count: 2 }\n"
        '- { rocblas_function: "rocblas_sgemv", M: 2, N: 2, call_count: 9 }\n'
    )
    found = {gemm.label: count for gemm, count in calls(workload).items()}
    assert found == {"TN 2x2x2 c64 +beta": 2, "NN 1x2x3 f16": 7, "NN 4x5x6 f16": 7}


def test_scaled_tunableop_rows_as_a_spreadsheet_saves_them(read):
    ((gemm, usage),) = read(
        '"ScaledGemmTunableOp_Float8_e4m3fnuz_Float8_e5m2fnuz_BFloat16_TN";'
        '"tn_64_32_16_ld_16_16_64_rw_1_bias_Half";Gemm_Rocblas_-5;0,25\n'
    ).gemms.items()
    assert (gemm.a_type, gemm.b_type, gemm.d_type) == ("f8e4m3fnuz", "f8e5m2fnuz", "bf16")
    assert (gemm.scale_a, gemm.bias_type, usage.timed_ns) == ("vector", "f16", 250_000)


def test_lines_not_understood_are_counted_and_shown(tmp_path, cli):
    bad = bench_line(GEMM).replace("bf16_r", "q3_r")
    (tmp_path / "log").write_text("make hipblaslt-bench\n" + bench_line(GEMM) + bad * 2)
    outcome = cli("gemm", "list", tmp_path / "log", "--json")
    assert outcome.json["unread_count"] == 2
    assert "log:3: 'q3_r' is no type" in outcome.err


def test_a_trace_log_is_refused_with_the_setting_to_use(tmp_path, cli):
    (tmp_path / "log").write_text("rocblas_sgemm,N,N,8,8,8,1,0x1,8,0x2,8,0,0x3,8\n")
    outcome = cli("gemm", "list", tmp_path / "log")
    assert (outcome.code, "ROCBLAS_LAYER=2" in outcome.err) == (2, True)
