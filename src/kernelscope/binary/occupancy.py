"""How many of a kernel's blocks fit on a multiprocessor at once, and what stops more."""

import re
from dataclasses import dataclass
from functools import cache

import msgspec

from kernelscope.binary import amdgpu, cubin
from kernelscope.binary.elf import Elf
from kernelscope.binary.triton_cache import triton_metadata
from kernelscope.core.kernel import Kernel
from kernelscope.core.stored import load_table

_SIMDS_PER_UNIT = 4
_ASSUMED_THREADS = 256
_HIP_DEFAULT_LIMIT = 1024
# Up to gfx9: with at most so many SGPRs a wave, so many waves fit on a SIMD.
_WAVES_BY_SGPRS = ((80, 10), (88, 9), (100, 8), (1 << 62, 7))


@dataclass(frozen=True)
class LaunchConfig:
    """What is known of how a kernel is started. `shared_bytes` counts static and dynamic memory."""

    threads: int | None = None
    shared_bytes: int | None = None


class Occupancy(msgspec.Struct, frozen=True, kw_only=True):
    """The most that one `unit` can run at once. Waves are warps on NVIDIA."""

    unit: str
    blocks: int
    waves: int
    max_waves: int
    limited_by: list[str]
    threads: int
    registers: int
    shared_bytes: int
    assumptions: list[str]


class _Unit(msgspec.Struct, frozen=True):
    targets: list[str]
    waves_per_simd: int
    blocks: int
    registers: int
    register_step: int
    shared_kib: int
    shared_step: int
    shared_reserved: int = 0


@cache
def _units() -> dict[str, _Unit]:
    table = load_table("kernelscope.binary", "occupancy.toml", dict[str, list[_Unit]])
    return {target: unit for unit in table["unit"] for target in unit.targets}


def occupancy(kernel: Kernel, code: Elf, launch: LaunchConfig) -> Occupancy | None:
    """Work out the theoretical occupancy, or None for a target whose limits we do not know."""
    unit = _units().get(re.sub(r":.*|(?<=_\d\d)[af]$|(?<=_\d\d\d)[af]$", "", kernel.arch))
    if kernel.is_amd:
        registers, wave_size = amdgpu.allocation(code, kernel.name)
        stated = None if kernel.max_threads == _HIP_DEFAULT_LIMIT else kernel.max_threads
    else:
        registers, wave_size, stated = kernel.registers or 0, 32, cubin.thread_limit(code, kernel.name)
    if not unit or not registers:
        return None
    assumptions = []
    triton = triton_metadata(kernel) if launch.shared_bytes is None else None
    # NVIDIA's code states its own block size, which counts the warps that warp specialization adds.
    if triton and (kernel.is_amd or not stated):
        stated = triton.num_warps * wave_size
    threads = max(1, launch.threads or stated or _ASSUMED_THREADS)
    if not launch.threads and not stated:
        assumptions.append(f"{threads} threads a block")
    shared = launch.shared_bytes
    if shared is None:
        # From sm_90 on, a cubin's figure has the reserved bytes in it.
        counted = not kernel.is_amd and int(re.sub(r"\D", "", kernel.arch)) >= 90
        shared = max(0, (kernel.shared_bytes or 0) - unit.shared_reserved * counted)
        if triton:
            shared += triton.shared
        else:
            assumptions.append("no dynamic LDS" if kernel.is_amd else "no dynamic shared memory")
    block_waves = -(-threads // wave_size)
    limits = _limits(kernel, unit, block_waves, registers, wave_size, shared)
    blocks, max_waves = min(limits.values()), _SIMDS_PER_UNIT * unit.waves_per_simd
    full = blocks * block_waves == max_waves
    return Occupancy(
        unit="WGP" if amdgpu.is_rdna(kernel.arch) else "CU" if kernel.is_amd else "SM",
        blocks=blocks,
        waves=blocks * block_waves,
        max_waves=max_waves,
        limited_by=[] if full else [name for name, limit in limits.items() if limit == blocks],
        threads=threads,
        registers=registers,
        shared_bytes=shared,
        assumptions=assumptions,
    )


def _limits(
    kernel: Kernel, unit: _Unit, block_waves: int, registers: int, wave_size: int, shared: int
) -> dict[str, int]:
    """Count the blocks that each resource has room for."""
    rdna = amdgpu.is_rdna(kernel.arch)
    halved = 2 if rdna and wave_size == 64 else 1
    simd_waves = {
        "block size": unit.waves_per_simd,
        "registers": unit.registers // halved // _round_up(registers, unit.register_step // halved),
    }
    if kernel.is_amd and not rdna:
        used = kernel.scalar_registers or 0
        simd_waves["scalar registers"] = next((waves for most, waves in _WAVES_BY_SGPRS if used <= most), 0)
    limits = {name: _SIMDS_PER_UNIT * waves // block_waves for name, waves in simd_waves.items()}
    if taken := _round_up(shared + unit.shared_reserved, unit.shared_step):
        limits["LDS" if kernel.is_amd else "shared memory"] = unit.shared_kib * 1024 // taken
    # On AMD this limit is the barriers', which a block of one wave does not need.
    if block_waves > 1 or not kernel.is_amd:
        limits["the limit on blocks"] = unit.blocks
    return limits


def _round_up(value: int, step: int) -> int:
    return -(-value // step) * step
