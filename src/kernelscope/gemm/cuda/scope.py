"""Which GEMM calls can be tuned."""

from kernelscope.core.gemm import CublasCall, Gemm
from kernelscope.gemm.cuda.layout import matrices

_OUTPUT_TYPES = ("bf16", "f16", "f32")
_INPUT_TYPES = (*_OUTPUT_TYPES, "f8e4m3", "f8e5m2")
_NO_REDUCED_PRECISION_REDUCTION = 16


def why_not_tunable(gemm: Gemm) -> str | None:
    """Give the reason why a call must stay with cuBLAS, if there is one."""
    call = gemm.cublas or CublasCall()
    types = {gemm.a_type, gemm.b_type} - {*_INPUT_TYPES}
    types |= {gemm.c_type, gemm.d_type, gemm.bias_type or "f32"} - {*_OUTPUT_TYPES}
    if types:
        return f"{min(types)} is not tuned"
    reasons = {
        f"the compute type {gemm.compute_type} is not tuned": gemm.compute_type not in ("f16", "f32", "tf32"),
        "pedantic and emulated math modes are not tuned": call.math_mode & ~_NO_REDUCED_PRECISION_REDUCTION,
        "alpha and beta lie on the device": call.pointer_mode,
        f"the epilogue {gemm.activation} is not tuned": gemm.activation not in (None, "relu", "gelu"),
        "only scalar scales are tuned": {gemm.scale_a, gemm.scale_b} - {None, "scalar"},
        "it uses pointer arrays, other attributes, overlapping operands or alpha = 0": call.special,
        "the program forbids split-K, asks for batch invariance or picks its own algorithm": call.algo_restricted,
        "it is empty": not gemm.flops,
        "it is too large": max(gemm.m, gemm.n, gemm.k, gemm.lda, gemm.ldb, gemm.ldc, gemm.ldd) >= 1 << 31,
        "its layout is irregular": any(x.stride < 0 or x.ld < x.rows for x in matrices(gemm).values()),
    }
    return next((reason for reason, applies in reasons.items() if applies), None)
