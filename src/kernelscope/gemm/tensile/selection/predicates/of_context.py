"""The predicates that also look at the GPU or at their solution."""

from collections.abc import Callable
from math import prod
from typing import Any

from kernelscope.gemm.hipblaslt.workspace import MAX_SPLIT_WORKSPACE
from kernelscope.gemm.tensile.selection import chips, launches
from kernelscope.gemm.tensile.selection.predicates.context import Context, Unknown
from kernelscope.gemm.tensile.selection.predicates.of_problem import tiles
from kernelscope.gemm.tensile.selection.schema import Solution

_OLD_SYNCHRONIZER_SIZE = 409_600
# The compute units of an MI300A, an MI308X and the partitions.
_PARTS_OF_GFX942 = (20, 38, 64, 80, 228)


def _unit_count(context: Context, value: int) -> bool:
    machine = context.machine
    if machine.compute_units is None:
        raise Unknown("the number of compute units. Give it with --cus")
    if machine.units_assumed:
        doubt = f"The library has logic of its own for {value} compute units"
        context.doubts[f"{doubt}, and {machine.compute_units} are assumed. Give yours with --cus."] = None
    return machine.compute_units == value


def _is_apu(context: Context, value: int) -> bool:
    machine = context.machine
    if machine.chip_id:
        return (machine.chip_id == chips.MI300A) == value
    apu = machine.processor == "gfx942" and machine.compute_units == 228
    if machine.processor == "gfx942" and (machine.units_assumed or machine.compute_units not in (228, 304)):
        doubt = "The library has logic of its own for the MI300A, and another GPU is assumed."
        context.doubts[f"{doubt} Name yours with --arch."] = None
    return apu == value


def _chip_fits(context: Context, value: int) -> bool:
    if context.machine.chip_id is None and value != chips.MI350X:
        doubt = "The library has logic of its own for some gfx950 chips, and an MI350X is assumed."
        context.doubts[f"{doubt} Name yours with --arch."] = None
    return chips.takes_logic_of(context.machine.chip_id or chips.MI350X, value)


def _types_equal(context: Context, value: list[str]) -> bool:
    if len(value) not in (4, 5, 6):
        raise Unknown(f"a TypesEqual of {len(value)} types, which we do not know")
    ours = context.problem.type_names(len(value))
    if context.machine.processor.startswith("gfx94"):
        # This GPU has only the fnuz formats, which logs and older libraries call plain f8 and bf8.
        ours, value = ([name.removesuffix("_fnuz") for name in names] for names in (ours, value))
    return ours == value


def _solution_in(context: Context) -> Solution:
    if context.solution is None:
        raise Unknown("a solution's predicate outside a solution")
    return context.solution


def _chiplets_fit(context: Context, value: list[int]) -> bool:
    machine = context.machine
    if value[0] in (1, -1):
        return True
    if machine.processor == "gfx942" and machine.compute_units in _PARTS_OF_GFX942:
        # On such a GPU, a solution that was tuned for no particular size runs without its mapping.
        tuned_for = _solution_in(context).hardware_predicate
        if tuned_for and tuned_for.type == "AMDGPU" and tuned_for.value["type"] == "Processor":
            return True
    group = machine.compute_units if value[1] == -1 else value[1]
    if group is None:
        raise Unknown("the number of compute units. Give it with --cus")
    return value[0] & (value[0] - 1) == 0 and group % value[0] == 0


def _workspace_fits(context: Context, value: Any) -> bool:
    problem, solution = context.problem, _solution_in(context)
    needed = launches.workspace_bytes(solution, problem, context.machine)
    if launches.splits(solution, problem, context.machine) is None:
        context.doubts["A kernel sizes its workspace at run time. The workspace is taken to be enough."] = (
            None
        )
    return needed <= problem.workspace and not (problem.hipblaslt and needed > MAX_SPLIT_WORKSPACE)


def _launch_fits(context: Context, value: Any) -> bool:
    solution = _solution_in(context)
    groups = launches.tile_count(solution, context.problem) * max(solution.size_mapping.global_split_u, 1)
    return solution.size_mapping.is_stream_k or groups * prod(solution.size_mapping.work_group) < 1 << 32


def _synchronizer_fits(context: Context, value: list[int]) -> bool:
    signals = tiles(context.problem, value) * prod(value[2:5]) * context.problem.gemm.batch
    if value[5:] in ([1], [-1]) or signals <= _OLD_SYNCHRONIZER_SIZE:
        return True
    if signals <= launches.SYNCHRONIZER_SIZE:
        context.doubts["A kernel's SynchronizerSizeCheck holds in some releases, and fails in others."] = None
    return len(value) > 5 and signals <= launches.SYNCHRONIZER_SIZE


OF_CONTEXT: dict[str, Callable[[Context, Any], bool]] = {
    "Processor": lambda c, v: c.machine.processor == v,
    "TargetProcessor": lambda c, v: (
        c.machine.processor == v or (v == "gfx900" and c.machine.processor != "gfx803")
    ),
    "CUCount": _unit_count,
    "IsAPU": _is_apu,
    "PciChipId": _chip_fits,
    "TypesEqual": _types_equal,
    "WorkgroupMappingXCCCheck": _chiplets_fit,
    "WorkspaceCheck": _workspace_fits,
    "LaunchLimits": _launch_fits,
    "SynchronizerSizeCheck": _synchronizer_fits,
}
