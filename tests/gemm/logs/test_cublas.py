import gzip
from collections import Counter

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelscope.core.gemm import dense_gemm
from kernelscope.gemm.logs import read_log
from kernelscope.gemm.workload import Workload

LOGS = {"cublaslt_level2.log": 95, "cublaslt_level5.log": 95, "cublas_api.log": 93}


def read(path):
    workload = Workload()
    read_log(path, workload)
    return workload


def problems(workload):
    counts = Counter()
    for gemm, usage in workload.gemms.items():
        counts[msgspec.structs.replace(gemm, cublas=None)] += usage.calls
    return counts


def lt_line(gemm):
    a = (gemm.k, gemm.m) if gemm.trans_a == "T" else (gemm.m, gemm.k)
    b = (gemm.n, gemm.k) if gemm.trans_b == "T" else (gemm.k, gemm.n)
    operands = " ".join(
        f"{name}=0X7F00 {name}desc=[type=R_16BF rows={rows} cols={cols} ld={rows} "
        f"batchCount={gemm.batch} stridedBatchOffset={rows * cols}]"
        for name, (rows, cols) in zip("ABCD", [a, b, (gemm.m, gemm.n), (gemm.m, gemm.n)], strict=True)
    )
    return (
        f"[t][cublasLt][1][Trace][cublasLtTSTMatmul] {operands} computeDesc=[computeType=COMPUTE_32F "
        f"transa=OP_{gemm.trans_a} transb=OP_{gemm.trans_b}] workSpaceSizeInBytes=0 beta=0 stream=0X0\n"
    )


def api_block(gemm):
    values = {
        "transa": f"CUBLAS_OP_{gemm.trans_a}(0)",
        "transb": f"CUBLAS_OP_{gemm.trans_b}(0)",
        **{name: getattr(gemm, name) for name in ("m", "n", "k", "lda", "ldb", "ldc")},
        **{f"stride{name.upper()}": getattr(gemm, f"stride_{name}") for name in "abc"},
        **{f"{name}type": "CUDA_R_16BF(14)" for name in "ABC"},
        "batchCount": gemm.batch,
        "computeType": "CUBLAS_COMPUTE_32F(68)",
    }
    return (
        "I! cuBLAS (v13.1.0) function cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t) called:\n"
        + "".join(f"i!  {name}: type=int; val={value}\n" for name, value in values.items())
        + "i!Process=1; MathMode=CUBLAS_DEFAULT_MATH\n"
    )


sizes = st.integers(1, 10**5)
gemms = st.builds(
    dense_gemm,
    sizes,
    sizes,
    sizes,
    st.just("bf16"),
    st.sampled_from(["NN", "NT", "TN", "TT"]),
    st.integers(1, 3),
)
writers = st.sampled_from([lt_line, api_block, lambda gemm: api_block(gemm) + lt_line(gemm)])


@pytest.mark.parametrize(("name", "calls"), LOGS.items())
def test_real_logs(shared_data, tmp_path, cli, name, calls):
    log = shared_data / "gemm/logs" / name
    listed = cli("gemm", "list", log, "--json").json
    assert (sum(gemm["calls"] for gemm in listed["gemms"]), listed["unread_count"]) == (calls, 0)
    first = next(iter(read(log).gemms))
    assert (first.m, first.n, first.k, first.batch) == (200, 32, 1, 4)
    resaved = "".join(f"[rank0]: {line}\r\n" for line in log.read_text().splitlines())
    (tmp_path / "log").write_bytes(gzip.compress(resaved.encode("utf-8-sig")))
    assert cli("gemm", "list", tmp_path / "log", "--json").json == listed


def test_the_logs_of_one_program_agree(shared_data):
    level2, level5, api = (problems(read(shared_data / "gemm/logs" / name)) for name in LOGS)
    assert level2 == level5
    assert {gemm.label for gemm in level2 - api} == {"TN 3072x512x768 f16 +bias", "TN 512x256x1024 f8e4m3"}


@given(st.lists(gemms, max_size=4), writers)
def test_each_written_call_is_read_once(tmp_path, calls, write):
    (tmp_path / "log").write_text("".join(f"step 1\n{write(gemm)}" for gemm in calls))
    assert problems(read(tmp_path / "log")) == Counter(calls)


@given(gemms, st.sampled_from([lt_line, api_block]), st.integers(100, 700))
def test_a_cut_call_is_read_right_or_counted_as_unread(tmp_path, gemm, write, length):
    (tmp_path / "log").write_text(write(gemm)[:length])
    workload = read(tmp_path / "log")
    assert (problems(workload), workload.unread_count) in [({gemm: 1}, 0), ({}, 1)]


def test_a_log_with_no_gemm_is_an_error(tmp_path, cli):
    (tmp_path / "log").write_text("hello\n")
    outcome = cli("gemm", "list", tmp_path / "log")
    assert outcome.code == 2
    assert "no GEMM calls" in outcome.err


@pytest.mark.parametrize(
    ("inputs", "output", "bias"),
    [("8F_E4M3", "32F", "bf16"), ("8F_E4M3", "16F", "f16"), ("16BF", "32F", "f32"), ("8I", "8I", "f32")],
)
def test_an_unstated_bias_type_is_the_one_that_the_header_names(tmp_path, inputs, output, bias):
    line = lt_line(dense_gemm(64, 32, 128, "bf16", "TN")).replace("transa=", "epilogue=EPILOGUE_BIAS transa=")
    (tmp_path / "log").write_text(line.replace("16BF", "?").replace("?", inputs, 2).replace("?", output))
    assert [gemm.bias_type for gemm in read(tmp_path / "log").gemms] == [bias]
