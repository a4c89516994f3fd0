import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelscope.core.gemm import HipblasltExtras, dense_gemm
from kernelscope.gemm.logs.bench_command import parse_bench
from kernelscope.gemm.logs.format import UnreadLine


def test_a_short_rocblas_line_gets_that_programs_defaults():
    call = parse_bench("rocblas-bench -m 8 -k 8 -n 200 -f gemm_ex -r bf16_r --compute_type f32_r")
    (gemm,) = call.gemms
    assert (call.library, call.function, call.count) == ("rocblas", "gemm_ex", 1)
    assert (call.alpha, call.beta, call.solution_index) == (1, 0, None)
    assert (gemm.label, gemm.compute_type) == ("NN 8x200x8 bf16", "f32")
    assert (gemm.lda, gemm.ldb, gemm.ldc, gemm.ldd) == (128, 128, 128, 128)
    assert parse_bench("rocblas-bench -f gemm -r h").gemms[0].compute_type == "f16"


def test_a_short_hipblaslt_line_gets_that_programs_defaults():
    call = parse_bench(["/opt/rocm/bin/hipblaslt-bench", "-m", "8", "--transA=T", "--beta", "-1.5"])
    assert call.gemms[0].label == "TN 8x128x128 f16 +beta"
    assert (call.gemms[0].lda, call.gemms[0].ldc, call.beta) == (128, 8, -1.5)


def test_plain_rocblas_gemm_has_no_batch_and_no_d_of_its_own():
    (gemm,) = parse_bench("./rocblas-bench -f gemm -m 8 --ldc 512 --ldd 9 --batch_count 4 # -m 9").gemms
    assert (gemm.m, gemm.batch, gemm.ldd) == (8, 1, 512)


def test_a_grouped_line_has_a_gemm_for_each_member():
    call = parse_bench("hipblaslt-bench --grouped_gemm -m 1 -n 2 -k 3 -m 4 -n 5 --bias_vector --odd 7")
    assert [gemm.label for gemm in call.gemms] == ["NN 1x2x3 f16 +bias", "NN 4x5x3 f16 +bias"]
    assert call.gemms[0].hipblaslt == HipblasltExtras(grouped=True)
    assert call.flags["odd"] == "7"


@pytest.mark.parametrize(
    ("prefix", "count"),
    [
        ("     12 ", 12),
        ("12 ./", 12),
        ("[rank3]:      12 /opt/bin/", 12),
        ("3:      12 ", 12),
        ("     12 [rank3]: ", 12),
        ("3: ", 1),
        (" 3: ", 1),
        ("rank 3 ", 1),
        ("2026-01-02 10:11:12 ", 1),
        ("1766641571 ", 1),
    ],
)
def test_only_the_count_of_uniq_is_a_count(prefix, count):
    assert parse_bench(f"{prefix}hipblaslt-bench -m 1").count == count


@pytest.mark.parametrize(
    "line", ["hello", "./rocblas-bench -f gemv -m 1", "./rocblas-bench -f gemmt", "hipblaslt-bench is slow"]
)
def test_other_lines_are_no_calls(line):
    assert parse_bench(line) is None


@pytest.mark.parametrize("flags", ["-m -3", "-m", "-k 1e3", "--a_type q7", "--transA X", "--beta one"])
def test_a_bad_value_is_named(flags):
    with pytest.raises(UnreadLine):
        parse_bench(f"hipblaslt-bench {flags}")


sizes = st.integers(1, 10**5)


@given(sizes, sizes, sizes, st.sampled_from(["NN", "NT", "TN", "TT"]), st.integers(1, 3), st.randoms())
def test_the_order_of_flags_does_not_matter(m, n, k, transposes, batch, random):
    flags = [f"-m {m}", f"-n  {n}", f"--sizek {k}", "-r bf16_r", "--flush", f"--batch_count {batch}"]
    flags += [f"--transA {transposes[0]}", f"--transB {transposes[1]}"]
    random.shuffle(flags)
    assert parse_bench(["hipblaslt-bench", *flags]).gemms == (dense_gemm(m, n, k, "bf16", transposes, batch),)


@given(st.lists(st.sampled_from(["-m", "--grouped_gemm", "--beta", "-r", "--lda"]) | st.text(max_size=4)))
def test_any_words_give_a_call_or_a_reason(words):
    try:
        call = parse_bench(["hipblaslt-bench", *words])
    except UnreadLine as why:
        call = str(why)
    assert call is None or isinstance(call, str) or call.gemms
