"""Turns the named values of an AMD call into Gemms. All of AMD's logs use the same names."""

import unicodedata
from collections.abc import Mapping, Sequence
from typing import Literal

from kernelscope.core.gemm import Gemm, HipblasltExtras, Transpose
from kernelscope.gemm.logs.format import UnreadLine

Library = Literal["hipblaslt", "rocblas"]
# Each name with all the values that it was given, in order. A switch has the value "".
Fields = Mapping[str, Sequence[str]]

# `f8_r` is whichever 8-bit format the GPU has. Only the `fnuz` names say which.
TYPE_NAMES = {
    "f64_r": "f64",
    "f32_r": "f32",
    "f16_r": "f16",
    "bf16_r": "bf16",
    "f8_r": "f8e4m3",
    "bf8_r": "f8e5m2",
    "f8_fnuz_r": "f8e4m3fnuz",
    "bf8_fnuz_r": "f8e5m2fnuz",
    "f6_r": "f6e2m3",
    "bf6_r": "f6e3m2",
    "f4_r": "f4e2m1",
    "i32_r": "i32",
    "i8_r": "i8",
    "f32_c": "c32",
    "f64_c": "c64",
    "xf32_r": "tf32",
    "f32_f16_r": "f32_f16",
    "f32_bf16_r": "f32_bf16",
}
_SHORT_TYPE_NAMES = {
    "d": "f64",
    "s": "f32",
    "h": "f16",
    "b": "bf16",
    "c": "c32",
    "z": "c64",
    "x": "tf32",
    "i": "i32",
    "i8": "i8",
    "i_r32": "i32",  # as rocBLAS 7.2 logs it
    "f32_fast_f16_r": "f32_f16",
    "f32_fast_bf16_r": "f32_bf16",
}
_NO_TYPE = ("", "default", "invalid", "non-supported type")
_SCALES = {"0": None, "false": None, "": "scalar", "true": "scalar", "1": "scalar", "2": "vector"}
_MEMBER_FIELDS = ("m", "n", "k", *(f"{kind}{matrix}" for kind in ("ld", "stride_") for matrix in "abcd"))

_DEFAULT_SIZE = 128


def type_name(spelled: str) -> str:
    """Name a type such as `bf16_r`, `s` or the compute type `c_f32_r`."""
    name = spelled.lower().removeprefix("c_")
    known = TYPE_NAMES.get(name) or _SHORT_TYPE_NAMES.get(name) or TYPE_NAMES.get(f"{name}_r")
    if not known:
        raise UnreadLine(f"{spelled[:40]!r} is no type that we know")
    return known


def last(fields: Fields, name: str, default: str = "") -> str:
    """Give the value that counts where a name is repeated."""
    values = fields.get(name)
    return values[-1] if values else default


def is_on(fields: Fields, name: str) -> bool:
    """Read a switch, bare or with a value."""
    return last(fields, name, "0").lower() not in ("0", "false")


def whole_number(name: str, text: str, *, signed: bool = False) -> int:
    """Parse a size, or with `signed` a stride or an index."""
    digits = text.removeprefix("-") if signed else text
    if not (digits.isascii() and digits.isdecimal() and len(digits) < 19):
        raise UnreadLine(f"{name} is {text[:40]!r}, which is not a size")
    return int(text)


def scalar(fields: Fields, name: str, default: float) -> complex:
    """Read alpha or beta, with its imaginary part."""
    try:
        real, _, imaginary = last(fields, name, str(default)).strip("'()").replace(":", ",").partition(",")
        return complex(float(real), float(imaginary or last(fields, f"{name}i", "0")))
    except ValueError:
        raise UnreadLine(f"{name} is {last(fields, name)[:40]!r}, which is not a number") from None


def nanoseconds(text: str, unit_ns: float) -> float | None:
    """Read a time. A failed measurement, written as `inf`, 0 or nothing, gives None."""
    try:
        ns = float(unicodedata.normalize("NFKC", text).replace(",", ".")) * unit_ns
    except ValueError:
        return None
    return ns if 0 < ns < 1e18 else None


def gemms_from(fields: Fields, library: Library, function: str = "matmul") -> tuple[Gemm, ...]:
    """Make a call's Gemm, or one for each member of a group. What is left out is as in the bench programs."""
    grouped = is_on(fields, "grouped_gemm")
    members = max(len(fields.get(name, ())) for name in _MEMBER_FIELDS) if grouped else 1
    return tuple(
        _gemm(fields, _member(fields, index, members), library, function) for index in range(members or 1)
    )


def _member(fields: Fields, index: int, members: int) -> dict[str, int]:
    # The bench repeats the last value of a list that is too short.
    return {
        name: whole_number(name, values[index if 1 < members <= len(values) else -1], signed="_" in name)
        for name in _MEMBER_FIELDS
        if (values := fields.get(name))
    }


def _gemm(fields: Fields, given: Mapping[str, int], library: Library, function: str) -> Gemm:
    rocblas = library == "rocblas"
    m, n, k = (given.get(name, _DEFAULT_SIZE) for name in "mnk")
    trans_a, trans_b = _transpose(fields, "transA"), _transpose(fields, "transB")
    batch = whole_number("batch_count", last(fields, "batch_count", "1"))
    if rocblas and "batched" not in function:
        batch = 1
    extents = {"a": (m, k) if trans_a == "N" else (k, m), "b": (k, n) if trans_b == "N" else (n, k)}
    ld, stride = {}, {}
    for matrix in "abcd":
        rows, columns = extents.get(matrix, (m, n))
        # Only rocBLAS's `_ex` functions have a D of their own.
        name = "c" if matrix == "d" and rocblas and "_ex" not in function else matrix
        ld[matrix] = max(rows, given.get(f"ld{name}", _DEFAULT_SIZE if rocblas else 0))
        default = ld[matrix] * columns
        if rocblas and "strided" in function:
            default = max(_DEFAULT_SIZE**2, default if matrix in "cd" else 0)
        stride[matrix] = given.get(f"stride_{name}", default) if batch != 1 else 0
    precision = last(fields, "precision", "f32_r" if rocblas else "f16_r")
    a_type, b_type, c_type, d_type = (type_name(last(fields, f"{x}_type", precision)) for x in "abcd")
    activation = last(fields, "activation_type", "none").lower()
    return Gemm(
        m=m,
        n=n,
        k=k,
        batch=batch,
        trans_a=trans_a,
        trans_b=trans_b,
        a_type=a_type,
        b_type=b_type,
        c_type=c_type,
        d_type=d_type,
        compute_type=_compute_type(fields, precision if rocblas else "f32_r", a_type),
        lda=ld["a"],
        ldb=ld["b"],
        ldc=ld["c"],
        ldd=ld["d"],
        stride_a=stride["a"],
        stride_b=stride["b"],
        stride_c=stride["c"],
        stride_d=stride["d"],
        beta_zero=scalar(fields, "beta", 0) == 0,
        bias_type=_type_or(fields, "bias_type", d_type) if is_on(fields, "bias_vector") else None,
        activation=None if activation in ("none", "") else activation,
        scale_a=_SCALES.get(last(fields, "scaleA", "0").lower(), "block"),
        scale_b=_SCALES.get(last(fields, "scaleB", "0").lower(), "block"),
        hipblaslt=_extras(fields, d_type),
    )


def _transpose(fields: Fields, name: str) -> Transpose:
    value = last(fields, name, "N").upper()
    if value not in ("N", "T", "C"):
        raise UnreadLine(f"{name} is {value[:40]!r}, not N, T or C")
    return "N" if value == "N" else "T"


def _type_or(fields: Fields, name: str, default: str) -> str:
    spelled = last(fields, name)
    return default if spelled in _NO_TYPE else type_name(spelled)


def _compute_type(fields: Fields, default: str, a_type: str) -> str:
    # rocBLAS's `_ex3` functions name their inputs' types here too, and always add up in f32.
    if "composite_compute_type" in fields:
        return "f32"
    compute = type_name(last(fields, "compute_type", default))
    fast = last(fields, "math_mode") in ("1", "rocblas_xf32_xdl_math_op")
    return "tf32" if fast and a_type == compute == "f32" else compute


def _block_format(fields: Fields, name: str) -> str:
    mode = last(fields, name).lower()
    return "3" if mode in _SCALES else mode[:20]


def _extras(fields: Fields, d_type: str) -> HipblasltExtras | None:
    source = last(fields, "bias_source", "d").lower() if is_on(fields, "bias_vector") else "d"
    extras = HipblasltExtras(
        grouped=is_on(fields, "grouped_gemm"),
        scale_cd=is_on(fields, "scaleC") or is_on(fields, "scaleD"),
        scale_alpha_vector=is_on(fields, "scaleAlpha_vector"),
        amax_d=is_on(fields, "amaxD"),
        gradient=is_on(fields, "gradient"),
        aux_type=_type_or(fields, "aux_type", d_type) if is_on(fields, "use_e") else None,
        bias_source="a" if source == "a" else "b" if source == "b" else "d",
        swizzle_a=is_on(fields, "swizzleA"),
        swizzle_b=is_on(fields, "swizzleB"),
        block_formats=(_block_format(fields, "scaleA"), _block_format(fields, "scaleB")),
    )
    return None if extras == HipblasltExtras() else extras
