"""cuBLASLt's variants (algorithm configurations) for one Gemm: those that it suggests, has and accepts."""

import ctypes
import math
from contextlib import ExitStack
from ctypes import byref, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from kernelscope.core.gemm import CublasCall, Gemm
from kernelscope.gemm.cuda.cublas import Cublas
from kernelscope.gemm.cuda.executor import Executor, Operands
from kernelscope.gemm.cuda.layout import matrices
from kernelscope.gemm.cuda.wire import COMPUTE_CODES, TYPE_CODES

# CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE: split-K's partial sums stay in the compute type, and add in a fixed order.
EXACT_REDUCTION = 2

# Of cublasLtMatmulAlgoCapAttributes_t, cublasLtMatmulPreferenceAttributes_t and the numerical implementation flags.
_CAP_SPLIT_K, _CAP_REDUCTIONS, _CAP_SWIZZLE, _CAP_TILES = 0, 1, 2, 6
_CAP_MAX_CUSTOM, _CAP_STAGES, _CAP_NUMERICS, _CAP_ALIGNMENT_A = 7, 13, 15, 16
_PREFER_WORKSPACE, _PREFER_REDUCTIONS, _PREFER_ALIGNMENT_A = 1, 3, 5
_ACCUMULATES_F16, _READS_F16, _READS_BF16, _READS_TF32 = 1 << 8, 1 << 16, 2 << 16, 4 << 16


class Variant(NamedTuple):
    """An algorithm's configuration, ordered as cublasLtMatmulAlgoConfigAttributes_t. Journals store these names."""

    algo: int
    tile: int = 0
    split: int = 1
    reduction: int = 0
    swizzle: int = 0
    custom: int = 0
    stages: int = 0
    inner_shape: int = 0
    cluster: int = 0


class Accepted(NamedTuple):
    """A variant that can run the Gemm, as the library's own bytes."""

    variant: Variant
    algo: bytes
    workspace_bytes: int


@dataclass(frozen=True)
class Family:
    """One algorithm id's capabilities. `most_custom` is its CUSTOM_OPTION_MAX."""

    algo: int
    tiles: tuple[int, ...]
    stages: tuple[int, ...]
    most_custom: int
    can_swizzle: bool
    can_split: bool


class _Result(ctypes.Structure):
    _fields_ = (("algo", c_uint64 * 8), ("workspace", c_size_t), ("state", c_int), ("rest", c_int * 5))


def _attribute_bytes(attribute: int) -> int:
    return 2 if attribute >= Variant._fields.index("inner_shape") else 4


class Variants:
    """Asks the library about one Gemm. `lifetime` frees its descriptors."""

    def __init__(self, gemm: Gemm, cublas: Cublas, executor: Executor, lifetime: ExitStack) -> None:
        self._gemm, self._lt, self._handle = gemm, cublas.lt, cublas.handle
        # The library looks only at these pointers' alignment.
        pointers = Operands(bias=256 + (gemm.cublas or CublasCall()).alignment[4], scale_a=256, scale_b=256)
        self._descriptors = lifetime.enter_context(executor.descriptors(gemm, pointers))
        stored = matrices(gemm)
        self._matrices = (stored["a"], stored["b"], stored["c"], stored["d"])
        self._alignments = [x.alignment for x in self._matrices]
        if gemm.ldd != gemm.ldc:
            # With an even ldc and an odd ldd, cuBLASLt 13.1 suggests kernels that fault on a misaligned address.
            self._alignments[3] = math.gcd(self._alignments[3], gemm.ldd * stored["d"].itemsize)
        scale = "f16" if gemm.compute_type == "f16" else "f32"
        types = (scale, gemm.a_type, gemm.b_type, gemm.c_type, gemm.d_type)
        self._types = [COMPUTE_CODES[gemm.compute_type], *(TYPE_CODES[name] for name in types)]

    def suggestions(self, workspace_bytes: int, *, exact: bool = True) -> list[Accepted]:
        """Give the heuristic's choices, best first. Unless `exact`, they may add partial sums in 16 bits."""
        preference = c_void_p()
        self._lt.cublasLtMatmulPreferenceCreate(byref(preference))
        settings: dict[int, c_uint64 | c_uint32] = {_PREFER_WORKSPACE: c_uint64(workspace_bytes)}
        settings |= {
            _PREFER_ALIGNMENT_A + x: c_uint32(alignment) for x, alignment in enumerate(self._alignments)
        }
        if exact:
            settings[_PREFER_REDUCTIONS] = c_uint32(EXACT_REDUCTION)
        for attribute, value in settings.items():
            self._lt.cublasLtMatmulPreferenceSetAttribute(
                preference, attribute, byref(value), c_size_t(ctypes.sizeof(value))
            )
        results, count = (_Result * 16)(), c_int()
        self._lt.cublasLtMatmulAlgoGetHeuristic(
            self._handle, *self._descriptors, preference, 16, results, byref(count)
        )
        self._lt.cublasLtMatmulPreferenceDestroy(preference)
        return [
            Accepted(self._read(result.algo), bytes(result.algo), result.workspace)
            for result in results[: count.value]
            if not result.state and (not exact or self._keeps_precision(result.algo))
        ]

    @cached_property
    def families(self) -> dict[int, Family]:
        """List the algorithms for these types and alignments that keep the precision."""
        ids, count = (c_int * 256)(), c_int()
        self._lt.cublasLtMatmulAlgoGetIds(self._handle, *self._types, len(ids), ids, byref(count))
        found = {}
        for number in ids[: count.value]:
            algo = self._init_algo(number)
            if algo is not None and self._keeps_precision(algo) and self._is_aligned_for(algo):
                reduces_exactly = self._capability(algo, _CAP_REDUCTIONS) & EXACT_REDUCTION
                found[number] = Family(
                    algo=number,
                    tiles=self._capabilities(algo, _CAP_TILES) or (0,),
                    stages=self._capabilities(algo, _CAP_STAGES) or (0,),
                    most_custom=self._capability(algo, _CAP_MAX_CUSTOM),
                    can_swizzle=bool(self._capability(algo, _CAP_SWIZZLE)),
                    can_split=bool(reduces_exactly and self._capability(algo, _CAP_SPLIT_K)),
                )
        return found

    def from_hex(self, algo: str) -> Variant:
        """Read the variant of a stored algorithm."""
        return self._read((c_uint64 * 8).from_buffer_copy(bytes.fromhex(algo)))

    def check(self, variant: Variant) -> Accepted | None:
        """Ask whether a variant can run the Gemm."""
        algo = self._init_algo(variant.algo)
        if algo is None:
            return None
        for attribute, value in enumerate(variant[1:], 1):
            size = c_size_t(_attribute_bytes(attribute))
            if value and self._lt.cublasLtMatmulAlgoConfigSetAttribute(
                algo, attribute, byref(c_uint32(value)), size
            ):
                return None
        result = _Result()
        if self._lt.cublasLtMatmulAlgoCheck(self._handle, *self._descriptors, algo, byref(result)):
            return None
        # cublasLtMatmulAlgoCheck sees no pointers, so it cannot check their alignment.
        if any(
            self._capability(algo, _CAP_ALIGNMENT_A + x) > have for x, have in enumerate(self._alignments)
        ):
            return None
        return Accepted(variant, bytes(algo), result.workspace)

    def _init_algo(self, number: int) -> "ctypes.Array[c_uint64] | None":
        algo = (c_uint64 * 8)()
        return None if self._lt.cublasLtMatmulAlgoInit(self._handle, *self._types, number, algo) else algo

    def _read(self, algo: object) -> Variant:
        values = []
        for attribute in range(len(Variant._fields)):
            value, size = c_int(), c_size_t(_attribute_bytes(attribute))
            self._lt.cublasLtMatmulAlgoConfigGetAttribute(
                algo, attribute, byref(value), size, byref(c_size_t())
            )
            values.append(value.value)
        return Variant(*values)

    def _capability(self, algo: object, attribute: int) -> int:
        value, size = c_uint64(), c_size_t(8 if attribute == _CAP_NUMERICS else 4)
        self._lt.cublasLtMatmulAlgoCapGetAttribute(algo, attribute, byref(value), size, byref(c_size_t()))
        return value.value

    def _capabilities(self, algo: object, attribute: int) -> tuple[int, ...]:
        size = c_size_t()
        self._lt.cublasLtMatmulAlgoCapGetAttribute(algo, attribute, None, c_size_t(0), byref(size))
        values = (c_uint32 * (size.value // 4))()
        if size.value:
            self._lt.cublasLtMatmulAlgoCapGetAttribute(algo, attribute, values, size, byref(c_size_t()))
        return tuple(values)

    def _is_aligned_for(self, algo: object) -> bool:
        """Rule out a whole algorithm by its alignment, which saves checking its million variants."""
        return all(
            self._capability(algo, _CAP_ALIGNMENT_A + place)
            <= math.gcd(x.alignment, x.ld * x.itemsize * (x.columns > 1))
            for place, x in enumerate(self._matrices)
        )

    def _keeps_precision(self, algo: object) -> bool:
        forbidden = 0 if self._gemm.compute_type == "f16" else _ACCUMULATES_F16
        if self._gemm.a_type == "f32":
            forbidden |= _READS_F16 | _READS_BF16 | (0 if self._gemm.compute_type == "tf32" else _READS_TF32)
        return not self._capability(algo, _CAP_NUMERICS) & forbidden
