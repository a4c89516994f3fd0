"""Tensile's problem type: all that a kernel must know of a GEMM, apart from its size."""

from typing import Any, NamedTuple

from kernelscope.core.gemm import TYPE_BITS, Gemm, HipblasltExtras
from kernelscope.gemm.tensile.target import Target

_LETTERS = {
    "f64": "D",
    "f32": "S",
    "f16": "H",
    "bf16": "B",
    "f8e4m3": "F8",
    "f8e5m2": "B8",
    "i8": "I8",
    "i32": "I",
}
# For each type of arithmetic, the results that Tensile can write.
_RESULTS = {
    "f64": ("f64",),
    "f32": ("f32",),
    "f16": ("f16", "f32", "f8e4m3"),
    "bf16": ("bf16", "f32", "f16"),
    "f8": ("f32", "f16", "bf16", "f8e4m3", "f8e5m2"),
    "i8": ("i32", "i8", "f16", "bf16"),
}


class Size(NamedTuple):
    """A problem size, in Tensile's order."""

    m: int
    n: int
    batch: int
    k: int


class Untunable(Exception):
    """No config can be written for a GEMM. The message says why."""


class Problem(NamedTuple):
    """Types are named as in Gemm. An 8-bit float is the one that the target has."""

    a_type: str
    b_type: str
    d_type: str
    # What the MFMA multiplies: f64, f32, tf32, f16, bf16, f8 or i8.
    math: str
    trans_a: bool
    trans_b: bool
    bias_type: str | None = None
    activation: bool = False
    scale_ab: str | None = None
    extras: HipblasltExtras = HipblasltExtras()

    @property
    def unit(self) -> str:
        """The name of its instructions in architectures.toml."""
        return "f16" if self.math == "bf16" else self.math

    @property
    def element_bytes(self) -> int:
        """The size of one input of the MFMA."""
        return {"f64": 8, "f32": 4, "tf32": 4, "f16": 2}.get(self.unit, 1)

    @property
    def compute_type(self) -> str:
        """The type of alpha and beta, in which the bias is added."""
        if self.math == "i8" and self.d_type in ("i8", "i32") and self.bias_type in (None, "i32"):
            return "i32"
        return "f64" if self.math == "f64" else "f32"

    @property
    def bias_types(self) -> list[str]:
        """The bias types that its kernels take: Tensile's default list, with this problem's own."""
        usual = [self.compute_type, self.d_type, self.math, self.bias_type]
        return [name for name in _LETTERS if name in usual and TYPE_BITS[name] > 8]

    def config(self, target: Target) -> dict[str, Any]:
        """Write the ProblemType of a tuning config."""
        a, b = _LETTERS[self.a_type], _LETTERS[self.b_type]
        inputs = (a if a == b else a + b) if self.math == "f8" else _LETTERS.get(self.math, "S")
        config: dict[str, Any] = {
            "OperationType": "GEMM",
            "DataType": _spelled(inputs, target),
            "DestDataType": letter(self.d_type, target),
            "ComputeDataType": _LETTERS[self.compute_type],
            "HighPrecisionAccumulate": self.element_bytes < 4,
            "TransposeA": self.trans_a,
            "TransposeB": self.trans_b,
            "UseBeta": True,
            "Batched": True,
        }
        if self.math != "f8" and not a == b == inputs:
            config |= {"DataTypeA": _spelled(a, target), "DataTypeB": _spelled(b, target)}
        extras = self.extras
        features = {
            "F32XdlMathOp": self.math == "tf32" and "x",
            "UseBias": int(bool(self.bias_type)),
            "BiasSrc": self.bias_type and extras.bias_source.upper(),
            "BiasDataTypeList": self.bias_type and [_LETTERS[name] for name in self.bias_types],
            "Activation": self.activation,
            "ActivationType": self.activation and "hipblaslt_all",
            "UseScaleAB": self.scale_ab and self.scale_ab.capitalize(),
            "UseScaleCD": extras.scale_cd,
            "UseScaleAlphaVec": int(extras.scale_alpha_vector),
            "OutputAmaxD": extras.amax_d,
            "Gradient": extras.gradient,
            "UseE": bool(extras.aux_type),
            "DataTypeE": extras.aux_type and letter(extras.aux_type, target),
        }
        return config | {name: value for name, value in features.items() if value}


def letter(type_name: str, target: Target) -> str:
    """Spell a type as the target's Tensile does."""
    return _spelled(_LETTERS[type_name], target)


def _spelled(letters: str, target: Target) -> str:
    # ROCm 7 gave the plain names to the OCP formats, and an N to the fnuz formats of gfx942.
    fnuz = target.arch == "gfx942" and target.version != "6.4" and letters[:2] in ("F8", "B8")
    return letters + "N" * fnuz


def problem_of(gemm: Gemm, target: Target) -> Problem:
    """Give the problem type under which hipBLASLt looks a GEMM up, or raise Untunable."""
    extras = gemm.hipblaslt or HipblasltExtras()
    aux_type = extras.aux_type and extras.aux_type.removesuffix("fnuz")
    a, b, d = (name.removesuffix("fnuz") for name in (gemm.a_type, gemm.b_type, gemm.d_type))
    math = _math(a, b, gemm.compute_type, target)
    scales = {gemm.scale_a, gemm.scale_b}
    types = {a, b, d, gemm.bias_type or d, aux_type or d}
    refusals = {
        "it is empty": not gemm.flops,
        "it is part of a grouped call, which hipBLASLt does not look up by size": extras.grouped,
        "swizzled operands are not supported": extras.swizzle_a or extras.swizzle_b,
        "block scales are not supported": "block" in scales,
        f"{', '.join(sorted(types - set(_LETTERS)))} is not supported": types - set(_LETTERS),
        f"{target.arch} has no fnuz types": target.arch != "gfx942" and "fnuz" in gemm.a_type + gemm.b_type,
        f"{target.arch} has no 8-bit floats": target.arch == "gfx90a" and any("f8" in name for name in types),
        "Tensile 6.4 cannot convert to bf16": target.version == "6.4"
        and math == "bf16"
        and not a == b == math,
        f"Tensile cannot make {d} from {a} and {b}": d not in _RESULTS.get(math.replace("tf", "f"), ()),
    }
    for why, applies in refusals.items():
        if applies:
            raise Untunable(why)
    # hipBLASLt ships bias, activation and the alpha vector together: so the winners join its own files.
    epilogue = bool(gemm.bias_type or gemm.activation or extras.scale_alpha_vector or aux_type)
    return Problem(
        a,
        b,
        d,
        math,
        gemm.trans_a == "T",
        gemm.trans_b == "T",
        bias_type=gemm.bias_type or ("f32" if epilogue and math != "f64" and not extras.gradient else None),
        activation=bool(gemm.activation) if extras.gradient else epilogue,
        scale_ab="vector" if "vector" in scales else "scalar" if "scalar" in scales else None,
        extras=HipblasltExtras(
            scale_cd=extras.scale_cd,
            scale_alpha_vector=epilogue,
            amax_d=extras.amax_d,
            gradient=extras.gradient,
            aux_type=aux_type,
            bias_source=extras.bias_source,
        ),
    )


def _math(a: str, b: str, compute_type: str, target: Target) -> str:
    if compute_type in ("f32_f16", "f32_bf16"):
        return compute_type.removeprefix("f32_")
    wide = {name for name in (a, b) if not name.startswith("f8")}
    if not wide:
        return "f8"
    if wide == {"f32"} and compute_type == "tf32" and "tf32" in target.facts.instructions:
        return "tf32"
    return a if a == b else "f16" if wide == {"f16"} else ""
