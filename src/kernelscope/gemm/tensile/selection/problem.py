"""A GEMM call as Tensile's selection sees it."""

from dataclasses import dataclass, replace

import msgspec

from kernelscope.core.gemm import TYPE_BITS, Gemm, HipblasltExtras
from kernelscope.gemm.logs.bench_command import BenchCall

DEFAULT_WORKSPACE = 32 << 20

# Each type's name in a library file, and its letters in a helper kernel's name.
TYPES = {
    "f64": ("Double", "D"),
    "f32": ("Float", "S"),
    "f16": ("Half", "H"),
    "bf16": ("BFloat16", "B"),
    "c32": ("ComplexFloat", "C"),
    "c64": ("ComplexDouble", "Z"),
    "i32": ("Int32", "I"),
    "i8": ("Int8", "I8"),
    "f8e4m3": ("Float8", "F8"),
    "f8e5m2": ("BFloat8", "B8"),
    "f8e4m3fnuz": ("Float8_fnuz", "F8N"),
    "f8e5m2fnuz": ("BFloat8_fnuz", "B8N"),
    "f6e2m3": ("Float6", "F6"),
    "f6e3m2": ("BFloat6", "B6"),
    "f4e2m1": ("Float4", "F4"),
}
# The elements that share a scale, and the scale's type, by hipblaslt-bench's --scaleA and --scaleB.
BLOCK_SCALES = {
    "3": (32, "E8"),
    "4": (16, "E8"),
    "5": (32, "Float8"),
    "6": (16, "Float8"),
    "7": (32, "E5M3"),
    "8": (16, "E5M3"),
    "1001": (32, "E8"),
}
# Bits of rocblas_gemm_flags.
CU_EFFICIENCY, FP16_ALTERNATE, FP16_ALTERNATE_ROUNDING, STOCHASTIC_ROUNDING = 0x2, 0x4, 0x10, 0x20


@dataclass(frozen=True)
class Machine:
    """A GPU as HIP reports it: on RDNA, `compute_units` counts workgroup processors."""

    arch: str
    compute_units: int | None
    units_assumed: bool = False
    # The PCI device id, where the GPU's name or the driver tells it.
    chip_id: int | None = None

    @property
    def processor(self) -> str:
        """The target without its features."""
        return self.arch.partition(":")[0]


@dataclass(frozen=True)
class Problem:
    """A Gemm with the settings of its call."""

    gemm: Gemm
    hipblaslt: bool
    alpha: complex = 1
    beta: complex = 0
    conjugate: tuple[bool, bool] = (False, False)
    strided: bool = True
    in_place: bool = True
    deterministic: bool = False
    flags: int = 0
    workspace: int = DEFAULT_WORKSPACE

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        """The sizes in Tensile's order: m, n, batch, k. Where alpha is 0, rocBLAS takes k as 0."""
        return self.gemm.m, self.gemm.n, self.gemm.batch, self.gemm.k if self.alpha or self.hipblaslt else 0

    @property
    def extras(self) -> HipblasltExtras:
        """The rarer features, all off for rocBLAS."""
        return self.gemm.hipblaslt or HipblasltExtras()

    @property
    def operation(self) -> str:
        """The name of the transposes."""
        a = ("ilk" if self.gemm.trans_a == "N" else "lik") + "C" * self.conjugate[0]
        b = ("ljk" if self.gemm.trans_b == "N" else "jlk") + "C" * self.conjugate[1]
        return f"Contraction_l_A{a}_B{b}_Cijk_Dijk"

    @property
    def accumulator(self) -> str:
        """The type that sums are kept in."""
        return "f32" if self.gemm.compute_type in ("tf32", "f32_f16", "f32_bf16") else self.gemm.compute_type

    def type_names(self, count: int) -> list[str]:
        """The types of A, B, C and D. A fifth is that of both inputs to the products, or two name one each."""
        gemm = self.gemm
        a, b, c, d = (type_name(kind) for kind in (gemm.a_type, gemm.b_type, gemm.c_type, gemm.d_type))
        if gemm.compute_type in ("f16", "f32_f16", "f32_bf16"):
            inputs = [type_name(gemm.compute_type.removeprefix("f32_"))] * 2
        elif a != b and max(self.bytes_of("a"), self.bytes_of("b")) <= 1:
            inputs = [a, b] if count == 6 else [a.removesuffix("_fnuz") + b]
        else:
            inputs = [a if self.bytes_of("a") <= self.bytes_of("b") else b] * 2
        return [a, b, c, d, *inputs][:count]

    @property
    def high_precision(self) -> bool:
        """Whether sums are wider than the inputs."""
        return TYPE_BITS.get(self.accumulator, 32) > 8 * self.bytes_of("a")

    def bytes_of(self, matrix: str) -> float:
        """The size of one element of a matrix: `a`, `b`, `c` or `d`."""
        return TYPE_BITS.get(getattr(self.gemm, f"{matrix}_type"), 8) / 8

    def columns(self, matrix: str) -> int:
        """How many columns a matrix has in memory."""
        m, n, _, k = self.sizes
        stored = {"a": k if self.gemm.trans_a == "N" else m, "b": n if self.gemm.trans_b == "N" else k}
        return stored.get(matrix, n)

    def strides(self, matrix: str) -> tuple[int, int, int]:
        """A matrix's steps between rows, columns and batch members."""
        return 1, getattr(self.gemm, f"ld{matrix}"), getattr(self.gemm, f"stride_{matrix}")

    def without_xf32(self) -> "Problem":
        """The problem that the libraries fall back to where no reduced-precision kernel fits."""
        return replace(self, gemm=msgspec.structs.replace(self.gemm, compute_type="f32"))


def type_name(kind: str) -> str:
    """Spell one of our types as the library files do."""
    return TYPES.get(kind, (kind,))[0]


def default_workspace(hipblaslt: bool, processor: str) -> int:
    """Give what rocBLAS allocates for itself. hipBLASLt gets its own from the caller, so there we assume."""
    return 128 << 20 if processor.startswith(("gfx94", "gfx95")) and not hipblaslt else DEFAULT_WORKSPACE


def problem_of(call: BenchCall, workspace: int | None = None, processor: str = "") -> Problem:
    """Describe a bench line's call. Of a grouped call, the first member counts."""
    gemm, flags = call.gemms[0], call.flags
    hipblaslt, is_complex = call.library == "hipblaslt", gemm.a_type in ("c32", "c64")
    conjugate = [is_complex and flags.get(name, "").upper() == "C" for name in ("transA", "transB")]
    apart = (
        "outofplace" in flags or "c_noalias_d" in flags or (gemm.ldc, gemm.c_type) != (gemm.ldd, gemm.d_type)
    )
    stated = flags.get("workspace", "")
    return Problem(
        gemm=gemm,
        hipblaslt=hipblaslt,
        alpha=call.alpha,
        beta=call.beta,
        conjugate=(conjugate[0], conjugate[1]),
        strided="strided" in call.function or "batched" not in call.function,
        in_place=not apart,
        deterministic="atomics_not_allowed" in flags,
        flags=int(flags["flags"]) if not hipblaslt and _is_count(flags.get("flags", "")) else 0,
        workspace=workspace
        if workspace is not None
        else int(stated)
        if _is_count(stated) and (hipblaslt or int(stated))
        else default_workspace(hipblaslt, processor),
    )


def _is_count(text: str) -> bool:
    return text.isdecimal() and len(text) < 20
