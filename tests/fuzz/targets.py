"""The parsers. For any bytes, each must give a result or a KernelscopeError, in bounded time and memory."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import kernelscope
from fuzz import seeds
from fuzz.inputs import write_files
from fuzz.seeds import samples


class Target(NamedTuple):
    """`read` gets the first of `files`, into which an input is split, or with no files the input itself."""

    read: Callable
    seeds: Callable
    files: tuple[str, ...] = ("input",)

    def attempt(self, data, folder):
        if self.files:
            shutil.rmtree(folder, ignore_errors=True)
            write_files(data, folder, self.files)
        with suppress(kernelscope.KernelscopeError):
            self.read(folder / self.files[0] if self.files else data)


def gemm_log(path):
    kernelscope.list_gemms(path, arch="gfx942")


def which_log(path):
    from kernelscope.gemm.tensile.selection.trace import read_trace

    trace = read_trace(path.read_text(errors="replace").splitlines())
    trace.arch(), trace.compute_units()


def tensile_library(path):
    for size in ("-m 64 -n 64 -k 64", "-m 512 -n 500 -k 4096"):
        kernelscope.which(line=f"rocblas-bench -f gemm -r s {size}", library=path.parent, arch="MI210")
    kernelscope.which(index=1, library=path.parent, arch="MI210")


def logic_file(path):
    from kernelscope.gemm.tensile.logic import read_header, read_logic

    read_header(path)
    read_logic(path).text()


def template(path):
    from kernelscope.gemm.tensile.target import choose_target
    from kernelscope.gemm.tensile.template import read_template

    read = read_template(path, choose_target("gfx942", 304, "current"), 100)
    return read.variants, read.lds_buffers


def profile(path):
    kernelscope.analyze(path)


def profile_folder(path):
    kernelscope.analyze(path.parent)


def capture(path):
    kernelscope.analyze(path.parent)
    kernelscope.list_gemms(path.parent)


def tuning(path):
    from kernelscope.gemm.cuda.tuning import read_tuning

    read = read_tuning(path.parent)
    return read.setting, [(tuned.label, read.result_for(tuned.gemm)) for tuned in read.gemms]


def binary(data):
    from kernelscope.binary.index import index_bytes

    return [code.entries() for code in index_bytes(memoryview(data)).objects]


def amd_code(data):
    from kernelscope.binary import amdgpu, elf

    binary(data)
    code = elf.Elf(data)
    for entry in amdgpu.entries(code)[:2]:
        amdgpu.allocation(code, entry.name)
        amdgpu.labels(code, entry.name, entry.size)
        amdgpu.kernel_bytes(code, entry.name, entry.size)


def cubin(data):
    from kernelscope.binary import cubin

    binary(data)
    code = cubin.open_cubin(data)
    for name in cubin.kernel_names(data)[:2]:
        section = cubin.find_kernel(code, name)[1]
        cubin.thread_limit(code, name), cubin.kernel_span(data, name)
        cubin.subroutines(code, section), cubin.stands_alone(code, section)


def formula(data):
    from kernelscope.profile.metrics.formula import bind, constant, names_in

    text = data.decode(errors="replace")
    names_in(text), bind(text, lambda name: constant(2))


def symbol(data):
    from kernelscope.binary.demangle import demangle

    demangle.__wrapped__(data.decode(errors="replace"))


TARGETS = {
    "gemm-logs": Target(gemm_log, samples("gemm/logs/*", "gemm/*.csv", most=3000)),
    "which-logs": Target(which_log, samples("binaries/logs/*", most=3000)),
    "tensile-library": Target(tensile_library, seeds.tensile_library, ("TensileLibrary_gfx90a.dat",)),
    "logic": Target(logic_file, samples("gemm/logic/*_SB_*", "gemm/logic/gfx950*", most=None)),
    "template": Target(template, samples("gemm/peer_generator/*fast*/*.yaml")),
    "rocprof": Target(
        profile_folder, seeds.rocprof, ("1_counter_collection.csv", "1_agent_info.csv", "1_kernel_trace.csv")
    ),
    "omniperf": Target(
        profile_folder,
        seeds.omniperf,
        ("sysinfo.csv", "pmc_perf.csv", "SQ_LEVEL_WAVES.csv", "timestamps.csv", "roofline.csv"),
    ),
    "ncu": Target(profile, seeds.ncu),
    "kineto": Target(profile, seeds.kineto),
    "databases": Target(profile, seeds.databases, ("input.db",)),
    "capture": Target(
        capture,
        seeds.capture,
        ("capture.json", "dispatches.parquet", "gemm_calls.parquet", "counters.parquet"),
    ),
    "tuning": Target(tuning, seeds.tuning, ("tuning.json",)),
    "containers": Target(binary, seeds.containers, ()),
    "amd-code": Target(amd_code, seeds.amd_code, ()),
    "cubin": Target(cubin, seeds.cubins, ()),
    "ptx": Target(binary, seeds.ptx, ()),
    "formula": Target(formula, seeds.formulas, ()),
    "demangle": Target(symbol, seeds.symbols, ()),
}
