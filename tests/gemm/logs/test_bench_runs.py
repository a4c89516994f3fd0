"""A bench program's command and output."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelscope import KernelscopeError, list_gemms
from kernelscope.gemm import logs
from kernelscope.gemm.tensile.selection.trace import read_trace

LT_HEADER = "transA,transB,batch_count,m,n,k,a_type,b_type,c_type,d_type,compute_type,hipblaslt-Gflops,us"
HEADER = "transA,transB,M,N,K,alpha,lda,beta,ldb,ldc,cold_iters,hot_iters,rocblas-Gflops,us"


def command(m):
    return f"$ hipblaslt-bench -m {m} -n 8 \\\n  -k 8 -r bf16_r --swizzleA\n"


def output(m, us=10, title="[0]:"):
    return f"{title}{LT_HEADER}\n    N,N,1,{m},8,8,bf16_r,bf16_r,bf16_r,bf16_r,f32_r,5.5,{us}\n"


@pytest.fixture
def listed(tmp_path):
    def read(text):
        (tmp_path / "log").write_text(text)
        return list_gemms(tmp_path / "log")

    return read


def holds(expected, found):
    if isinstance(expected, dict):
        return all(holds(value, found[key]) for key, value in expected.items())
    if isinstance(expected, list):
        return len(found) == len(expected) and all(map(holds, expected, found))
    return expected == found


def test_the_cases_that_the_first_release_got_wrong(cli, shared_data):
    folder = shared_data / "faults/gemm"
    for case in map(json.loads, (folder / "cases.jsonl").read_text().splitlines()):
        words = [word.replace("{}", str(folder / case["file"])) for word in case["command"]]
        at = words.index("--") if "--" in words else len(words)
        assert holds(case["expect"], cli(*words[:at], "--json", *words[at:]).json), case["file"]


@given(
    st.lists(st.tuples(st.integers(1, 3), st.booleans(), st.booleans()), min_size=1),
    st.sampled_from([9, 1 << 20]),
)
def test_each_run_is_one_call_wherever_the_pieces_end(listed, monkeypatch, runs, piece):
    monkeypatch.setattr(logs, "CHUNK_CHARACTERS", piece)
    text = "".join(
        command(m) + (output(m) + (output(m, 30, "[1]:") + output(m, 5, "Winner:\n")) * tries) * ran
        for m, ran, tries in runs
    )
    rows = listed(text).gemms
    assert sorted(row.gemm.m for row in rows for _ in range(row.calls)) == sorted(m for m, *_ in runs)
    assert all(row.gemm.hipblaslt.swizzle_a for row in rows)
    assert {row.gemm.m for row in rows if row.measured} == {m for m, ran, _ in runs if ran}
    assert all(row.total_ns == 10_000 * row.calls for row in rows if row.measured)
    asked = [call.bench.gemms[0].label for call in read_trace(text.splitlines(keepends=True)).calls]
    assert asked == [f"NN {m}x8x8 bf16" for m, *_ in runs]


def test_a_row_of_another_size_or_a_second_run_is_a_call_of_its_own(listed):
    rows = listed(command(1) + output(1) * 2 + command(2) + output(3)).gemms
    assert sorted((row.gemm.m, row.calls, row.measured) for row in rows) == [
        (1, 2, True),
        (2, 1, False),
        (3, 1, True),
    ]


def test_rocblas_rows_take_their_types_from_the_command_or_their_own_columns(listed):
    row = "N,C,4,5,6,(1: 0),128,(0: 1),128,128, 2, 10, 0.1, 7\n"
    typed = f"function,a_type,b_type,c_type,d_type,compute_type,{HEADER}\ngemm,{'f64_c,' * 5}{row}"
    for text in (f"rocblas-bench -f gemm -r z -m 4 -n 5 -k 6 --transposeB C\n{HEADER}\n{row}", typed):
        (found,) = listed(text).gemms
        assert (found.gemm.label, found.calls, found.total_ns) == ("NT 4x5x6 c64 +beta", 1, 7000)
        assert [call.bench.gemms for call in read_trace(text.splitlines()).calls] == [(found.gemm,)]
    with pytest.raises(KernelscopeError, match="--log_datatype"):
        listed(f"{HEADER}\n{row}")
    geam = "transA,transB,M,N,alpha,lda,beta,ldb,ldc,rocblas-Gflops,us\nN,N,4,4,1,4,0,4,4, 0.1, 7\n"
    assert listed(typed + geam).unread_count == 0


@pytest.mark.parametrize(("flag", "device"), [("", "MI210"), ("--device 1", "MI300A")])
def test_the_gpu_is_the_one_that_the_run_used(listed, flag, device):
    text = (
        f"rocblas-bench -f gemm -r s -m 4 -n 4 -k 4 {flag}\nDevice ID 0 : AMD Instinct MI210 gfx90a\n"
        f"Device ID 1 : AMD Instinct MI300A gfx942\n{HEADER}\nN,N,4,4,4,1,128,0,128,128, 2, 10, 0.1, 7\n"
    )
    assert (listed(text).device, listed(text).device_assumed) == (device, False)
    assert device in read_trace(text.splitlines()).device


def test_a_gpu_without_a_known_name_gives_its_target(listed):
    found = listed("Device ID 0 : AMD Radeon Graphics gfx950:sramecc+:xnack-\n" + output(1))
    assert (found.device, found.device_assumed) == ("MI355X", True)


@pytest.mark.parametrize(
    ("mode", "scale"), [("SCALAR_32F", "scalar"), ("OUTER_VEC_32F", "vector"), ("BLK128x128_32F", "block")]
)
def test_cublaslt_scale_modes(listed, shared_data, mode, scale):
    text = (shared_data / "faults/gemm/cublaslt_mxfp8.log").read_text().replace("VEC32_UE8M0", mode, 1)
    (found,) = listed(text).gemms
    assert (found.gemm.scale_a, found.gemm.scale_b) == (scale, "block")


@pytest.mark.parametrize("piece", [9, 150, 1 << 20])
@pytest.mark.parametrize("space", [" ", "\t"])
def test_the_remarks_of_a_bench_program_do_not_part_a_command_from_its_row(listed, monkeypatch, piece, space):
    monkeypatch.setattr(logs, "CHUNK_CHARACTERS", piece)
    text = (
        f"rocblas-bench{space}-f gemm -r d -m 400 -n 5 -k 600\n"
        "rocblas-bench INFO: lda < min_lda, setting lda = 400\n"
        "rocblas-bench INFO: ldb < min_ldb, setting ldb = 600\n"
        f"{HEADER}\nN,N,400,5,600,1,400,0,600,400, 2, 10, 0.1, 7\n"
    )
    (found,) = listed(text).gemms
    assert (found.gemm.label, found.calls, found.total_ns) == ("NN 400x5x600 f64", 1, 7000)
    assert [call.bench.gemms for call in read_trace(text.splitlines()).calls] == [(found.gemm,)]


@pytest.mark.parametrize(
    ("text", "sizes"),
    [
        ("hipblaslt-bench --yaml sizes.yaml\n" + output(1) + output(2), [1, 2]),
        ("hipblaslt-bench --help\n" + command(1) + output(1), [1]),
        (command(1) + output(2) + output(1), [1, 2]),
    ],
)
def test_which_neither_invents_nor_loses_a_call(text, sizes):
    assert [call.bench.gemms[0].m for call in read_trace(text.splitlines()).calls] == sizes
