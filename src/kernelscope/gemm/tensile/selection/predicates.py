"""What each predicate of a library file means. One not listed here is unknown, never true or false."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from kernelscope.gemm.tensile.selection import problem as bits
from kernelscope.gemm.tensile.selection.launches import splits, workspace_bytes
from kernelscope.gemm.tensile.selection.problem import Machine, Problem, type_name
from kernelscope.gemm.tensile.selection.schema import Predicate, Solution

_OFFSET_LIMIT = 1 << 32
_MAX_SPLIT_WORKSPACE = 128 << 20
_MAX_WORKGROUPS = 1 << 24
_BIAS_SOURCES = {"a": 0, "b": 1, "d": 3}
# What a value of another form than we expect leads to.
_MALFORMED = (TypeError, ValueError, LookupError, ArithmeticError, AttributeError, RecursionError)


class Unknown(Exception):
    """The choice depends on something that we do not understand. The message names it."""


@dataclass
class Context:
    """What a predicate is asked about. `doubts` gathers the assumptions that an answer rests on."""

    problem: Problem
    machine: Machine
    doubts: dict[str, None] = field(default_factory=dict)
    solution: Solution | None = None


def _scalar_is(scalar: complex, value: str) -> bool:
    return value == "Any" or scalar == int(value)


def _loads_fit(p: Problem, v: dict[str, int]) -> bool:
    a = (p.gemm.lda * v["DUorMT0"] + v["ShiftPtrElemA"]) * p.bytes_of("a")
    b = (p.gemm.ldb * v["DUorMT1"] + v["ShiftPtrElemB"]) * p.bytes_of("b")
    return max(a, b) < _OFFSET_LIMIT


def _tiles(p: Problem, v: list[int]) -> int:
    return -(-p.gemm.m // v[0]) * -(-p.gemm.n // v[1])


def _activation(p: Problem) -> str:
    name = p.gemm.activation or "none"
    name = "silu" if name == "swish" else name
    return f"d{name}" if p.extras.gradient and p.gemm.activation else name


def _scale_mode(p: Problem) -> str:
    return (p.gemm.scale_a or p.gemm.scale_b or "").capitalize()


def _intensity(p: Problem) -> float:
    m, n, _, k = p.sizes
    return 2 * m * n * k / max(1, m * k + n * k + m * n * (2 if p.beta else 1))


_NEVER = (
    "FalsePred",
    "Experimental",
    "ExperimentalGrid",
    "ExperimentalDTree",
    "ExperimentalMLP",
    "ExperimentalStreamK",
)
# The `Matching` ones only label a branch. The others hold unless a caller asks for what no bench line can.
_ALWAYS = (
    *(
        "TruePred",
        "EqualityMatching",
        "RangeMatching",
        "GridBasedMatching",
        "FreeSizeMatching",
        "PredictionMatching",
    ),
    *("KernelLanguageCompatible", "ArithmeticUnitCompatible", "PersistentKernelCheck"),
)

# Each takes the problem, the predicate's index and its value.
_OF_PROBLEM: dict[str, Callable[[Problem, int, Any], object]] = {
    **dict.fromkeys(_NEVER, lambda p, i, v: False),
    **dict.fromkeys(_ALWAYS, lambda p, i, v: True),
    "OperationIdentifierEqual": lambda p, i, v: p.operation == v,
    "TypesEqual": lambda p, i, v: p.type_names[: len(v)] == v,
    "HighPrecisionAccumulate": lambda p, i, v: p.high_precision == v,
    "F32XdlMathOp": lambda p, i, v: v == ("XFloat32" if p.gemm.compute_type == "tf32" else "Float"),
    "CUEfficiency": lambda p, i, v: p.flags & bits.CU_EFFICIENCY,
    "Fp16AltImpl": lambda p, i, v: p.flags & bits.FP16_ALTERNATE,
    "Fp16AltImplRound": lambda p, i, v: p.flags & bits.FP16_ALTERNATE_ROUNDING,
    "StochasticRounding": lambda p, i, v: (
        v == bool(p.flags & bits.STOCHASTIC_ROUNDING and p.bytes_of("d") == 1)
    ),
    "DeterministicMode": lambda p, i, v: p.deterministic == v,
    "StridedBatched": lambda p, i, v: p.strided == v,
    "CEqualsD": lambda p, i, v: p.in_place,
    "AlphaValue": lambda p, i, v: _scalar_is(p.alpha if p.gemm.k else 0, v),
    "BetaValue": lambda p, i, v: _scalar_is(p.beta, v),
    "BetaZero": lambda p, i, v: p.beta == 0,
    "BetaOne": lambda p, i, v: p.beta == 1,
    # Sizes
    "SizeEqual": lambda p, i, v: p.sizes[i] == v,
    "ProblemSizeEqual": lambda p, i, v: p.sizes[i] == v,
    "SizeGreaterThan": lambda p, i, v: p.sizes[i] > v,
    "SizeLessThan": lambda p, i, v: p.sizes[i] < v,
    "SizeMultiple": lambda p, i, v: p.sizes[i] % v == 0,
    "SizeInRange": lambda p, i, v: v.get("min", 0) <= p.sizes[i] < v.get("max", 1 << 64),
    "MaxProblemSizeGreaterThan": lambda p, i, v: max(p.sizes[0], p.sizes[1], p.sizes[3]) > v,
    "Free0SizeMultiple": lambda p, i, v: p.gemm.m % v == 0,
    "Free1SizeMultiple": lambda p, i, v: p.gemm.n % v == 0,
    "FreeSizeAMultiple": lambda p, i, v: p.gemm.m % v == 0,
    "FreeSizeBMultiple": lambda p, i, v: p.gemm.n % v == 0,
    "BatchSizeMultiple": lambda p, i, v: p.gemm.batch % v == 0,
    "BatchSizeEqual": lambda p, i, v: p.gemm.batch == v,
    "BoundSizeMultiple": lambda p, i, v: p.sizes[3] % v == 0,
    "LeadingFree0SizesGreaterOrEqual": lambda p, i, v: p.gemm.m >= v,
    "LeadingFree1SizesGreaterOrEqual": lambda p, i, v: p.gemm.n >= v,
    "AIGreaterThanEqual": lambda p, i, v: _intensity(p) >= v,
    "AILessThanEqual": lambda p, i, v: _intensity(p) <= v,
    "GlobalSplitUCheckMinK": lambda p, i, v: (
        p.sizes[3] >= (v[0] * v[1] * (v[1] > 1) if isinstance(v, list) else v)
    ),
    "WorkgroupNumberCheck": lambda p, i, v: (
        v[2] == -1 or _tiles(p, v) * max(v[2], 1) * p.gemm.batch <= _MAX_WORKGROUPS
    ),
    # Strides
    "StrideAEqual": lambda p, i, v: p.strides("a")[i] == v,
    "StrideBEqual": lambda p, i, v: p.strides("b")[i] == v,
    "StrideCEqual": lambda p, i, v: p.strides("c")[i] == v,
    "StrideDEqual": lambda p, i, v: p.strides("d")[i] == v,
    "LDCEqualsLDD": lambda p, i, v: p.gemm.ldc == p.gemm.ldd,
    "CDStridesEqual": lambda p, i, v: p.strides("c") == p.strides("d"),
    "BufferLoadOffsetLimitCheck": lambda p, i, v: _loads_fit(p, v),
    "BufferLoadOffsetLimitCheck_Beta": lambda p, i, v: (
        not p.beta or p.gemm.ldc * p.bytes_of("c") * v < _OFFSET_LIMIT
    ),
    "BufferStoreOffsetLimitCheck": lambda p, i, v: p.gemm.ldd * p.bytes_of("d") * v < _OFFSET_LIMIT,
    # hipBLASLt's epilogues. A kernel that has one also serves most calls without it.
    "Activation": lambda p, i, v: not p.gemm.activation or v in ("All", "Hipblaslt_all"),
    "ActivationEnumWhiteList": lambda p, i, v: not p.gemm.activation or _activation(p) in map(str.lower, v),
    "ActivationComputeType": lambda p, i, v: not p.gemm.activation or type_name(p.accumulator) == v,
    "ActivationNoGuard": lambda p, i, v: not v,
    "UseBias": lambda p, i, v: not p.gemm.bias_type or v,
    "BiasDataTypeWhiteList": lambda p, i, v: not p.gemm.bias_type or type_name(p.gemm.bias_type) in v,
    "BiasSrcWhiteList": lambda p, i, v: not p.gemm.bias_type or _BIAS_SOURCES[p.extras.bias_source] in v,
    "UseGradient": lambda p, i, v: p.extras.gradient == v,
    "UseE": lambda p, i, v: bool(p.extras.aux_type) == v,
    "DataTypeE": lambda p, i, v: not p.extras.aux_type or type_name(p.extras.aux_type) == v,
    "UseScaleAB": lambda p, i, v: not _scale_mode(p) or v in (True, _scale_mode(p)),
    "UseScaleCD": lambda p, i, v: not p.extras.scale_cd or v,
    "UseScaleAlphaVec": lambda p, i, v: not p.extras.scale_alpha_vector or v & 1,
    "AmaxDCheck": lambda p, i, v: p.extras.amax_d == v,
    "GroupedGemm": lambda p, i, v: p.extras.grouped == v,
    "SupportDeviceUserArguments": lambda p, i, v: not p.extras.grouped or v,
    "SwizzleTensorA": lambda p, i, v: p.extras.swizzle_a == v,
    "SwizzleTensorB": lambda p, i, v: p.extras.swizzle_b == v,
    "Sparse": lambda p, i, v: not v,
}


def _unit_count(context: Context, value: int) -> bool:
    machine = context.machine
    if machine.compute_units is None:
        raise Unknown("the number of compute units. Give it with --cus")
    if machine.units_assumed:
        doubt = f"The library has logic of its own for {value} compute units"
        context.doubts[f"{doubt}, and {machine.compute_units} are assumed. Give yours with --cus."] = None
    return machine.compute_units == value


def _chiplets_fit(context: Context, value: list[int]) -> bool:
    if value[0] in (1, -1):
        return True
    group = context.machine.compute_units if value[1] == -1 else value[1]
    if group is None:
        raise Unknown("the number of compute units. Give it with --cus")
    return value[0] & (value[0] - 1) == 0 and group % value[0] == 0


def _workspace_fits(context: Context, value: Any) -> bool:
    problem, solution = context.problem, context.solution
    if solution is None:
        raise Unknown("the predicate WorkspaceCheck outside a solution")
    needed = workspace_bytes(solution, problem)
    if solution.size_mapping.stream_k or splits(solution) is None:
        context.doubts["A kernel sizes its workspace at run time. The workspace is taken to be enough."] = (
            None
        )
    return needed <= problem.workspace and not (problem.hipblaslt and needed > _MAX_SPLIT_WORKSPACE)


def _synchronizer_fits(context: Context, value: list[int]) -> bool:
    context.doubts["A kernel's SynchronizerSizeCheck was met on the way, whose limit varies by release."] = (
        None
    )
    return (
        _tiles(context.problem, value) * value[2] * value[3] * value[4] * context.problem.gemm.batch
        <= 409_600
    )


_OF_CONTEXT: dict[str, Callable[[Context, Any], bool]] = {
    "Processor": lambda c, v: c.machine.processor == v,
    "CUCount": _unit_count,
    "WorkgroupMappingXCCCheck": _chiplets_fit,
    "WorkspaceCheck": _workspace_fits,
    "SynchronizerSizeCheck": _synchronizer_fits,
}


def refusal(predicate: Predicate | None, context: Context) -> str | None:
    """Name the test that fails, or None if the predicate holds. Raises Unknown if that cannot be told."""
    if predicate is None:
        return None
    try:
        return _refusal(predicate.type, predicate.index, predicate.value, context)
    except _MALFORMED:
        raise Unknown(f"a form of the predicate {predicate.type} that we do not know") from None


def _refusal(kind: str, index: int, value: Any, context: Context) -> str | None:
    if kind in _OF_PROBLEM:
        return None if _OF_PROBLEM[kind](context.problem, index, value) else describe(kind, value)
    if kind in _OF_CONTEXT:
        return None if _OF_CONTEXT[kind](context, value) else describe(kind, value)
    if kind in ("AMDGPU", "Not"):
        inner = _refusal(value["type"], value.get("index", 0), value.get("value"), context)
        return inner if kind == "AMDGPU" else None if inner else describe(kind, value)
    if kind not in ("And", "Or"):
        raise Unknown(f"the predicate {kind}, which we do not know")
    # One part that settles the whole makes an unknown part harmless.
    unknown = None
    for part in value:
        try:
            refused = _refusal(part["type"], part.get("index", 0), part.get("value"), context)
        except Unknown as error:
            unknown = error
            continue
        if bool(refused) == (kind == "And"):
            return refused
    if unknown:
        raise unknown
    return None if kind == "And" else describe(kind, value)


def label(predicate: Predicate) -> str:
    """Spell a predicate that held. Its parts that were not needed for that may be of any form."""
    try:
        return describe(predicate.type, predicate.value)
    except _MALFORMED:
        return predicate.type


def describe(kind: str, value: Any) -> str:
    """Spell a predicate for people. Of a conjunction, only what says most about the problem is kept."""
    if kind in ("And", "Or"):
        telling = [part for part in value if part["type"] in _TELLING] if kind == "And" else []
        return f" {kind.lower()} ".join(
            describe(part["type"], part.get("value")) for part in telling or value
        )
    if kind in ("AMDGPU", "Not"):
        return "not " * (kind == "Not") + describe(value["type"], value.get("value"))
    return kind if value is None or isinstance(value, dict) else f"{kind} {value}".replace("'", "")


_TELLING = ("TypesEqual", "HighPrecisionAccumulate")
