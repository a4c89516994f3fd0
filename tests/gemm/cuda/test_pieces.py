"""Rewrites, carried out with numpy on flat memory."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from kernelscope.core.gemm import CublasCall, dense_gemm
from kernelscope.gemm.cuda.layout import matrices
from kernelscope.gemm.cuda.sources.pieces import cut_into_pieces


@st.composite
def gemms(draw):
    m, n, k = draw(st.integers(1, 700)), draw(st.integers(1, 700)), draw(st.integers(1, 40))
    gemm = dense_gemm(
        m, n, k, "f32", draw(st.sampled_from(["NN", "NT", "TN", "TT"])), draw(st.integers(1, 2))
    )
    alignment = draw(st.tuples(*[st.sampled_from([4, 16, 16])] * 5))
    ldd = m + draw(st.integers(0, 5))
    return replace(
        gemm,
        ldd=ldd,
        stride_d=ldd * n * (gemm.batch > 1),
        stride_a=gemm.stride_a * draw(st.booleans()),
        beta_zero=draw(st.booleans()),
        bias_type=draw(st.sampled_from([None, "f32"])),
        cublas=CublasCall(alignment=alignment),
    )


def view(memory, start, x):
    flat = memory[start[0]][start[1] // 4 :]
    assert x.extent <= 4 * len(flat)
    return np.lib.stride_tricks.as_strided(flat, (x.batch, x.rows, x.columns), (8 * x.stride, 8, 8 * x.ld))


def multiply(memory, gemm, arguments):
    x = {
        name: view(memory, at, matrix)
        for (name, matrix), at in zip(matrices(gemm).items(), arguments, strict=False)
    }
    a, b = (
        x[name].swapaxes(1, 2) if flag == "T" else x[name]
        for name, flag in (("a", gemm.trans_a), ("b", gemm.trans_b))
    )
    x["d"][:] = a @ b + (0 if gemm.beta_zero else x["c"]) + x.get("bias", 0)


def copy(memory, target, source):
    to, of = view(memory, *target), view(memory, *source)
    rows, columns = np.minimum(to.shape, of.shape)[1:]
    to[:] = 0
    to[:, :rows, :columns] = of[:, :rows, :columns]


@settings(max_examples=200)
@given(
    gemms(),
    st.sampled_from(["repack", "pad", "split"]),
    st.sampled_from("mn"),
    st.sampled_from([1 << 20, 1 << 30]),
)
def test_pieces_compute_the_whole_product_and_nothing_else(gemm, mode, axis, limit):
    random = np.random.default_rng(0)
    memory = {name: random.integers(-9, 9, x.extent // 4).astype(float) for name, x in matrices(gemm).items()}
    wanted = {name: flat.copy() for name, flat in memory.items()}
    multiply(wanted, gemm, [(name, 0) for name in wanted])
    _, pieces = cut_into_pieces(gemm, mode, axis, limit)
    if not pieces:
        assert limit < 1 << 30 or (mode == "split" and getattr(gemm, axis) < 8)
        return
    memory["scratch"] = np.full(max(piece.scratch_bytes for piece in pieces) // 4, np.nan)
    assert 4 * len(memory["scratch"]) <= limit
    for piece in pieces:
        for step in piece.before:
            copy(memory, *step)
        memory["scratch"][piece.scratch_bytes // 4 :] = np.nan
        multiply(memory, piece.gemm, piece.arguments)
        for step in piece.after:
            copy(memory, *step)
    assert all(np.array_equal(memory[name], flat) for name, flat in wanted.items())
    assert all(x.aligned for x in matrices(pieces[0].gemm).values())
