"""The GPU and the Tensile version that a config is written for."""

import logging
import os
from functools import cache
from typing import Literal, NamedTuple

import msgspec

from kernelscope.core.environment import Gpu
from kernelscope.core.errors import InputError
from kernelscope.core.stored import load_table
from kernelscope.core.targets import Device, device_for, devices, find_device, parse_arch
from kernelscope.gemm.amd_gpus import amd_gpus
from kernelscope.gemm.hipblaslt.workspace import PYTORCH_WORKSPACE

Mfma = tuple[int, int, int, int]
# The Tensile of ROCm 6.4, or that of ROCm 7 and later.
Version = Literal["6.4", "current"]

# Tensile stops at any other WorkGroupMappingXCC.
_XCC_COUNTS = (1, 2, 4, 8, 16, 32)
_MAX_CUS = 1024


class Architecture(msgspec.Struct, frozen=True):
    """A table of architectures.toml."""

    schedule: str
    device_names: list[str]
    lds_bytes: int
    full_cus: int
    instructions: dict[str, list[Mfma]]
    rare_instructions: dict[str, list[Mfma]] = {}
    cus_per_xcc: tuple[int, ...] = ()
    stream_k: bool = False
    chips: dict[str, str] = {}
    wmma_inputs: int = 0
    nominal: Device | None = None


@cache
def architectures() -> dict[str, Architecture]:
    """Describe each target that can be tuned for."""
    return load_table("kernelscope.gemm.tensile", "architectures.toml", dict[str, Architecture])


class Target(NamedTuple):
    """One GPU, or one partition of it."""

    arch: str
    cus: int
    xccs: int = 1
    version: Version = "current"
    # The PCI id of a chip that has logic of its own.
    chip: str | None = None
    workspace: int = PYTORCH_WORKSPACE

    @property
    def logic_cus(self) -> int | None:
        """The CUCount of its logic files. The full GPU has none: a file with one would outrank all of AMD's."""
        return None if self.cus == self.facts.full_cus or self.facts.wmma_inputs else self.cus

    @property
    def facts(self) -> Architecture:
        """What all GPUs of this architecture share."""
        return architectures()[self.arch]

    @property
    def device(self) -> Device:
        """The known device that is most like this one."""
        alike = [device for device in devices() if device.arch == self.arch]
        return self.facts.nominal or min(alike, key=lambda device: abs(device.compute_units - self.cus))


def choose_target(arch: str | None, cus: int | None, version: Version, logged: Gpu | None = None) -> Target:
    """Take the GPU from the arguments, else from GPU_TARGET and CU, else from this machine or the log."""
    named = arch or os.environ.get("GPU_TARGET")
    device = find_device(named) if named else None
    cus = cus or (device.compute_units if arch and device else count_from_environment("CU"))
    gpus = [] if device else [*amd_gpus(), *filter(None, [logged])]
    if not named and logged and _processor(logged.arch) != _processor(gpus[0].arch):
        logging.getLogger(__name__).warning(
            f"the calls ran on {logged.name}, and the configs are for this machine's {gpus[0].name}. Choose with --arch"
        )
    named = named or (gpus[0].arch if gpus else None)
    if not named:
        raise InputError("rocminfo shows no AMD GPU here. Name the target: --arch gfx942, for example")
    gfx = _processor(parse_arch(named))
    if gfx not in architectures():
        raise InputError(f"{gfx} cannot be tuned for. The targets are {', '.join(architectures())}")
    if gfx == "gfx950" and version == "6.4":
        raise InputError("the Tensile of ROCm 6.4 has no gfx950. Use --tensile-version current")
    if gpu := next((gpu for gpu in gpus if _processor(gpu.arch) == gfx), None):
        cus, device = cus or gpu.compute_units, find_device(gpu.name)
    cus = cus or (device.compute_units if device else None)
    if not cus:
        usual = architectures()[gfx].nominal or device_for(gfx)
        cus = usual.compute_units
        logging.getLogger(__name__).warning(f"assuming the {usual.name}'s {cus} CUs. Name yours with --cus")
    if not 0 < cus <= _MAX_CUS:
        raise InputError(f"no GPU has {cus} CUs. Give the count that rocminfo shows")
    facts = architectures()[gfx]
    return Target(gfx, cus, _xccs(facts, cus), version, facts.chips.get(device.name) if device else None)


def _processor(arch: str) -> str:
    return arch.partition(":")[0]


def count_from_environment(name: str) -> int | None:
    """Read one of the variables that AMD's generator takes."""
    text = os.environ.get(name, "").strip()
    if text and not (text.isdecimal() and len(text) < 9 and int(text)):
        raise InputError(f"the variable {name} is {text!r}, not a whole number above 0. Correct or unset it")
    return int(text) if text else None


def _xccs(facts: Architecture, cus: int) -> int:
    if not facts.cus_per_xcc:
        return 1
    given = count_from_environment("XCC")
    count = given or next((cus // size for size in facts.cus_per_xcc if cus % size == 0), 1)
    # A kernel whose count does not divide the CUs refuses every size.
    usable = count in _XCC_COUNTS and cus % count == 0
    if given and not usable:
        logging.getLogger(__name__).warning(
            f"Tensile cannot map work groups onto XCC={given} with {cus} CUs: using 1"
        )
    return count if usable else 1
