"""What is installed, what each missing part would enable, and how to get it."""

from collections.abc import Iterable
from pathlib import Path

import msgspec

from kernelscope.binary import nvdisasm
from kernelscope.binary.disassembly import llvm
from kernelscope.core.environment import Environment, this_machine
from kernelscope.core.errors import install_hint, is_installed
from kernelscope.core.programs import find_program
from kernelscope.gemm.hipblaslt.bench import find_bench


class Part(msgspec.Struct, frozen=True):
    """Something that a command needs. `found` is None where it is missing."""

    name: str
    found: str | None
    enables: str
    how_to_get: str


class Checkup(msgspec.Struct, frozen=True):
    """What `doctor` found."""

    environment: Environment
    parts: list[Part]


def doctor() -> Checkup:
    """Look for each optional part."""
    machine = this_machine()
    gpus = ", ".join(f"{gpu.name} ({gpu.arch})" for gpu in machine.gpus) or None
    parts = [
        Part(
            "NVIDIA GPU", gpus, "record, gemm tune, apply, optimize", "Install NVIDIA's driver, 580 or later"
        ),
        _program("cc", "record, gemm tune, apply, optimize", "Install gcc or clang"),
        _program("ncu", "record --counters on NVIDIA", "Install Nsight Compute"),
        _program("rocprofv3", "record on AMD", "Install ROCm 6.3 or later"),
        _module("ncu_report", "analyze of .ncu-rep files without ncu", "nvidia"),
        _module("cuda.bindings", "gemm tune, optimize", "nvidia"),
        _module("triton", "tiled kernels for misaligned GEMMs", "nvidia"),
        Part(
            "hipblaslt-bench",
            str(find_bench() or "") or None,
            "gemm tune on AMD",
            "Install hipBLASLt's clients",
        ),
        _first("nvdisasm", nvdisasm.find_all_nvdisasm(), "asm for NVIDIA", nvdisasm.ADVICE),
        _first(
            "AMD disassembler",
            [llvm.find_llvm_library(), *llvm.find_llvm_objdumps()],
            "asm for AMD",
            llvm.ADVICE,
        ),
    ]
    return Checkup(machine, parts)


def _program(name: str, enables: str, how_to_get: str) -> Part:
    path = find_program(name)
    return Part(name, str(path) if path else None, enables, how_to_get)


def _first(name: str, candidates: Iterable[Path | None], enables: str, how_to_get: str) -> Part:
    return Part(name, next((str(path) for path in candidates if path), None), enables, how_to_get)


def _module(name: str, enables: str, extra: str) -> Part:
    return Part(name, "installed" if is_installed(name) else None, enables, install_hint(extra))
