"""The copy engine's views of an operand, aligned or skewed."""

from hypothesis import example, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from kernelscope.core.gemm import CublasCall, dense_gemm
from kernelscope.gemm.cuda.layout import matrices, round_up
from kernelscope.gemm.cuda.sources.wgmma.tensor_maps import Skew, accesses, tensor_maps
from kernelscope.gemm.cuda.sources.wgmma.tiling import tilings

HEAD = dense_gemm(50257, 1024, 768, "bf16", "TN")
INPUT_GRADIENT = dense_gemm(768, 1024, 50257, "bf16", "NN")
WEIGHT_GRADIENT = dense_gemm(768, 50257, 2048, "bf16", "NT")


@st.composite
def gemms(draw):
    sizes = [draw(st.integers(1, 2500)) for _ in "mnk"]
    gemm = dense_gemm(*sizes, "f16", draw(st.sampled_from(["NN", "NT", "TN", "TT"])))
    lds = {f"ld{name}": round_up(x.ld, 8) for name, x in matrices(gemm).items()}
    lds[draw(st.sampled_from(["ldb", "ldd"]))] += draw(st.integers(0, 7))
    return replace(gemm, **lds)


@given(gemms())
@example(HEAD)
@example(INPUT_GRADIENT)
@example(WEIGHT_GRADIENT)
@settings(max_examples=60)
def test_maps_are_aligned_and_end_each_column_once(gemm):
    for access in accesses(gemm, elastic=False):
        maps = tensor_maps(gemm, access, (64, 64, 8), elastic=False)
        assert len(maps) <= 65
        for name in "ab" + "d" * access.maps_d:
            x, own = matrices(gemm)[name], [one for one in maps if one.start[0] == name]
            assert all(one.start[1] >= 0 and not (one.start[1] | one.pitch | one.stride) % 16 for one in own)
            assert all(0 <= one.rows - x.rows < access.grain for one in own)
            ends = [one.start[1] + j * one.pitch + 2 * one.rows for one in own for j in range(one.columns[1])]
            assert sorted(ends) == [2 * (j * x.ld + x.rows) for j in range(x.columns)]


def test_classes_along_k_come_in_the_order_in_which_the_sums_move():
    for ldb in (50257, 50258, 50260, 50263):
        gemm = replace(WEIGHT_GRADIENT, ldb=ldb)
        for access in accesses(gemm, elastic=False):
            maps = tensor_maps(gemm, access, (64, 64, 8), elastic=False)
            a, b = maps[: access.classes], maps[access.classes : -1]
            step = access.grain // access.classes
            assert [one.rows - gemm.n for one in b] == list(range(access.grain - step, -1, -step))
            assert [one.start[1] // 2 // gemm.lda for one in a] == [-(-one.start[1] // 2 // ldb) for one in b]


def test_only_what_the_kernel_can_follow_is_skewed():
    def skews(gemm, elastic=False):
        return {access.skew for access in accesses(gemm, elastic=elastic)}

    assert skews(HEAD) == {Skew.NONE, Skew.D}
    assert skews(INPUT_GRADIENT) == {Skew.B}
    assert skews(WEIGHT_GRADIENT) == {Skew.B_T}
    assert skews(HEAD, elastic=True) == {Skew.NONE}
    assert not skews(dense_gemm(768, 1024, 50257, "bf16", "TN"))
    assert not skews(replace(INPUT_GRADIENT, cublas=CublasCall(alignment=(16, 8, 16, 16, 16))))


@given(gemms())
@example(WEIGHT_GRADIENT)
@settings(max_examples=10, deadline=None)
def test_tilings_cover_the_output_and_fit_an_sm(gemm):
    for tiling in tilings(gemm, accesses(gemm, elastic=False)[:1], 132):
        c = tiling.config
        assert tiling.down * c.across_m * c.tile_m >= gemm.m
        assert tiling.across * c.across_n * c.kept_n >= gemm.n
        assert not tiling.grid[0] % c.cluster
        assert (c.shared_bytes + 1024) * c.residents <= 228 << 10
        # Without a buffer of its own, the finished tile lies in the ring.
        assert c.parts or c.tile_m * c.part_n * 2 <= c.stages * (c.tile_m + c.tile_n) * 128
