"""The predicates that look only at the call."""

from collections.abc import Callable
from typing import Any

from kernelscope.gemm.tensile.selection import problem as bits
from kernelscope.gemm.tensile.selection.predicates.context import Unknown
from kernelscope.gemm.tensile.selection.problem import BLOCK_SCALES, Problem, type_name

_OFFSET_LIMIT = 1 << 32
_MAX_WORKGROUPS = 1 << 24
_BIAS_SOURCES = {"a": 0, "b": 1, "d": 3}


def _scalar_is(scalar: complex, value: str) -> bool:
    return value == "Any" or scalar == int(value)


def _offsets_fit(p: Problem, matrix: str, columns: int, shift: int = 0) -> bool:
    """Tell whether 32 bits reach across a tile's columns. hipBLASLt counts only those that the matrix has."""
    columns = min(columns, p.columns(matrix)) if p.hipblaslt else columns
    return (p.strides(matrix)[1] * columns + shift) * p.bytes_of(matrix) < _OFFSET_LIMIT


def _loads_fit(p: Problem, v: dict[str, int]) -> bool:
    a, b = ("a", v["DUorMT0"], v["ShiftPtrElemA"]), ("b", v["DUorMT1"], v["ShiftPtrElemB"])
    return _offsets_fit(p, *a) and _offsets_fit(p, *b)


def _block_scale(p: Problem, operand: int) -> tuple[int, str]:
    if (p.gemm.scale_a, p.gemm.scale_b)[operand] != "block":
        return 0, "E8"
    if (mode := p.extras.block_formats[operand]) not in BLOCK_SCALES:
        raise Unknown(f"the scale format {mode}, which we do not know")
    return BLOCK_SCALES[mode]


def _even_tiles(p: Problem, tile: int) -> bool:
    return bool(tile) and p.gemm.n % (2 * tile) == 0


def _ring_wraps_in_tail(p: Problem, packed: int) -> bool:
    """Tell whether the shift of k that aligns B to cache lines stays within the tail loop."""
    size, loads = packed & 0xFF, packed >> 8 & 0xFF
    tile, depth, line = (packed >> shift & 0xFFFF for shift in (16, 32, 48))
    if not (size and loads > 1 and depth and line and _even_tiles(p, tile)):
        return False
    line, stride = line // size, p.gemm.ldb if p.gemm.trans_b == "N" else 1
    return all(-group * stride % line <= p.gemm.k % depth for group in range(min(p.gemm.n // tile, line)))


def tiles(p: Problem, v: list[int]) -> int:
    """Count the tiles of one batch member, whose sides are the first two values."""
    return -(-p.gemm.m // v[0]) * -(-p.gemm.n // v[1])


def _fills_clusters(p: Problem, v: list[int]) -> bool:
    columns = -(-p.gemm.n // v[1]) * max(v[2], 1)
    if -(-p.gemm.m // v[0]) % v[3] or columns % v[4]:
        raise Unknown("whether this release pads a grid to whole clusters (ClusterDimCheck)")
    return True


def _activation(p: Problem) -> str:
    name = p.gemm.activation or "none"
    name = "silu" if name == "swish" else name
    return f"d{name}" if p.extras.gradient and p.gemm.activation else name


def _scale_mode(p: Problem) -> str:
    return next(
        (mode for mode in (p.gemm.scale_a, p.gemm.scale_b) if mode in ("scalar", "vector")), ""
    ).title()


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
# Features that no bench line turns on, so a kernel fits if it lacks them.
_UNUSED = ("ActivationNoGuard", "Sparse", "UseGateResidual", "FusedGemmA2A")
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
    *("GateResidualDataTypeWhiteList", "FusedA2ATileDivisible"),
)

# Each takes the problem, the predicate's index and its value.
OF_PROBLEM: dict[str, Callable[[Problem, int, Any], object]] = {
    **dict.fromkeys(_NEVER, lambda p, i, v: False),
    **dict.fromkeys(_ALWAYS, lambda p, i, v: True),
    **dict.fromkeys(_UNUSED, lambda p, i, v: not v),
    "OperationIdentifierEqual": lambda p, i, v: p.operation == v,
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
    "Free1SizeDivByValueLowbitGT1": lambda p, i, v: _even_tiles(p, v),
    "KRingShiftTailWrapOnly": lambda p, i, v: _ring_wraps_in_tail(p, v),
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
        v[2] == -1 or tiles(p, v) * max(v[2], 1) * p.gemm.batch <= _MAX_WORKGROUPS
    ),
    "ClusterDimCheck": lambda p, i, v: _fills_clusters(p, v),
    # Strides
    "StrideAEqual": lambda p, i, v: p.strides("a")[i] == v,
    "StrideBEqual": lambda p, i, v: p.strides("b")[i] == v,
    "StrideCEqual": lambda p, i, v: p.strides("c")[i] == v,
    "StrideDEqual": lambda p, i, v: p.strides("d")[i] == v,
    "LDCEqualsLDD": lambda p, i, v: p.gemm.ldc == p.gemm.ldd,
    "CDStridesEqual": lambda p, i, v: p.strides("c") == p.strides("d"),
    "BufferLoadOffsetLimitCheck": lambda p, i, v: _loads_fit(p, v),
    "BufferLoadOffsetLimitCheck_Beta": lambda p, i, v: not p.beta or _offsets_fit(p, "c", v),
    "BufferStoreOffsetLimitCheck": lambda p, i, v: _offsets_fit(p, "d", v),
    # hipBLASLt's epilogues. A kernel that has one also serves most calls without it.
    "Activation": lambda p, i, v: (
        not p.gemm.activation or v.lower() in ("all", "hipblaslt_all", _activation(p))
    ),
    "ActivationEnumWhiteList": lambda p, i, v: not p.gemm.activation or _activation(p) in map(str.lower, v),
    "ActivationComputeType": lambda p, i, v: not p.gemm.activation or type_name(p.accumulator) == v,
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
    # Block scales
    "MXBlockA": lambda p, i, v: _block_scale(p, 0)[0] == v,
    "MXBlockB": lambda p, i, v: _block_scale(p, 1)[0] == v,
    "DataTypeMXSA": lambda p, i, v: _block_scale(p, 0)[1] == v,
    "DataTypeMXSB": lambda p, i, v: _block_scale(p, 1)[1] == v,
}
