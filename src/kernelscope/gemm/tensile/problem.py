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
    "f4e2m1": "F4",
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
_INTEGERS = ("i8", "i32")
# The elements along k that share a block scale.
MX_BLOCK = 32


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
    # Tensile's default. Only grouped calls need it.
    user_args: bool = True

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
        if self.math == "i8" and self.d_type in _INTEGERS:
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
        if not self.user_args:
            config["SupportUserArgs"] = False
        extras = self.extras
        features = {
            "F32XdlMathOp": self.math == "tf32" and "x",
            "UseBias": int(bool(self.bias_type)),
            "BiasSrc": self.bias_type and extras.bias_source.upper(),
            "BiasDataTypeList": self.bias_type and [_LETTERS[name] for name in self.bias_types],
            "Activation": self.activation,
            "ActivationType": self.activation and "hipblaslt_all",
            "UseScaleAB": self.scale_ab != "block" and (self.scale_ab or "").capitalize(),
            **dict.fromkeys(("MXBlockA", "MXBlockB"), self.scale_ab == "block" and MX_BLOCK),
            "SwizzleTensorA": extras.swizzle_a,
            "SwizzleTensorB": extras.swizzle_b,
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
    # Nothing checks the type of alpha: a kernel that takes it as a float reads an int32's 1 as 1.4e-45.
    integral = math == "i8" and (d in _INTEGERS or gemm.compute_type == "i32")
    refusals = {
        "it is empty": not gemm.flops,
        "it is part of a grouped call, which hipBLASLt does not look up by size": extras.grouped,
        **(_swizzle_refusals(gemm, extras, math, target) if extras.swizzle_a or extras.swizzle_b else {}),
        **(_mx_refusals(gemm, extras, target) if "block" in scales or "f4e2m1" in types else {}),
        f"{', '.join(sorted(types - set(_LETTERS)))} is not supported": types - set(_LETTERS),
        f"{target.arch} has no fnuz types": target.arch != "gfx942" and "fnuz" in gemm.a_type + gemm.b_type,
        f"{target.arch} has no 8-bit floats": "f8" not in target.facts.instructions
        and any("f8" in name for name in types),
        "Tensile 6.4 cannot convert to bf16": target.version == "6.4"
        and math == "bf16"
        and not a == b == math,
        f"Tensile cannot make {d} from {a} and {b}": d not in _RESULTS.get(math.replace("tf", "f"), ()),
        f"{target.arch} has no matrix instruction for {math}": math.replace("bf", "f")
        not in target.facts.instructions,
        f"Tensile does not convert inputs on {target.arch}": target.facts.wmma_inputs
        and math != "f8"
        and not a == b == math,
        f"a kernel that computes in i32 cannot write {d}": integral and d not in _INTEGERS,
        **_epilogue_refusals(gemm, extras, math, target, integral=integral),
    }
    for why, applies in refusals.items():
        if applies:
            raise Untunable(why)
    # hipBLASLt ships bias, activation and the alpha vector together: so the winners join its own files.
    epilogue = bool(gemm.bias_type or gemm.activation or extras.scale_alpha_vector or aux_type)
    with_bias = epilogue and not integral and not extras.gradient
    return Problem(
        a,
        b,
        d,
        math,
        gemm.trans_a == "T",
        gemm.trans_b == "T",
        bias_type=gemm.bias_type or ("f32" if with_bias else None),
        activation=bool(gemm.activation) if extras.gradient else epilogue,
        scale_ab=next((kind for kind in ("block", "vector", "scalar") if kind in scales), None),
        extras=HipblasltExtras(
            scale_cd=extras.scale_cd,
            scale_alpha_vector=epilogue,
            amax_d=extras.amax_d,
            gradient=extras.gradient,
            aux_type=aux_type,
            bias_source=extras.bias_source,
            swizzle_a=extras.swizzle_a,
            swizzle_b=extras.swizzle_b,
        ),
    )


def _epilogue_refusals(
    gemm: Gemm, extras: HipblasltExtras, math: str, target: Target, *, integral: bool
) -> dict[str, bool]:
    """Tensile accepts these, and then stops its whole run when it comes to write their code."""
    scales = {gemm.scale_a, gemm.scale_b}
    needs_f32 = bool(gemm.bias_type or extras.aux_type or extras.scale_cd)
    return {
        f"a kernel that computes in i32 cannot add a bias of {gemm.bias_type}": integral
        and bool(gemm.bias_type),
        "a kernel that computes in i32 cannot write E, or scale C and D": integral and needs_f32,
        "f64 kernels have no epilogue": math == "f64"
        and bool(needs_f32 or gemm.activation or extras.scale_alpha_vector or "vector" in scales),
        "int8 kernels compute no gradient": math == "i8" and extras.gradient,
        "Tensile cannot convert an operand that has a vector of scales": "vector" in scales
        and math != "f8"
        and gemm.a_type not in (gemm.b_type, math),
        "Tensile 6.4 cannot keep E in 8 bits": target.version == "6.4" and "8" in (extras.aux_type or ""),
    }


def _swizzle_refusals(gemm: Gemm, extras: HipblasltExtras, math: str, target: Target) -> dict[str, bool]:
    converts = math != "f8" and not gemm.a_type == gemm.b_type == math
    return {
        "swizzled operands are tuned only on gfx942": target.arch != "gfx942",
        "Tensile swizzles only one operand, and only in the layout TN": (
            extras.swizzle_a and extras.swizzle_b
        )
        or gemm.trans_a + gemm.trans_b != "TN",
        "only 16-bit and 8-bit floats are swizzled, and never converted": converts
        or math not in ("f16", "bf16", "f8"),
        "Tensile 6.4 cannot assemble a kernel for a swizzled B": extras.swizzle_b and target.version == "6.4",
    }


def _mx_refusals(gemm: Gemm, extras: HipblasltExtras, target: Target) -> dict[str, bool]:
    return {
        "block scales and 4-bit floats need gfx950": target.arch != "gfx950",
        "MX kernels need block scales on both operands": {gemm.scale_a, gemm.scale_b} != {"block"},
        f"only E8M0 scales for blocks of {MX_BLOCK} are tuned": not {*extras.block_formats} <= {"3", "1001"},
        "only MXFP8 and MXFP4 are tuned, with both operands of one type": gemm.a_type != gemm.b_type
        or gemm.a_type not in ("f8e4m3", "f4e2m1")
        or gemm.compute_type != "f32",
        "MX kernels write f32, f16 or bf16": gemm.d_type not in ("f32", "f16", "bf16"),
        f"MX kernels need the layout TN, and k a multiple of {MX_BLOCK}": gemm.trans_a + gemm.trans_b != "TN"
        or bool(gemm.k % MX_BLOCK),
    }


def _math(a: str, b: str, compute_type: str, target: Target) -> str:
    if compute_type in ("f32_f16", "f32_bf16"):
        return compute_type.removeprefix("f32_")
    wide = {name for name in (a, b) if not name.startswith(("f8", "f4"))}
    if not wide:
        return "f8"
    if wide == {"f32"} and compute_type == "tf32" and "tf32" in target.facts.instructions:
        return "tf32"
    return a if a == b else "f16" if wide == {"f16"} else ""
