"""The kinds of kernel that Tensile builds, each with its own limits and parameters."""

from collections.abc import Callable
from typing import Any, NamedTuple

from kernelscope.core.gemm import TYPE_BITS
from kernelscope.gemm.tensile.problem import MX_BLOCK, Problem
from kernelscope.gemm.tensile.rules import WAVE, WIDEST_LOADS, Design, fit, load_widths
from kernelscope.gemm.tensile.target import architectures

LOAD_WIDTHS = ("GlobalReadVectorWidthA", "GlobalReadVectorWidthB")
_RDNA_WAVE = 32
# What is left of 256 beside addresses, temporaries and the epilogue.
_WMMA_REGISTERS = 224
_SWIZZLED_REGISTERS = 224


class Family(NamedTuple):
    """`fit` adapts a design so that it builds, if it can. `settings` take the place of the template's."""

    fit: Callable[[Problem, str, Design], Design | None]
    parameters: Callable[[Problem, str, Design], dict[str, Any]]
    settings: dict[str, list[Any]]


def family_of(problem: Problem, arch: str) -> Family:
    """Give the kind of kernel that serves a problem."""
    if problem.scale_ab == "block":
        return _MX
    if problem.extras.swizzle_a or problem.extras.swizzle_b:
        return _SWIZZLED
    return _WMMA if architectures()[arch].wmma_inputs else MFMA


def _fit_mfma(problem: Problem, arch: str, design: Design) -> Design | None:
    return fit(problem, arch, design.instruction, design.depth, design.lds_buffers, design.loads)


def _mfma_parameters(problem: Problem, arch: str, design: Design) -> dict[str, Any]:
    entry: dict[str, Any] = {}
    if not design.padded:
        entry |= {"LdsPadA": 0, "LdsPadB": 0}
    if not design.clustered:
        mfma = design.instruction
        entry |= {"ClusterLocalRead": 0, "LocalReadVectorWidth": mfma.m * mfma.k * mfma.blocks // WAVE}
    if design.loads != WIDEST_LOADS:
        widths = zip(LOAD_WIDTHS, load_widths(problem, arch, design), design.loads, strict=True)
        entry |= {name: width for name, width, limit in widths if limit * problem.element_bytes < 16}
    return entry


def _wmma_loads(problem: Problem, design: Design) -> list[int]:
    threads = _RDNA_WAVE * design.instruction.group_m * design.instruction.group_n
    shares = [edge * design.depth // threads for edge in design.instruction.macro_tile]
    return [min(8, limit, share & -share) for limit, share in zip(design.loads, shares, strict=True)]


def _fit_wmma(problem: Problem, arch: str, design: Design) -> Design | None:
    """RDNA has no accumulation registers, so the sums share the vector registers with the operands."""
    wmma, size, facts = design.instruction, problem.element_bytes, architectures()[arch]
    waves = wmma.group_m * wmma.group_n
    if waves > 4 or design.depth not in (32, 64, 128):
        return None
    registers, lds = wmma.tile_m * wmma.tile_n * wmma.m * wmma.n // _RDNA_WAVE, 0
    layouts = (problem.trans_a, not problem.trans_b)
    for edge, tile, along_k, width in zip(
        wmma.macro_tile, wmma[5:7], layouts, _wmma_loads(problem, design), strict=True
    ):
        # Elements that are not adjacent along k arrive one to a register.
        each = facts.wmma_inputs * size // 4 if along_k else facts.wmma_inputs
        registers += tile * each * design.depth // wmma.k
        # A load has an address and its data. One of less than a register needs more, to be packed.
        per_load = 1 + width * size // 4 if width * size >= 4 else 2 + 2 // size
        registers += edge * design.depth // (_RDNA_WAVE * waves * width) * per_load
        lds += edge * (design.depth * size + 32)
    return design if registers <= _WMMA_REGISTERS and lds * design.lds_buffers <= facts.lds_bytes else None


def _wmma_parameters(problem: Problem, arch: str, design: Design) -> dict[str, Any]:
    widths = dict(zip(LOAD_WIDTHS, _wmma_loads(problem, design), strict=True))
    return widths | {"LocalReadVectorWidth": architectures()[arch].wmma_inputs}


def _fit_swizzled(problem: Problem, arch: str, design: Design) -> Design | None:
    """The swizzled operand goes straight to registers, 16 bytes a load, in the order of a 16x16 MFMA."""
    mfma, size = design.instruction, problem.element_bytes
    if (mfma.m, mfma.blocks) != (16, 1) or design.depth < 4 * mfma.k or mfma.threads > 4 * WAVE:
        return None
    side = int(problem.extras.swizzle_b)
    direct, staged, edge = mfma[5 + side], mfma[6 - side], mfma.macro_tile[1 - side]
    per_tile = design.depth * size * mfma.m // (4 * WAVE)
    loads, rest = divmod(edge * design.depth * size, 16 * mfma.threads)
    # Two sets of the direct operand with their addresses, one of the other, and its loads on their way to LDS.
    registers = direct * per_tile * 9 // 4 + staged * per_tile + 5 * loads
    fits = not rest and registers <= _SWIZZLED_REGISTERS and mfma.tile_m * mfma.tile_n <= 64
    lds = edge * (design.depth * size + 32) * design.lds_buffers
    return design if fits and lds <= architectures()[arch].lds_bytes else None


def _swizzled_parameters(problem: Problem, arch: str, design: Design) -> dict[str, Any]:
    side, width = "B" if problem.extras.swizzle_b else "A", 16 // problem.element_bytes
    widths = dict.fromkeys((*LOAD_WIDTHS, "LocalReadVectorWidth"), width)
    return {f"DirectToVgpr{side}": True, f"VectorWidth{side}": 1, **widths}


def _halves_depth(problem: Problem, design: Design) -> bool:
    """For this tile Tensile stages MXFP8 half a DepthU at a time. AMD tests that with one-deep prefetch."""
    return problem.a_type == "f8e4m3" and (*design.instruction.macro_tile, design.depth) == (256, 256, 256)


def _fit_mx(problem: Problem, arch: str, design: Design) -> Design | None:
    """Scales come in blocks of 32 rows by 256 along k, and a wave fetches its own with one load."""
    mfma = design.instruction
    if mfma[:4] != (16, 16, 128, 1) or design.depth not in (256, 512) or mfma.threads != 4 * WAVE:
        return None
    if mfma.tile_m % 2 or mfma.tile_n % 2 or mfma.tile_m * mfma.tile_n > 64:
        return None
    scales = design.depth // MX_BLOCK
    row_bytes = design.depth * TYPE_BITS[problem.a_type] // 8 + scales
    fits = 2 * sum(mfma.macro_tile) * row_bytes <= architectures()[arch].lds_bytes or _halves_depth(
        problem, design
    )
    return design if fits and max(mfma.macro_tile) * scales <= 16 * mfma.threads else None


MFMA = Family(_fit_mfma, _mfma_parameters, {})
_WMMA = Family(
    _fit_wmma,
    _wmma_parameters,
    {
        "WavefrontSize": [_RDNA_WAVE],
        "VectorWidthA": [1],
        "VectorWidthB": [1],
        "WorkGroupMappingXCCGroup": [-1],
    },
)
_SWIZZLED = Family(_fit_swizzled, _swizzled_parameters, {})
_MX = Family(
    _fit_mx,
    lambda problem, arch, design: {"PrefetchGlobalRead": 1} if _halves_depth(problem, design) else {},
    {"UseSubtileImpl": [True], "DirectToLds": [1], "1LDSBuffer": [0], "StaggerU": [0], "SourceSwap": [False]},
)
