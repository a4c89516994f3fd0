"""A tiled GEMM in Triton, for any strides. Every size is a compile-time constant."""

import struct
from typing import Any

import triton
import triton.backends.compiler as backends
import triton.language as tl
from triton.compiler import ASTSource

from kernelscope.binary import cubin
from kernelscope.core.errors import KernelscopeError

_TYPES = {"bf16": "bf16", "f16": "fp16", "f32": "fp32"}
# The bytes of the five pointers, alpha and beta.
_PARAMETERS = [8, 8, 8, 8, 8, 4, 4]
_EIATTR_KPARAM_INFO = 0x17


@triton.jit
def _round_to_tf32(x: tl.tensor) -> tl.tensor:
    # The tensor cores would truncate, where cuBLAS rounds.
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
    # One by one, because Triton has tuples only from 3.4 on.
    M: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    # Each operand's strides along its rows, its columns and the batch.
    A_ROW: tl.constexpr,
    A_COLUMN: tl.constexpr,
    A_BATCH: tl.constexpr,
    B_ROW: tl.constexpr,
    B_COLUMN: tl.constexpr,
    B_BATCH: tl.constexpr,
    C_ROW: tl.constexpr,
    C_COLUMN: tl.constexpr,
    C_BATCH: tl.constexpr,
    D_ROW: tl.constexpr,
    D_COLUMN: tl.constexpr,
    D_BATCH: tl.constexpr,
    BIAS_ROW: tl.constexpr,
    HAS_BETA: tl.constexpr,
    HAS_BIAS: tl.constexpr,
    TF32: tl.constexpr,
    GROUP_M: tl.constexpr,
) -> None:
    # Grouped ordering: CTAs that run together cover GROUP_M rows of tiles, and share operands in the L2.
    in_group = GROUP_M * tl.cdiv(N, BLOCK_N)
    first = tl.program_id(0) // in_group * GROUP_M
    height = tl.minimum(tl.cdiv(M, BLOCK_M) - first, GROUP_M)
    m0 = (first + tl.program_id(0) % in_group % height) * BLOCK_M
    n0 = tl.program_id(0) % in_group // height * BLOCK_N
    m0_64, n0_64, batch = m0.to(tl.int64), n0.to(tl.int64), tl.program_id(1).to(tl.int64)

    rows, columns = tl.arange(0, BLOCK_M)[:, None], tl.arange(0, BLOCK_N)[None, :]
    ks = tl.arange(0, BLOCK_K)
    m_mask = (m0 + rows < M) | (M % BLOCK_M == 0)
    n_mask = (n0 + columns < N) | (N % BLOCK_N == 0)
    a += m0_64 * A_ROW + batch * A_BATCH + (rows * A_ROW + ks[None, :] * A_COLUMN)
    b += n0_64 * B_COLUMN + batch * B_BATCH + (ks[:, None] * B_ROW + columns * B_COLUMN)
    acc = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for start in range(0, K, BLOCK_K):
        k_mask = (start + ks < K) | (K % BLOCK_K == 0)
        x = tl.load(a, m_mask & k_mask[None, :], 0.0)
        y = tl.load(b, k_mask[:, None] & n_mask, 0.0)
        if TF32:
            acc = tl.dot(_round_to_tf32(x), _round_to_tf32(y), acc, input_precision="tf32")
        else:
            acc = tl.dot(x, y, acc, input_precision="ieee")
        a += BLOCK_K * A_COLUMN
        b += BLOCK_K * B_ROW

    acc *= alpha
    if HAS_BETA:
        c += m0_64 * C_ROW + n0_64 * C_COLUMN + batch * C_BATCH + (rows * C_ROW + columns * C_COLUMN)
        acc += beta * tl.load(c, m_mask & n_mask).to(tl.float32)
    if HAS_BIAS:
        if BIAS_ROW == 1:
            acc += tl.load(bias + m0 + rows, m_mask).to(tl.float32)
        else:
            acc += tl.load(bias + n0 + columns, n_mask).to(tl.float32)
    d += m0_64 * D_ROW + n0_64 * D_COLUMN + batch * D_BATCH + (rows * D_ROW + columns * D_COLUMN)
    tl.store(d, acc.to(d.dtype.element_ty), m_mask & n_mask)


def compile_tiled(constants: dict[str, Any], capability: int) -> tuple[bytes, int]:
    """Give the cubin and its shared memory. `types` and `aligned` describe the five pointers."""
    constants = dict(constants)
    types, aligned = constants.pop("types"), constants.pop("aligned")
    warps = constants.pop("warps")
    # FMA is stated because Triton's default for it changes in 3.10.
    options = {"num_warps": warps, "num_stages": constants.pop("stages"), "enable_fp_fusion": True}
    signature = {
        name: f"*{_TYPES[kind]}" for name, kind in zip(("a", "b", "c", "d", "bias"), types, strict=True)
    }
    signature |= {"alpha": "fp32", "beta": "fp32"}
    places = [place for place, is_aligned in enumerate(aligned) if is_aligned]
    if hasattr(backends, "AttrsDescriptor"):  # Triton 3.2
        hints = backends.AttrsDescriptor.from_hints(dict.fromkeys(places, 16))
    else:
        signature |= dict.fromkeys(constants, "constexpr")
        hints = {(place,): [["tt.divisibility", 16]] for place in places}
    source = ASTSource(tiled, signature, constants, hints)
    kernel = triton.compile(source, backends.GPUTarget("cuda", capability, 32), options)
    check_launch(kernel.asm["cubin"], kernel.metadata._asdict(), warps)
    return kernel.asm["cubin"], kernel.metadata.shared


def check_launch(code: bytes, metadata: dict[str, Any], warps: int) -> None:
    """Refuse a kernel that expects anything but our launch: plain blocks, our arguments, and then zeros."""
    if (names := cubin.kernel_names(code)) != ["tiled"]:
        raise KernelscopeError(f"its cubin holds the kernels {names}")
    elf = cubin.open_cubin(code)
    records = (pair for index in elf.of_type(cubin.INFO) for pair in cubin.attributes(elf.contents(index)))
    parameters = sorted(struct.unpack("<4xH2xI", v) for kind, v in records if kind == _EIATTR_KPARAM_INFO)
    sizes = [bits >> 18 for _, bits in parameters]
    # Triton appends a pointer for each kind of scratch that it knows: none in 3.2, one in 3.3, two from 3.5 on.
    scratch = [size for name, size in metadata.items() if name.endswith("_scratch_size")]
    threads = cubin.thread_limit(elf, "tiled")
    problems = {
        f"has parameters of {sizes} bytes": sizes != _PARAMETERS + [8] * len(scratch),
        "needs scratch in global memory": any(scratch),
        f"wants {threads} threads, not {32 * warps}": threads != 32 * warps or metadata["num_warps"] != warps,
        "needs a cluster": metadata["num_ctas"] != 1,
        "needs a special launch": any(on for name, on in metadata.items() if name.startswith("launch_")),
    }
    if found := [problem for problem, holds in problems.items() if holds]:
        raise KernelscopeError(f"its kernel {' and '.join(found)}")
