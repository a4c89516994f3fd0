"""What a chosen solution launches: its grid, the work lost to padding, and its helper kernels."""

import re
from math import prod

import msgspec

from kernelscope.gemm.tensile.selection import stream_k
from kernelscope.gemm.tensile.selection.problem import TYPES, Machine, Problem
from kernelscope.gemm.tensile.selection.schema import Solution

# The signals by which a kernel's own workgroups sum split-K's parts.
SYNCHRONIZER_SIZE = 409_600 * 16
_MATRIX_STEP = re.compile(r"_MI\d+x\d+x([1-9]\d{0,3})x\d+")


class Tiling(msgspec.Struct, frozen=True, kw_only=True):
    """How a kernel covers a problem. Sizes are m, n, k. What is settled only at run time is None."""

    tile: tuple[int, int]
    splits_of_k: int | None
    workgroups: int | None
    workgroup_size: int
    padded: tuple[int, int, int]
    padded_flops: int
    # The share of `padded_flops` that is spent on padding.
    wasted: float
    # For Stream-K, the workgroups that ROCm 7.2 launches. Other releases count otherwise.
    predicted_workgroups: int | None = None


def tile_count(solution: Solution, problem: Problem) -> int:
    """How many macro tiles cover the result."""
    (m, n, batch, _), tile = problem.sizes, solution.size_mapping.macro_tile
    return -(-m // tile[0]) * -(-n // tile[1]) * batch


def splits(solution: Solution, problem: Problem, machine: Machine) -> int | None:
    """The split-K factor: Tensile's GlobalSplitU. For -1, hipBLASLt splits until the GPU is full."""
    mapping = solution.size_mapping
    if mapping.global_split_u >= 0:
        return max(mapping.global_split_u, 1)
    if not machine.compute_units or mapping.depth_u < 1:
        return None
    tiles = max(tile_count(solution, problem), 1)
    signals = mapping.synchronizer_size_per_wg * tiles * problem.gemm.batch
    if mapping.global_accumulation == 3 and signals > SYNCHRONIZER_SIZE:
        return 1
    return max(1, min(machine.compute_units // tiles, problem.gemm.k // mapping.depth_u // 3))


def workspace_bytes(solution: Solution, problem: Problem, machine: Machine) -> int:
    """How much workspace split-K's partial sums need. Stream-K makes do with what there is."""
    m, n, batch, _ = problem.sizes
    once = m * n * batch * solution.size_mapping.workspace_size_per_elem_c
    if solution.size_mapping.is_stream_k:
        return 0
    parts = splits(solution, problem, machine) or 1
    # rocBLAS's figure has the number of parts in it already.
    return once * parts * (parts > 1) if problem.hipblaslt else once


def stream_k_grid(solution: Solution, problem: Problem, machine: Machine) -> stream_k.Grid | None:
    """Predict the grid of one of hipBLASLt's Stream-K kernels."""
    mapping, tiles = solution.size_mapping, tile_count(solution, problem)
    if not (
        mapping.stream_k and problem.hipblaslt and machine.compute_units and tiles and mapping.depth_u > 0
    ):
        return None
    tile_bytes = prod(mapping.macro_tile[:2]) * mapping.workspace_size_per_elem_c
    iterations = -(-problem.gemm.k // mapping.depth_u)
    grid = stream_k.grid(
        tiles,
        iterations,
        machine.compute_units,
        mapping.occupancy,
        tile_bytes,
        may_be_parallel=not mapping.custom_kernel,
    )
    # Without room for the partial sums, each tile gets a workgroup of its own.
    has_partials = grid.parallel or tiles % grid.workgroups
    return stream_k.Grid(tiles) if has_partials and grid.workgroups * tile_bytes > problem.workspace else grid


def tiling(solution: Solution, problem: Problem, machine: Machine) -> Tiling:
    """Round the problem up to whole tiles, and k to whole matrix instructions."""
    mapping, (m, n, batch, k) = solution.size_mapping, problem.sizes
    named = _MATRIX_STEP.search(solution.kernel)
    k_step = (
        mapping.matrix_instruction[2]
        if len(mapping.matrix_instruction) > 2
        else int(named[1])
        if named
        else 1
    )
    steps = (*mapping.macro_tile[:2], max(k_step, 1))
    counts = [-(-size // step) for size, step in zip((m, n, k), steps, strict=True)]
    padded = (counts[0] * steps[0], counts[1] * steps[1], counts[2] * steps[2])
    parts = splits(solution, problem, machine)
    fixed_grid = parts and not mapping.is_stream_k and not mapping.persistent_kernel
    predicted = stream_k_grid(solution, problem, machine)
    return Tiling(
        tile=mapping.macro_tile[:2],
        splits_of_k=parts,
        workgroups=counts[0] * counts[1] * batch * (parts or 1) if fixed_grid else None,
        workgroup_size=prod(mapping.work_group),
        padded=padded,
        padded_flops=msgspec.structs.replace(problem.gemm, m=padded[0], n=padded[1], k=padded[2]).flops,
        wasted=1 - m * n * k / prod(padded) if prod(padded) else 0,
        predicted_workgroups=predicted.workgroups if predicted else None,
    )


def helpers(solution: Solution, problem: Problem, machine: Machine) -> dict[str, list[str]]:
    """Name the kernels that run `before` and `after`. Each has a list of spellings, the newest first."""
    mapping, parts = solution.size_mapping, splits(solution, problem, machine) or 1
    if (grid := stream_k_grid(solution, problem, machine)) and grid.parallel:
        return {
            "after": [_hipblaslt_sum(solution, problem, grid.workgroups // tile_count(solution, problem))]
        }
    if mapping.is_stream_k or (problem.hipblaslt and (parts == 1 or mapping.global_accumulation == 3)):
        return {}
    output = f"Cijk_{_letters(problem.gemm.d_type)}" + "_GB" * (not solution.problem_type.strided_batched)
    found = {}
    if parts > 1 and mapping.global_accumulation != 2:
        found["before"] = [output + "_GA" * bool(mapping.global_accumulation)]
    if mapping.global_accumulation and problem.hipblaslt:
        found["after"] = [_hipblaslt_sum(solution, problem, parts)]
    elif mapping.global_accumulation:
        variant = _rocblas_variant(problem, machine, parts if mapping.global_accumulation == 2 else 1)
        found["after"] = [f"{output}_PostGSU{variant}", f"{output}_PostGSU"]
    return found


def _rocblas_variant(problem: Problem, machine: Machine, parts: int) -> str:
    """Name the unrolling, vector width and threads per element of split-K's reduction kernel."""
    if problem.accumulator not in ("f32", "f64"):
        return ""
    elements, threads = prod(problem.sizes[:3]), 256 * (machine.compute_units or 0)
    width = 2 if elements > 2 * threads and problem.gemm.m % 2 == 0 else 1
    sharing = max(1, min(4, parts // 32)) if parts & (parts - 1) == 0 else 1
    while sharing > 1 and elements * sharing // width > threads:
        sharing //= 2
    if sharing == 2 and problem.accumulator == "f32":
        sharing = 1
    unroll = 16 * sharing
    unrolled = f"{parts % unroll or unroll}" + f"_mod{unroll}" * (parts > unroll) if parts > 1 else ""
    return unrolled + "_VW2" * (width == 2) + f"_R{sharing}" * (sharing > 1)


def _hipblaslt_sum(solution: Solution, problem: Problem, parts: int) -> str:
    built, gemm = solution.problem_type, problem.gemm
    partial = {"i8": "I", "i32": "I", "f64": "D"}.get(gemm.a_type, "S")
    width = 1
    if prod(problem.sizes[:3]) > 2048:
        width = 4 if gemm.m % 4 == 0 and gemm.a_type != "f64" else 2 if gemm.m % 2 == 0 else 1
    words = {
        f"Cijk_{partial}{_letters(gemm.d_type)}": True,
        "GG": built.grouped_gemm,
        f"Bias{_letters(gemm.bias_type or problem.accumulator)}": built.use_bias and not built.use_gradient,
        ("Grad" if built.use_gradient else "Aux")
        + _letters(problem.extras.aux_type or gemm.d_type): built.use_e,
        ("A" if built.activation_type == "All" else "HA") + partial: built.activation_type != "None",
        "ScaleABVec" if built.use_scale_ab == "Vector" else "ScaleAB": built.use_scale_ab,
        "ScaleCD": built.use_scale_cd,
        "ScaleAlphaVec": built.use_scale_alpha_vec,
        f"PostGSU{min(1 << (parts - 1).bit_length(), solution.size_mapping.global_split_u_pgr)}": True,
        f"VW{width}": True,
    }
    return "_".join(word for word, present in words.items() if present)


def _letters(kind: str) -> str:
    return TYPES.get(kind, ("", "?"))[1]
