"""What is installed, what each missing part would enable, and how to get it."""

import shlex
from collections.abc import Iterable
from pathlib import Path

import msgspec

from kernelscope.binary import nvdisasm
from kernelscope.binary.disassembly import llvm
from kernelscope.core.environment import Environment, driver_cuda_version, this_machine
from kernelscope.core.errors import install_hint, is_installed
from kernelscope.gemm.amd_gpus import find_rocm_program
from kernelscope.gemm.cuda.compatibility import library_hint, too_old_for_library
from kernelscope.gemm.cuda.compiler import triton_identity
from kernelscope.gemm.cuda.libraries import find_cuda_library
from kernelscope.gemm.hipblaslt.bench_client import find_bench
from kernelscope.launch.build import find_compiler
from kernelscope.profile.readers.ncu_report import find_ncu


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
        _driver(machine),
        Part(
            "C compiler",
            shlex.join(find_compiler() or []) or None,
            "record, gemm tune, apply, optimize",
            "Install gcc or clang",
        ),
        Part(
            "C++ compiler",
            shlex.join(find_compiler("c++") or []) or None,
            "record of PyTorch's operators",
            "Install g++ or clang++",
        ),
        _library("CUPTI", "cupti", "record of a program that brings none"),
        _library("cuBLASLt", "cublasLt", "gemm tune from a log, demo"),
        _library("NVRTC", "nvrtc", "gemm tune, optimize"),
        _first("ncu", [find_ncu()], "record --counters on NVIDIA", "Install Nsight Compute"),
        _first("rocprofv3", [find_rocm_program("rocprofv3")], "record on AMD", "Install ROCm 6.3 or later"),
        _module("ncu_report", is_installed("ncu_report"), "analyze of .ncu-rep files without ncu", "nvidia"),
        _module("triton", bool(triton_identity()), "tiled kernels for misaligned GEMMs", "triton"),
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


def _first(name: str, candidates: Iterable[Path | None], enables: str, how_to_get: str) -> Part:
    return Part(name, next((str(path) for path in candidates if path), None), enables, how_to_get)


def _driver(machine: Environment) -> Part:
    cuda = driver_cuda_version()
    # Without an NVRTC, judge by the oldest that could be installed.
    problem = too_old_for_library(find_cuda_library("nvrtc") or Path("libnvrtc.so.12"))
    facts = [machine.driver, cuda and f"for CUDA {cuda[0]}.{cuda[1]}"]
    found = " ".join(filter(None, facts)) or ("installed" if machine.gpus else None)
    how_to_get = f"Our kernels cannot load: {problem}" if problem else "Install 580 or later"
    return Part("recent NVIDIA driver", None if problem else found, "gemm tune, optimize", how_to_get)


def _library(name: str, stem: str, enables: str) -> Part:
    path = find_cuda_library(stem)
    return _first(name, [path] if path and not too_old_for_library(path) else [], enables, library_hint())


def _module(name: str, present: bool, enables: str, extra: str) -> Part:
    return Part(name, "installed" if present else None, enables, install_hint(extra))
