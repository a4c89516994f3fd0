"""The further parameters that pay on gfx950. Each is tried on the likeliest candidates, alone and with the rest."""

from collections.abc import Sequence

from kernelscope.gemm.tensile.config import Entry
from kernelscope.gemm.tensile.families import LOAD_WIDTHS
from kernelscope.gemm.tensile.problem import Problem, Size
from kernelscope.gemm.tensile.rules import fit, lds_bytes, load_widths, registers
from kernelscope.gemm.tensile.space import STREAM_K, Candidate
from kernelscope.gemm.tensile.target import Target

_VECTOR_REGISTERS = 256
# A result of this many elements outgrows L2, so caching it only evicts the operands.
_LARGE_RESULT = 1 << 20
_NON_TEMPORAL = 4


def refinements(problem: Problem, sizes: Sequence[Size], target: Target, candidate: Candidate) -> list[Entry]:
    """Give the changes that are worth trying on a candidate."""
    design, arch = candidate.design, target.arch
    found: list[Entry] = []
    if candidate.split == STREAM_K and 1 < target.xccs <= 8:
        found.append({"StreamKXCCMapping": target.xccs, "WorkGroupMappingXCC": 1})
    if sum(registers(problem, arch, design)) <= _VECTOR_REGISTERS:
        found.append({"MIArchVgpr": True})
    if max(size.m * size.n * size.batch for size in sizes) >= _LARGE_RESULT:
        found.append({"NonTemporalC": _NON_TEMPORAL, "NonTemporalD": _NON_TEMPORAL})
    if problem.element_bytes == 2 and (problem.trans_b or not problem.trans_a):
        found.append({"LDSTrInst": True, "ClusterLocalRead": 0})
    found += [{name: value for entry in found for name, value in entry.items()}] * (len(found) > 1)

    widths = load_widths(problem, arch, design)
    is_plain = problem.a_type == problem.b_type and design.padded and design.clustered
    if is_plain and min(widths) * problem.element_bytes == 16:
        # Tensile has main-loop schedules for such kernels, and takes one by itself where the tile has one.
        if 2 * lds_bytes(problem, arch, design) <= target.facts.lds_bytes:
            found.append(
                (found[-1] if found else {})
                | {"DirectToLds": 1, "1LDSBuffer": 0}
                | dict(zip(LOAD_WIDTHS, widths, strict=True))
            )
        dword = max(1, 4 // problem.element_bytes)
        narrow = design._replace(loads=(dword, dword))
        if fit(problem, arch, design.instruction, design.depth, design.lds_buffers, narrow.loads) == narrow:
            found.append(dict.fromkeys(LOAD_WIDTHS, dword))
    return found
