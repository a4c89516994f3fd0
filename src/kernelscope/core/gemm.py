"""One matrix product, whatever log or capture it came from."""

from typing import Annotated, Literal

import msgspec

Transpose = Literal["N", "T"]
Size = Annotated[int, msgspec.Meta(ge=0, lt=1 << 62)]

TYPE_BITS = {
    "f64": 64,
    "f32": 32,
    "f16": 16,
    "bf16": 16,
    "f8e4m3": 8,
    "f8e5m2": 8,
    "f8e4m3fnuz": 8,
    "f8e5m2fnuz": 8,
    "f6e2m3": 6,
    "f6e3m2": 6,
    "f4e2m1": 4,
    "i32": 32,
    "i8": 8,
    "c32": 64,
    "c64": 128,
}


class CublasCall(msgspec.Struct, frozen=True, kw_only=True):
    """What, besides the product itself, makes two cuBLAS calls the same problem."""

    api: Literal["cublas", "cublaslt"] = "cublas"
    # Of A, B, C, D and the bias, in bytes. No kernel that we choose asks for more than 16.
    alignment: tuple[int, int, int, int, int] = (16, 16, 16, 16, 16)
    # The handle's cublasMath_t, less the TF32 mode, which shows in `compute_type`.
    math_mode: Size = 0
    pointer_mode: Size = 0
    sm_count_target: Size = 0
    fast_accumulate: bool = False
    out_of_place: bool = False
    workspace_bytes: Size = 0
    # The call uses what this struct cannot describe: pointer arrays, another layout, block scales.
    special: bool = False
    # The program forbids split-K, asks for batch invariance, or brings an algorithm of its own.
    algo_restricted: bool = False


class HipblasltExtras(msgspec.Struct, frozen=True, kw_only=True):
    """The rarer features of a hipBLASLt call, each of which needs a kernel that has it."""

    # The Gemm is one member of a grouped call.
    grouped: bool = False
    scale_cd: bool = False
    scale_alpha_vector: bool = False
    amax_d: bool = False
    gradient: bool = False
    # The type of E, the matrix that holds the product before its activation.
    aux_type: str | None = None
    bias_source: Literal["a", "b", "d"] = "d"
    swizzle_a: bool = False
    swizzle_b: bool = False
    # For an operand with block scales, their format as hipblaslt-bench's --scaleA and --scaleB number it. 3 is MX's.
    block_formats: tuple[str, str] = ("3", "3")


class Gemm(msgspec.Struct, frozen=True, kw_only=True):
    """D = activation(alpha op(A) op(B) + beta C + bias), column-major, with op(A) m x k and op(B) k x n.

    Types are keys of TYPE_BITS; `compute_type` may also be "tf32", or "f32_f16" and "f32_bf16" where the
    inputs are converted to that 16-bit type first. Strides count elements, and are 0 without a batch.
    Two Gemms are equal when they are the same problem.
    """

    m: Size
    n: Size
    k: Size
    batch: Size = 1
    trans_a: Transpose = "N"
    trans_b: Transpose = "N"
    a_type: str
    b_type: str
    c_type: str
    d_type: str
    compute_type: str = "f32"
    lda: Size
    ldb: Size
    ldc: Size
    ldd: Size
    stride_a: int = 0
    stride_b: int = 0
    stride_c: int = 0
    stride_d: int = 0
    beta_zero: bool = True
    bias_type: str | None = None
    activation: str | None = None
    # "scalar", "vector" or "block", where the operand has a scale factor.
    scale_a: str | None = None
    scale_b: str | None = None
    cublas: CublasCall | None = None
    # None where the call uses none of them.
    hipblaslt: HipblasltExtras | None = None

    @property
    def flops(self) -> int:
        """Operations of one call."""
        return (8 if self.a_type in ("c32", "c64") else 2) * self.m * self.n * self.k * self.batch

    @property
    def bytes_moved(self) -> int:
        """The fewest bytes that one call reads and writes."""
        parts = [
            (self.m * self.k, self.a_type, self.stride_a),
            (self.k * self.n, self.b_type, self.stride_b),
            (0 if self.beta_zero else self.m * self.n, self.c_type, self.stride_c),
            (self.m * self.n, self.d_type, 1),
        ]
        bits = (size * TYPE_BITS.get(kind, 8) * (self.batch if step else 1) for size, kind, step in parts)
        return sum(bits) // 8

    @property
    def label(self) -> str:
        """A short name for people: `TN 4096x1x4096 bf16`, sizes as m x n x k."""
        words = [f"{self.trans_a}{self.trans_b} {self.m}x{self.n}x{self.k}"]
        if self.batch != 1:
            words.append(f"batch {self.batch}")
        words.append("tf32" if self.compute_type == "tf32" else self.a_type)
        extras = {
            "+beta": not self.beta_zero,
            "+bias": self.bias_type,
            f"+{self.activation}": self.activation,
        }
        return " ".join(words + [word for word, present in extras.items() if present])


def dense_gemm(m: int, n: int, k: int, dtype: str, transposes: str = "NN", batch: int = 1) -> Gemm:
    """Make the Gemm of tightly packed operands of one type."""
    trans_a: Transpose = "T" if transposes[0] == "T" else "N"
    trans_b: Transpose = "T" if transposes[1] == "T" else "N"
    batched = batch != 1
    return Gemm(
        m=m,
        n=n,
        k=k,
        batch=batch,
        trans_a=trans_a,
        trans_b=trans_b,
        a_type=dtype,
        b_type=dtype,
        c_type=dtype,
        d_type=dtype,
        compute_type=dtype if dtype in ("f64", "c32", "c64") else "f32",
        lda=k if trans_a == "T" else m,
        ldb=n if trans_b == "T" else k,
        ldc=m,
        ldd=m,
        stride_a=m * k * batched,
        stride_b=k * n * batched,
        stride_c=m * n * batched,
        stride_d=m * n * batched,
    )
