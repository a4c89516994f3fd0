"""A tiled product in Triton, for any strides. Every size is a compile-time constant."""

from typing import Any

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

_TYPES = {"bf16": "bf16", "f16": "fp16", "f32": "fp32"}


@triton.jit
def _round_to_tf32(x: tl.tensor) -> tl.tensor:
    # The tensor cores would cut the low bits off, where cuBLAS rounds.
    bits = tl.inline_asm_elementwise("cvt.rna.tf32.f32 $0, $1;", "=r,r", [x], tl.int32, True, 1)
    return bits.to(tl.float32, bitcast=True)


@triton.jit
def tiled(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    d: tl.tensor,
    bias: tl.tensor,
    alpha: tl.tensor,
    beta: tl.tensor,
    SIZE: tl.constexpr,  # m, n, k
    TILE: tl.constexpr,
    A: tl.constexpr,  # each operand's steps along its rows, its columns and the batch
    B: tl.constexpr,
    C: tl.constexpr,
    D: tl.constexpr,
    BIAS: tl.constexpr,
    HAS_BETA: tl.constexpr,
    HAS_BIAS: tl.constexpr,
    TF32: tl.constexpr,
    GROUP: tl.constexpr,
) -> None:
    ROWS: tl.constexpr = TILE[0]
    COLUMNS: tl.constexpr = TILE[1]
    DEPTH: tl.constexpr = TILE[2]
    # Blocks that run together cover GROUP rows of tiles, so that they share operands in the L2.
    in_group = GROUP * tl.cdiv(SIZE[1], COLUMNS)
    first = tl.program_id(0) // in_group * GROUP
    height = tl.minimum(tl.cdiv(SIZE[0], ROWS) - first, GROUP)
    top = (first + tl.program_id(0) % in_group % height) * ROWS
    left = tl.program_id(0) % in_group // height * COLUMNS
    top64, left64, item = top.to(tl.int64), left.to(tl.int64), tl.program_id(1).to(tl.int64)

    rows, columns, depth = (
        tl.arange(0, ROWS)[:, None],
        tl.arange(0, COLUMNS)[None, :],
        tl.arange(0, DEPTH),
    )
    row_inside = (top + rows < SIZE[0]) | (SIZE[0] % ROWS == 0)
    column_inside = (left + columns < SIZE[1]) | (SIZE[1] % COLUMNS == 0)
    a += top64 * A[0] + item * A[2] + (rows * A[0] + depth[None, :] * A[1])
    b += left64 * B[1] + item * B[2] + (depth[:, None] * B[0] + columns * B[1])
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, SIZE[2], DEPTH):
        inside = (start + depth < SIZE[2]) | (SIZE[2] % DEPTH == 0)
        x = tl.load(a, row_inside & inside[None, :], 0.0)
        y = tl.load(b, inside[:, None] & column_inside, 0.0)
        if TF32:
            total = tl.dot(_round_to_tf32(x), _round_to_tf32(y), total, input_precision="tf32")
        else:
            total = tl.dot(x, y, total, input_precision="ieee")
        a += DEPTH * A[1]
        b += DEPTH * B[0]

    total *= alpha
    if HAS_BETA:
        c += top64 * C[0] + left64 * C[1] + item * C[2] + (rows * C[0] + columns * C[1])
        total += beta * tl.load(c, row_inside & column_inside).to(tl.float32)
    if HAS_BIAS:
        if BIAS[0] == 1:
            total += tl.load(bias + top + rows, row_inside).to(tl.float32)
        else:
            total += tl.load(bias + left + columns, column_inside).to(tl.float32)
    d += top64 * D[0] + left64 * D[1] + item * D[2] + (rows * D[0] + columns * D[1])
    tl.store(d, total.to(d.dtype.element_ty), row_inside & column_inside)


def compile_tiled(constants: dict[str, Any], capability: int) -> tuple[bytes, int]:
    """Give the cubin and its shared memory. `types` and `aligned` describe the five pointers."""
    constants = dict(constants)
    types, aligned = constants.pop("types"), constants.pop("aligned")
    options = {"num_warps": constants.pop("warps"), "num_stages": constants.pop("stages")}
    signature = {
        name: f"*{_TYPES[kind]}" for name, kind in zip(("a", "b", "c", "d", "bias"), types, strict=True)
    }
    signature |= {"alpha": "fp32", "beta": "fp32"} | dict.fromkeys(constants, "constexpr")
    hints = {(place,): [["tt.divisibility", 16]] for place, is_aligned in enumerate(aligned) if is_aligned}
    kernel = triton.compile(
        ASTSource(tiled, signature, constants, hints), GPUTarget("cuda", capability, 32), options
    )
    return kernel.asm["cubin"], kernel.metadata.shared
