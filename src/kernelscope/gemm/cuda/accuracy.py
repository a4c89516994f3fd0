"""How large a winner's error may be."""

import math
from dataclasses import dataclass

from kernelscope.core.gemm import TYPE_BITS, Gemm

_UNIT_ROUNDOFF = {"bf16": 2**-8, "f16": 2**-11, "f32": 2**-24}
_TF32_INPUT_ERROR = 2**-9
_MAX_ERROR = 0.1
# A candidate's error against cuBLAS's: in norm for 16-bit and for f32 results, and in the worst element.
_NARROW_ERROR_RATIO, _F32_ERROR_RATIO, _WORST_ERROR_RATIO = 1.1, 2, 4


@dataclass(frozen=True)
class Accuracy:
    """An output against the float64 reference. `flaw` names what disqualifies it outright."""

    error: float
    largest_error: float
    flaw: str | None = None


def error_bound(gemm: Gemm) -> float:
    """Give the largest relative error, in the Frobenius norm and on random data, that rounding can explain."""
    if gemm.compute_type == "f16" or TYPE_BITS.get(gemm.a_type, 8) <= 8:
        # Hopper's fp8 accumulator is not much wider than f16.
        per_term = 2**-11
    elif gemm.a_type == gemm.compute_type == "f32":
        per_term = 2**-21
    else:
        # Tensor cores truncate their sums.
        per_term = 2**-18
    inputs = _TF32_INPUT_ERROR if gemm.compute_type == "tf32" else 0
    output = 2 * _UNIT_ROUNDOFF.get(gemm.d_type, 0)
    return min(inputs + per_term * math.sqrt(gemm.k) + output, _MAX_ERROR)


def find_fault(gemm: Gemm, accuracy: Accuracy, default: Accuracy) -> str | None:
    """Say why a candidate's output is wrong, or worse than cuBLAS's, if it is."""
    # Rounding the output dominates a 16-bit error, and rounding twice raises it by 41%. A 32-bit error
    # depends on the order of the sum, while a narrower type anywhere raises it a thousandfold.
    narrow = gemm.d_type != "f32" or gemm.compute_type == "tf32"
    allowed = default.error * _NARROW_ERROR_RATIO if narrow else default.error * _F32_ERROR_RATIO + 1e-7
    worst = _WORST_ERROR_RATIO * default.largest_error + 1e-6
    if accuracy.flaw:
        return accuracy.flaw
    if not accuracy.error <= allowed or not accuracy.largest_error <= worst:
        return f"it is less accurate ({accuracy.error:.1e} against {default.error:.1e})"
    # If we misread the call, cuBLAS misses the reference as far as the candidate does, so bound it too.
    if accuracy.error > error_bound(gemm):
        return f"its error of {accuracy.error:.1e} is more than rounding explains ({error_bound(gemm):.1e})"
    return None
