"""Which kernels Tensile accepts: by its parameter check, when it derives a solution, and when it writes code.

The figures assume the settings of our template and of AMD's: automatic vector widths and padding, two-deep
global prefetch, and one address register for each load.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from kernelscope.core.gemm import TYPE_BITS
from kernelscope.gemm.tensile.problem import Problem, Size
from kernelscope.gemm.tensile.target import architectures

WAVE = 64
MAX_WAVE_TILE = 32
WAVE_GROUPS = (1, 2, 4)
# A kernel refuses a k that leaves less than this to each part of split-K.
LEAST_K_PER_SPLIT = 32
_REGISTERS = 256
# Addresses and temporaries.
_FIXED_REGISTERS = 8
_MANY_LOADS = 48
# The most elements in one global load of A and of B.
Loads = tuple[int, int]
WIDEST_LOADS = (16, 16)


class Instruction(NamedTuple):
    """Tensile's nine-number MatrixInstruction: an MFMA, and how a work group repeats it."""

    m: int
    n: int
    k: int
    blocks: int
    blocks_m: int
    tile_m: int
    tile_n: int
    group_m: int
    group_n: int

    @property
    def macro_tile(self) -> tuple[int, int]:
        """The part of the result that one work group computes."""
        blocks_n = self.blocks // self.blocks_m
        return (
            self.m * self.blocks_m * self.tile_m * self.group_m,
            self.n * blocks_n * self.tile_n * self.group_n,
        )

    @property
    def threads(self) -> int:
        """The size of a work group."""
        return WAVE * self.group_m * self.group_n


class Design(NamedTuple):
    """The parameters that decide whether a kernel fits the hardware."""

    instruction: Instruction
    depth: int
    # Padding avoids bank conflicts, and costs LDS.
    padded: bool = True
    # ClusterLocalRead holds all of a loop's operands in registers at once, which allows wide reads.
    clustered: bool = True
    lds_buffers: int = 1
    loads: Loads = WIDEST_LOADS


def loads_for(problem: Problem, sizes: Sequence[Size]) -> Loads:
    """Limit the loads to the sizes: a kernel refuses a side that is shorter than one load along it."""
    m, n = min(size.m for size in sizes), min(size.n for size in sizes)
    sides = (16 if problem.trans_a else m, n if problem.trans_b else 16)
    a, b = (1 << min(side, 16).bit_length() - 1 for side in sides)
    return a, b


@lru_cache(maxsize=1 << 16)
def fit(
    problem: Problem,
    arch: str,
    instruction: Instruction,
    depth: int,
    buffers: int = 1,
    loads: Loads = WIDEST_LOADS,
) -> Design | None:
    """Find the design that builds, giving up padding or clustered reads only where it must."""
    if sum(instruction.macro_tile) * depth * problem.element_bytes > architectures()[arch].lds_bytes:
        return None
    for padded, clustered in ((True, True), (True, False), (False, True), (False, False)):
        design = Design(instruction, depth, padded, clustered, buffers, loads)
        if not clustered and _seldom_builds_unclustered(problem, arch, design):
            continue
        if not derivation_fault(problem, arch, design) and not register_fault(problem, arch, design):
            return design
    return None


def _seldom_builds_unclustered(problem: Problem, arch: str, design: Design) -> bool:
    """A long loop of few MFMAs has no time to read LDS, and many loads take more registers than we count."""
    instruction = design.instruction
    if design.depth >= 8 * instruction.k and instruction.tile_m * instruction.tile_n <= 4:
        return True
    sides = zip(instruction.macro_tile, load_widths(problem, arch, design), strict=True)
    loads = sum(edge * design.depth // (instruction.threads * width) for edge, width in sides)
    return (
        loads > _MANY_LOADS
        and registers(problem, arch, design)[0] + loads // 2 > _REGISTERS - _FIXED_REGISTERS
    )


def derivation_fault(problem: Problem, arch: str, design: Design) -> str | None:
    """Say why Tensile would refuse a design before it writes any code, if it would."""
    instruction, facts = design.instruction, architectures()[arch]
    if max(instruction.tile_m, instruction.tile_n) > MAX_WAVE_TILE:
        return f"a wave tile is over {MAX_WAVE_TILE}"
    if instruction.group_m not in WAVE_GROUPS or instruction.group_n not in WAVE_GROUPS:
        return "a wave group is not 1, 2 or 4"
    known = facts.instructions.get(problem.unit, []) + facts.rare_instructions.get(problem.unit, [])
    if instruction[:4] not in known:
        return f"{arch} has no such instruction for {problem.math}"
    if design.depth % instruction.k:
        return "DepthU is no multiple of the instruction's k"
    if any(edge * design.depth % instruction.threads for edge in instruction.macro_tile):
        return "DepthU is too small to give every thread a load"
    read_width = _read_width(problem, arch, design)
    if design.depth == instruction.k and read_width > _inputs_per_thread(instruction):
        return "one iteration is too few for wide reads from LDS"
    _, b = _operands(problem, design)
    if not b.along_k and instruction.n % _load_width(b, design, read_width):
        return "a load of B is wider than the instruction"
    if lds_bytes(problem, arch, design) > facts.lds_bytes:
        return "it needs more LDS than there is"
    return None


def stagger_fits(problem: Problem, depth: int, stride: int) -> bool:
    """Tell whether StaggerU may be above 0 with this StaggerUStride."""
    return stride == -1 or stride >= depth * problem.element_bytes


def register_fault(problem: Problem, arch: str, design: Design) -> str | None:
    """Say why a design's code would not fit the register files, if it would not."""
    vector, accumulators = registers(problem, arch, design)
    # Four waves each have a SIMD's whole file. More must share it.
    waves_per_simd = max(1, design.instruction.threads // (4 * WAVE))
    if vector > _REGISTERS or (vector + accumulators) * waves_per_simd > 2 * _REGISTERS:
        return f"it needs {vector} vector registers and {accumulators} accumulators"
    return None


class _Operand(NamedTuple):
    edge: int
    wave_tile: int
    # In LDS as in memory, its elements lie next to each other along k.
    along_k: bool
    stored_bytes: int
    widest_load: int


def _operands(problem: Problem, design: Design) -> tuple[_Operand, _Operand]:
    instruction, (a, b) = design.instruction, design.loads
    rows, columns = instruction.macro_tile
    return (
        _Operand(rows, instruction.tile_m, problem.trans_a, TYPE_BITS[problem.a_type] // 8, a),
        _Operand(columns, instruction.tile_n, not problem.trans_b, TYPE_BITS[problem.b_type] // 8, b),
    )


def _inputs_per_thread(instruction: Instruction) -> int:
    return instruction.m * instruction.k * instruction.blocks // WAVE


def _vector_width(operand: _Operand, element_bytes: int) -> int:
    return min(16 // element_bytes, operand.wave_tile & -operand.wave_tile)


def _load_width(operand: _Operand, design: Design, read_width: int) -> int:
    """The elements in one global load."""
    widest = min(16 // operand.stored_bytes, read_width if operand.along_k else 16, operand.widest_load)
    per_thread = operand.edge * design.depth // design.instruction.threads
    return max(1, min(widest, per_thread & -per_thread))


def load_widths(problem: Problem, arch: str, design: Design) -> list[int]:
    """Give GlobalReadVectorWidthA and B."""
    read_width = _read_width(problem, arch, design)
    return [_load_width(operand, design, read_width) for operand in _operands(problem, design)]


def _read_width(problem: Problem, arch: str, design: Design) -> int:
    """The elements in one read from LDS: 16 bytes, unless that leaves too few iterations or no LDS."""
    needed = _inputs_per_thread(design.instruction)
    if not design.clustered or (problem.trans_b and not problem.trans_a):
        return needed
    width = max(needed, 16 // problem.element_bytes)
    if width > needed and design.depth // design.instruction.k <= width // needed:
        width //= 2
    if width > needed and _lds_at(problem, design, width) > architectures()[arch].lds_bytes:
        width //= 2
    return width


def lds_bytes(problem: Problem, arch: str, design: Design) -> int:
    """The LDS that a work group needs."""
    one = _lds_at(problem, design, _read_width(problem, arch, design))
    # A second buffer starts at a power of two.
    return one if design.lds_buffers == 1 else one + (1 << (one - 1).bit_length())


def _lds_at(problem: Problem, design: Design, read_width: int) -> int:
    size, total = problem.element_bytes, 0
    square_16 = design.instruction.m == 16 and design.instruction.blocks == 1
    for operand in _operands(problem, design):
        vector = _vector_width(operand, size)
        if operand.along_k:
            doubled = square_16 and read_width * size in (4, 16)
            pad = max(_load_width(operand, design, read_width), read_width * (1 + doubled)) * size
            interval = _round_up(design.depth * size * vector, 128)
        else:
            interval = operand.edge * size * read_width
            pad = (16 * vector * size + interval) % 128 if square_16 else 0
        bare = operand.edge * design.depth * size
        total += _round_up(bare + bare * pad * design.padded // interval, 256)
    return total


def registers(problem: Problem, arch: str, design: Design) -> tuple[int, int]:
    """Estimate a thread's vector registers and its accumulators. Those past 256 take vector registers."""
    instruction, size = design.instruction, problem.element_bytes
    read_width, needed = _read_width(problem, arch, design), _inputs_per_thread(instruction)
    iterations = design.depth // instruction.k
    buffers = iterations if design.clustered else min(iterations, 2)
    vector = _FIXED_REGISTERS
    for operand in _operands(problem, design):
        loaded = operand.edge * design.depth // instruction.threads
        width = _load_width(operand, design, read_width)
        vector += loaded // width * (1 + -(-width * max(size, operand.stored_bytes) // 4))
        packed = operand.wave_tile * -(-needed * size // 4)
        together = _vector_width(operand, size)
        if operand.along_k or size >= 4:
            vector += packed * buffers
        elif together == 1:
            # Narrow elements that are not adjacent along k arrive one to a register, and are then packed.
            vector += packed * buffers * 4 // size
        else:
            vector += packed + -(-together * size // 4) * operand.wave_tile // together * buffers * needed
    rows, columns = instruction.macro_tile
    accumulators = rows * columns // instruction.threads * (2 if size == 8 else 1)
    return vector + max(0, accumulators - _REGISTERS), min(accumulators, _REGISTERS)


def _round_up(value: int, step: int) -> int:
    return -(-value // step) * step
