"""The parsers. For any bytes, each must give a result or a KernelscopeError, in bounded time and memory."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import kernelscope

from fuzz import seeds
from fuzz.inputs import write_files
from fuzz.seeds import samples
from support.traces import NSYS_CSV

_LIBRARY = ("TensileLibrary.dat",)


class Target(NamedTuple):
    """`read` gets the first of `files`, into which an input is split, or with no files the input itself."""

    read: Callable
    seeds: Callable
    files: tuple[str, ...] = ("input",)

    def run(self, data, folder):
        if self.files:
            shutil.rmtree(folder, ignore_errors=True)
            write_files(data, folder, self.files)
        return self.read(folder / self.files[0] if self.files else data)

    def attempt(self, data, folder):
        with suppress(kernelscope.KernelscopeError):
            self.run(data, folder)


class Joined(NamedTuple):
    """Targets that rest on one parser and share one search. An input's first byte chooses among them."""

    targets: list[Target]

    def seeds(self, scratch):
        return [bytes([at]) + seed for at, one in enumerate(self.targets) for seed in one.seeds(scratch)]

    def attempt(self, data, folder):
        if data:
            self.targets[data[0] % len(self.targets)].attempt(data[1:], folder)


def gemm_log(path):
    return kernelscope.list_gemms(path, arch="gfx942")


def which_log(path):
    write_files(next(seeds.tensile_library(path)), path.parent, _LIBRARY)
    kernelscope.which(path, library=path.parent)


def tensile_library(path):
    lines = [f"rocblas-bench -f gemm -r s -m {m} -n {m} -k {k}" for m, k in ((64, 64), (500, 4096))]
    questions = [*({"line": line} for line in lines), {"index": 1}]
    return [kernelscope.which(**one, library=path.parent, arch="MI210").calls[0] for one in questions]


def logic_file(path):
    from kernelscope.gemm.tensile.logic import read_header, read_logic

    read_header(path)
    read_logic(path).text()


def template(path):
    from kernelscope.gemm.tensile.target import choose_target
    from kernelscope.gemm.tensile.template import read_template

    read = read_template(path, choose_target("gfx942", 304, "current"), 100)
    return read.variants, read.lds_buffers


def grid(path):
    from kernelscope.gemm.tensile.grid import read_grid

    read_grid(path)


def profile(path):
    # Only the kernels: with all metrics, an input takes many times as long.
    return kernelscope.analyze(path, block="0")


def ncu_blocks(path):
    from kernelscope.profile.readers.ncu_blocks import read_launches

    return list(read_launches(path))


def profile_folder(path):
    return profile(path.parent)


def capture(path):
    with suppress(kernelscope.KernelscopeError):
        kernelscope.list_gemms(path.parent)
    return profile(path.parent)


def tuning(path):
    from kernelscope.gemm.cuda.tuning import read_tuning

    read = read_tuning(path.parent)
    return read.setting, [(tuned.label, read.result_for(tuned.gemm)) for tuned in read.gemms]


def amd_tuning(path):
    from kernelscope.gemm.hipblaslt.tuning import read_tuning

    read = read_tuning(path.parent)
    return read.override_text.encode(), [choice.gemm.label for choice in read.gemms]


def settings(path):
    from kernelscope.speedups.settings.tuned import open_settings

    return [row.source_lines({}) for row in open_settings(path).rows]


def edited_cubin(path):
    from kernelscope.speedups.edits import read_edits

    return read_edits([path])


def swaps(path):
    from kernelscope.speedups.swaps import _encode, read_swaps

    return _encode(read_swaps(path))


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
    from kernelscope.isa.image import Image

    binary(data)
    code = cubin.open_cubin(data)
    for name in cubin.kernel_names(data)[:2]:
        section = cubin.find_kernel(code, name)[1]
        cubin.thread_limit(code, name), cubin.kernel_span(data, name)
        cubin.subroutines(code, section), cubin.stands_alone(code, section)
        image = Image(data, name)
        image.set_registers(40), image.landmarks, image.to_bytes()


def cubin_edit(data):
    """Insert a line into a cubin's first kernel, which moves every offset, and check the result."""
    from kernelscope.binary import cubin
    from kernelscope.isa.assembler import read_edit, write_edit
    from kernelscope.isa.disassembler import write_source
    from kernelscope.isa.image import Image
    from kernelscope.isa.source import Origin, read_source

    for name in cubin.kernel_names(data)[:1]:
        image = Image(data, name)
        text, _ = write_source(_whole_codec(), image, Origin("sm_90a", "k", "", "", "-"))
        source = read_source(
            "input", text.replace("    /*0010*/", "S2R R0, SR_TID.X\n    /*0010*/").splitlines()
        )
        edit = read_edit(image, _whole_codec(), source)
        write_edit(image, edit), edit.hazards(only_new=True), image.to_bytes()


def debugging_tables(data):
    from kernelscope.isa.moving.call_frames import move_call_frames
    from kernelscope.isa.moving.line_tables import move_line_table

    table, starts = memoryview(bytearray(data[1:])), dict.fromkeys(range(len(data)), 0)
    if data[:1] == b"f":
        move_call_frames(table, starts, lambda address: 2 * address)
    else:
        move_line_table(table, starts, lambda address: 2 * address, False)


def triton_cache(path):
    from kernelscope.binary.triton_cache import triton_metadata

    triton_metadata(kernelscope.Kernel(name="mm", arch="sm_80", file=str(path.with_suffix(".cubin"))))


def formula(data):
    from kernelscope.profile.metrics.formula import bind, constant, names_in

    text = data.decode(errors="replace")
    names_in(text), bind(text, lambda name: constant(2))


def symbol(data):
    from kernelscope.binary.demangle import demangle

    demangle.__wrapped__(data.decode(errors="replace"))


def experiment(path):
    kernelscope.plan_experiment(path.parent)


def experiment_log(path):
    kernelscope.import_logs([path], axes="(?P<name>.+)")
    return kernelscope.import_logs([path])


def linkage(path):
    from kernelscope.experiment.libraries import Loader, Surroundings

    return Loader().libraries(path, Surroundings(path.parent, {}, [path.parent]))


def journal(path):
    kernelscope.report_experiment(path.parents[1])


@cache
def _codec():
    return kernelscope.open_isa(seeds.isa_spec())


@cache
def _whole_codec():
    return kernelscope.open_isa(seeds.whole_isa_spec())


def isa_statement(data):
    _codec().decode(_codec().encode(data.decode(errors="replace")))


def isa_spec(path):
    from kernelscope.isa.bits import from_hex
    from kernelscope.isa.store import read_spec

    codec = kernelscope.open_isa(path)
    for encoding in read_spec(path).encodings:
        codec.encode(codec.decode(from_hex(encoding.word)))


def isa_source(data):
    from kernelscope.isa.source import encode_source, read_source

    source = read_source("input", data.decode(errors="replace").splitlines())
    source.origins(), encode_source(_codec(), source)


def spool(path):
    from kernelscope.profile.capture import CaptureInfo
    from kernelscope.recording.assemble import assemble
    from kernelscope.recording.spool import read_spool

    return assemble([read_spool(path.parent)], CaptureInfo(source="cupti"))


def _summarised(instructions, arch):
    from kernelscope.binary.listing import summarise

    return summarise(instructions, kernelscope.Kernel(name="k", arch=arch, file="")).hot_loop


def sass_listing(path):
    from kernelscope.binary.disassembly.instruction import Unsuitable
    from kernelscope.binary.disassembly.sass import parse_listing
    from kernelscope.isa.code import read_nv_isa_solver_cache, read_words

    with suppress(Unsuitable):
        _summarised(parse_listing(path.read_text(errors="replace"), None, {}), "sm_89")
    with suppress(kernelscope.KernelscopeError):
        read_nv_isa_solver_cache(path)
    return list(read_words(path, "sm_89"))


def solver_listing(data):
    from kernelscope.isa.solver.life_ranges import list_uses
    from kernelscope.isa.solver.prober import Prober

    class Replay(Prober):
        def _call(self, content, *options):
            return 0, data.decode(errors="replace"), ""

    prober, words = Replay(Path("nvdisasm"), "13.0.0", "sm_89"), list(range(1, 200))
    return prober.ask(words), list_uses(prober, words, 0)


def amd_listing(data):
    from kernelscope.binary.disassembly.instruction import Instruction
    from kernelscope.binary.disassembly.llvm import parse_objdump

    decoded = parse_objdump(data.decode(errors="replace"))
    _summarised([Instruction(at, text or "?") for at, (_, text) in enumerate(decoded)], "gfx90a")


def dwarf(data):
    from kernelscope.binary.disassembly.dwarf import add_source_lines
    from kernelscope.binary.disassembly.instruction import Instruction
    from kernelscope.binary.elf import Elf

    instructions = [Instruction(at, "s_nop 0") for at in range(0, 1 << 14, 256)]
    add_source_lines(instructions, Elf(data))
    return {instruction.source for instruction in instructions}


def hipblaslt_output(path):
    from kernelscope.gemm.hipblaslt import bench_client, logged_calls, override
    from kernelscope.profile.capture import DISPATCHES, Capture, CaptureInfo, make_table

    if override.is_override(path):
        Path(override.override_variables(path).popitem()[1]).unlink()
    with suppress(bench_client.BenchFailed):
        bench_client.read_timing(path.read_text(errors="replace"))
    launch = {"id": [1], "kernel": ["Cijk_Alik_Bljk_HHS_UserArgs_MT64x64x32_"], "grid_x": [4]}
    trace = Capture(CaptureInfo(source="rocprofv3"), make_table(DISPATCHES, launch))
    return logged_calls.add_logged_calls(trace, [logged_calls.Log(path, hipblaslt=True)])


def machine(data):
    from kernelscope.experiment.machine import description, gpu_tools, softab

    text = data.decode(errors="replace")
    softab.read_environment(text)
    description.read_description("system_info", text)
    return [str(card) for read, _ in gpu_tools.TOOLS.values() for card in read(text)]


_STORED = seeds.PACKAGE.parents[1] / "tests/stored/1"
TARGETS = {
    "gemm-logs": Target(gemm_log, samples("gemm/logs/*", "gemm/*.csv", "faults/gemm/*.log", most=3000)),
    "which-logs": Target(which_log, samples("binaries/logs/*", "faults/gemm/*bench*.log", most=3000)),
    "tensile-library": Target(tensile_library, seeds.tensile_library, _LIBRARY),
    "logic": Target(logic_file, samples("gemm/logic/*_SB_*", "gemm/logic/gfx950*", most=None)),
    "template": Target(template, samples("gemm/peer_generator/*fast*/*.yaml")),
    "grid": Target(grid, samples("gemm/peer_generator/gridbase*")),
    "rocprof": Target(
        profile_folder, seeds.rocprof, ("1_counter_collection.csv", "1_agent_info.csv", "1_kernel_trace.csv")
    ),
    "omniperf": Target(
        profile_folder,
        seeds.omniperf,
        ("sysinfo.csv", "pmc_perf.csv", "SQ_LEVEL_WAVES.csv", "timestamps.csv", "roofline.csv"),
    ),
    "ncu": Target(profile, seeds.ncu),
    "ncu-blocks": Target(ncu_blocks, seeds.ncu_blocks),
    "kineto": Target(profile, seeds.kineto),
    "jax": Target(profile, seeds.jax),
    "nsys-nccl": Target(profile, seeds.nccl_export),
    "ranks": Target(profile_folder, seeds.ranks, ("0.json", "1.json")),
    "rocprof-json": Target(profile, seeds.rocprof_json),
    "rocprof-events": Target(
        profile_folder,
        seeds.rocprof_events,
        ("1_kernel_trace.csv", "1_memory_copy_trace.csv", "1_hip_api_trace.csv"),
    ),
    "rocprof-samples": Target(
        profile_folder, seeds.rocprof_samples, ("1_kernel_trace.csv", "1_pc_sampling_stochastic.csv")
    ),
    "nsys-csv": Target(profile, lambda _: [NSYS_CSV.encode()]),
    "databases": Target(profile, seeds.databases, ("input.db",)),
    "capture": Target(
        capture,
        seeds.capture,
        ("capture.json", "dispatches.parquet", "gemm_calls.parquet", "counters.parquet"),
    ),
    "tuning": Target(tuning, seeds.tuning, ("tuning.json",)),
    "amd-tuning": Target(amd_tuning, seeds.amd_tuning, ("hipblaslt.json",)),
    "settings": Target(
        settings,
        samples("settings/settings.json", root=_STORED),
        ("settings.json",),
    ),
    "swaps": Target(swaps, samples("swaps/*.speedup", root=_STORED)),
    "edited-cubin": Target(edited_cubin, samples("swaps/*.cubin", root=_STORED)),
    "containers": Target(binary, seeds.containers, ()),
    "amd-code": Target(amd_code, seeds.amd_code, ()),
    "cubin": Target(cubin, seeds.cubins, ()),
    "cubin-edit": Target(cubin_edit, seeds.movable_cubins, ()),
    "debugging-tables": Target(debugging_tables, seeds.debugging_tables, ()),
    "triton-cache": Target(
        triton_cache, lambda _: [b'{"name": "mm", "shared": 98304, "num_warps": 4}'], ("mm.json",)
    ),
    "ptx": Target(binary, seeds.ptx, ()),
    "formula": Target(formula, seeds.formulas, ()),
    "demangle": Target(symbol, seeds.symbols, ()),
    "experiment": Target(
        experiment, samples("experiment/templates/*.toml", root=seeds.PACKAGE), ("experiment.toml",)
    ),
    "experiment-logs": Target(experiment_log, samples("experiments/*/*", most=3000), ("input.log",)),
    "engine-logs": Target(experiment_log, seeds.engine_logs, ("input.log",)),
    "linkage": Target(linkage, seeds.programs),
    "journal": Target(journal, seeds.journal, ("journal/runner.jsonl", "experiment.toml")),
    "isa-statement": Target(isa_statement, seeds.isa_statements, ()),
    "isa-spec": Target(isa_spec, seeds.isa_forms),
    "isa-source": Target(isa_source, seeds.isa_source, ()),
    "spool": Target(spool, seeds.spool, tuple(f"7-0/{name}" for name in seeds.SPOOL_FILES)),
    "sass-listing": Target(sass_listing, seeds.sass_listings),
    "solver-listing": Target(solver_listing, seeds.life_ranges, ()),
    "amd-listing": Target(amd_listing, seeds.amd_listings, ()),
    "dwarf": Target(dwarf, seeds.dwarf, ()),
    "hipblaslt": Target(hipblaslt_output, samples("gemm/logs/bench_*", "gemm/logs/tuning_*", most=2000)),
    "machine": Target(machine, samples("experiments/environment/*", most=None), ()),
}
_JOINED = {
    "tensile-yaml": ("logic", "template", "grid"),
    "amd-tables": ("rocprof", "omniperf", "rocprof-samples"),
    "tunings": ("tuning", "amd-tuning", "settings", "swaps"),
    "binaries": ("containers", "ptx", "triton-cache", "edited-cubin"),
    "isa-text": ("isa-statement", "isa-source"),
    "listings": ("sass-listing", "amd-listing", "solver-listing"),
}
# Each gets its own ten minutes.
SEARCHES = {
    name: one for name, one in TARGETS.items() if not any(name in parts for parts in _JOINED.values())
}
SEARCHES |= {name: Joined([TARGETS[part] for part in parts]) for name, parts in _JOINED.items()}
