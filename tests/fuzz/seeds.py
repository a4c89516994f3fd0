"""First inputs, made at run time from ../shared/data and from what the tests generate."""

import gzip
import json
import re
import shutil
import sqlite3
import struct
import subprocess
import tempfile
from contextlib import closing
from importlib.resources import files
from pathlib import Path

import msgspec
import pyarrow.parquet as pq

import kernelscope

from fuzz.inputs import NEXT_FILE
from support import gpu_code, insertions, sampled, traces, tunings

_ROOT = Path(__file__).resolve().parents[2]
SHARED = _ROOT.parent / "shared" / "data"
EXAMPLE = _ROOT / "examples/blas-experiment"
PACKAGE = Path(str(files("kernelscope")))
_RECORDED = PACKAGE / "optimization/demo/recorded"


_LAUNCH = {"dispatch_id": 1, "pid": 7, "start": 10, "end": 30, "agent_abs_index": 2, "vgpr_count": 8}


def _table(*rows):
    return [list(rows[0]), *(list(row.values()) for row in rows)]


ROCPD = {
    "kernels": _table(
        _LAUNCH | {"name": "k"} | {f"{p}_{a}": 4 for p in ("grid", "workgroup") for a in "xyz"}
    ),
    "counters_collection": _table(_LAUNCH | {"kernel_name": "k", "counter_name": "SQ_WAVES", "value": 4.0}),
    "rocpd_info_agent": _table({"type": "GPU", "name": "gfx942", "extdata": '{"cu_count": 304}'}),
}
_RPD = {
    "rocpd_string": _table({"id": 1, "string": "KernelExecution"}),
    "rocpd_op": _table(
        dict.fromkeys(["id", "start", "end", "gpuId", "queueId", "description_id", "opType_id"], 1)
    ),
}


def _read(path, most=None):
    data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    return data[: data.rfind(b"\n", 0, most) + 1] if most and len(data) > most else data


def joined(*parts):
    return NEXT_FILE.join(part if isinstance(part, bytes) else json.dumps(part).encode() for part in parts)


def samples(*patterns, most=6000, root=SHARED):
    """The first lines of the files that match."""
    return lambda _: [_read(path, most) for pattern in patterns for path in sorted(root.glob(pattern))]


def tensile_library(scratch):
    from gemm.tensile.selection import test_current_logic as current
    from gemm.tensile.selection.test_which import LOGIC, SOLUTIONS, table

    rows = [([8, 8, 8], 1), ([64, 8, 512], 0), ([512, 512, 4096], 2)]
    for logic in (LOGIC, *(table(distance, rows) for distance in ("GridBased", "Ratio", "Manhattan"))):
        yield joined({"solutions": SOLUTIONS, "library": logic})
    for logic in (
        current.PREDICTION,
        current.ranges([-1] * 8),
        table("GridBased", rows) | {"useKdTree": True},
    ):
        yield joined({"solutions": current.TILES, "library": logic})
    yield msgspec.msgpack.encode({**current.indexed(SOLUTIONS), "library": LOGIC})


def rocprof(scratch):
    folder = SHARED / "profiles/rocprofv3"
    trace, agents = (
        _read(folder / n, 3500) for n in ("llama_decode_kernel_trace.csv", "gfx950_gemm_agent_info.csv")
    )
    for counters in samples("profiles/rocprofv3/*collection.csv", most=3000)(scratch):
        yield joined(counters, agents)
        yield joined(counters, agents, trace)
    yield from samples("profiles/omniperf/*/SQ_LEVEL_WAVES.csv", most=2000)(scratch)


def omniperf(scratch):
    for folder in sorted(SHARED.glob("profiles/omniperf/*")):
        names = ("sysinfo.csv", "SQ_LEVEL_WAVES.csv", "timestamps.csv", "roofline.csv")
        parts = [_read(folder / name, 2000) if (folder / name).exists() else b"" for name in names]
        yield joined(parts[0], parts[2] or _read(folder / "pmc_perf.csv", 2000) or parts[1], *parts[1:])


def ncu(scratch):
    yield from samples("profiles/ncu/*details.csv", most=4000)(scratch)
    for path in sorted(SHARED.glob("profiles/ncu/*raw*.csv")):
        rows = [line.split(b'","') for line in _read(path).splitlines() if line.startswith(b'"')][:4]
        yield b"".join(b'","'.join(row[:11] + row[11::12] + row[-1:]) + b"\n" for row in rows)


def kineto(scratch):
    for path in sorted(SHARED.glob("profiles/kineto/*")):
        trace = json.loads(_read(path))
        kinds = {
            (e.get("cat"), e.get("name") in ("aten::mm", "aten::addmm")): e for e in trace["traceEvents"]
        }
        yield joined(trace | {"traceEvents": list(kinds.values())})


def jax(scratch):
    return [joined({"traceEvents": traces.JAX}), traces.XPLANE]


def nccl_export(scratch):
    return [traces.write_nccl_export(Path(tempfile.mkdtemp(dir=scratch), "nccl.sqlite")).read_bytes()]


def ranks(scratch):
    return [joined(traces.rank_trace(0, 100), traces.rank_trace(1, 30))]


def rocprof_json(scratch):
    return [joined(traces.ROCPROF_JSON), joined(sampled.rocprof_json([(4096, "s_nop 0", "WAITCNT")]))]


def rocprof_samples(scratch):
    kernels = b"Dispatch_Id,Kernel_Name,Start_Timestamp,End_Timestamp\n1,k,10,20\n"
    samples = b"Dispatch_Id,Instruction,Wave_Issued_Instruction,Stall_Reason\n1,s_nop 0,0,WAITCNT\n"
    return [joined(kernels, samples)]


def ncu_blocks(scratch):
    return [sampled.ncu_report([(1, b"code", "k", {(16, "wait"): 3, (32, "selected"): 1})] * 2)[0]]


def rocprof_events(scratch):
    times = b"Correlation_Id,Start_Timestamp,End_Timestamp\n"
    kernels = b"Kernel_Name,Agent_Id," + times + b"k,2,1,10,20\nk,2,3,80,90\n"
    copies = b"Direction,Source_Agent_Id,Destination_Agent_Id," + times + b"DEVICE_TO_HOST,2,0,2,30,40\n"
    calls = b"Function,Process_Id,Thread_Id," + times + b"hipLaunchKernel,1,1,1,5,8\nhipMemcpy,1,1,2,9,45\n"
    return [joined(kernels, copies, calls)]


def databases(scratch):
    for path in (*SHARED.glob("profiles/nsys/*"), *SHARED.glob("profiles/rpd/*")):
        (scratch / "seed.db").write_bytes(_read(path))
        tables = {}
        with closing(sqlite3.connect(scratch / "seed.db")) as database:
            for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
                if re.search(
                    "KERNEL$|MEMCPY|RUNTIME|NVTX_EVENTS|StringIds|INFO_GPU|CUDA_DEVICE|rocpd_", name
                ):
                    cursor = database.execute(f'SELECT * FROM "{name}" LIMIT 3')
                    tables[name] = [[column[0] for column in cursor.description], *cursor]
        yield json.dumps(tables, default=repr).encode()
    yield joined(ROCPD)
    yield joined(_RPD)


def capture(scratch):
    paths = [_RECORDED / "capture" / f"{name}.parquet" for name in ("dispatches", "gemm_calls")]
    tables = [pq.read_table(path).slice(0, 6).to_pydict() for path in paths]
    info = json.loads(_read(_RECORDED / "capture/capture.json"))
    yield joined(info, *tables)
    yield joined(info, *tables, {"gpu__time_duration.sum": [1.0] * 6})
    yield joined(info, tables[0], _read(paths[1]))


def tuning(scratch):
    tunings.library_tuning(scratch / "tuning")
    for folder in (scratch / "tuning", _RECORDED / "tuning"):
        whole = json.loads(_read(folder / "tuning.json"))
        yield from (joined(whole | {"gemms": [one, one | {"winner": None}]}) for one in whole["gemms"])


def amd_tuning(scratch):
    from kernelscope.core.gemm import dense_gemm
    from kernelscope.gemm.hipblaslt.tuning import Choice, HipblasltTuning, write_tuning

    choice = Choice(gemm=dense_gemm(8, 8, 8, "f16"), solution_index=1, time_ns=2, lines="N,N,0\n")
    write_tuning(HipblasltTuning(arch="gfx942", compute_units=304, gemms=(choice,)), scratch)
    yield _read(scratch / "hipblaslt.json")


def amd_code(scratch):
    yield gpu_code.assemble_amd(shutil.which, scratch / "seed.co", ["one", "two"]).read_bytes()


def cubins(scratch):
    return [gpu_code.compile_cuda(arch) for arch in ("sm_75", "sm_90a", "sm_100f")]


def ptx(scratch):
    return [gpu_code.compile_cuda("compute_90")[:4000]]


def containers(scratch):
    (code,), (text,) = amd_code(scratch), ptx(scratch)
    bundle = gpu_code.bundle(code)
    yield from (bundle, gzip.compress(bundle), gpu_code.ccob(bundle, 1, "zlib"))
    yield from (gpu_code.ccob(bundle, version) for version in (1, 2, 3))
    yield from (gpu_code.kpack({"lib#0": code}, scheme) for scheme in ("none", "zstd-per-kernel"))
    yield from (gpu_code.fatbin(text[:400], codec=codec) for codec in (None, "lz4", "zstd"))
    host = gpu_code.host_object(
        shutil.which, scratch / "seed.o", hip_fatbin=gpu_code.ccob(bundle)
    ).read_bytes()
    yield from (host, b"!<arch>\n%-48b%-10d`\n%b" % (b"seed.o/", len(host), host))


def formulas(scratch):
    text = _read(PACKAGE / "profile/metrics/tables/cdna.toml")
    return re.findall(rb'= "(.*[(/].*)"', text)[::4]


def symbols(scratch):
    text = _read(SHARED / "binaries/expected.json")
    return [*map(str.encode, gpu_code.CUDA_KERNELS), *re.findall(rb"_Z\w+", text)[:40]]


def journal(scratch):
    lines = _read(EXAMPLE / "journal/runner.jsonl").splitlines(keepends=True)
    toml = _read(EXAMPLE / "experiment.toml")
    return [joined(b"".join(lines[:2] + lines[at : at + 8]), toml) for at in range(2, len(lines), 16)]


def engine_logs(scratch):
    from support.engine_logs import LOGS

    others = [
        "64 x 64: F16 3.5 GFLOPS (128 runs)\nmemcpy: 9.10 GB/s ( 1 thread)\n",
        "m=1: 12 us | 358 TFLOPS\n",
    ]
    return [text.encode() for text in (*LOGS.values(), *others)]


def programs(scratch):
    return [Path("/bin/true").read_bytes()]


def isa_spec():
    """Solve a few opcodes. The spec is kept, since the solver takes a while."""
    folder = _ROOT / "build/fuzz/sm_89"
    if not (folder / "isa.json").exists():
        only = ["902.STG", "2438.STG", "2375.BRA", "1057.FADD"]
        kernelscope.solve_isa("sm_89", folder, cache_file=folder.with_suffix(".cache"), only=only)
    return folder / "isa.json"


def whole_isa_spec():
    folder = _ROOT / "build/fuzz/sm_90a"
    if not (folder / "isa.json").exists():
        kernelscope.solve_isa("sm_90a", folder, cache_file=folder.with_suffix(".cache"))
    return folder / "isa.json"


def movable_cubins(scratch):
    """A cubin for each kind of kernel that holds code offsets."""
    for kind in ("calls", "pointers", "jumps", "mbarriers"):
        for option in ("-lineinfo", "-G", "-rdc=true"):
            yield insertions.compile_alone("sm_90a", f"{kind}<0>", option)


def debugging_tables(scratch):
    from kernelscope.binary.elf import Elf

    for file in map(Elf, movable_cubins(scratch)):
        for index, name in enumerate(file.section_names()):
            if name in (".debug_frame", ".debug_line"):
                yield name[7:8].encode() + bytes(file.contents(index))


def isa_forms(scratch):
    return [b"{%b}" % line.rstrip(b",") for line in _read(isa_spec()).splitlines()[1:-1]]


def isa_source(scratch):
    (scratch / "seed.cubin").write_bytes(gpu_code.compile_cuda("sm_89"))
    text = kernelscope.disassemble(scratch / "seed.cubin", "rows", spec=isa_spec())
    yield "\n".join(line for line in text.splitlines() if ".bytes" not in line).encode()


def isa_statements(scratch):
    yield from (line for text in isa_source(scratch) for line in text.splitlines()[8:])
    yield b"@!P1 FADD.FTZ R1, -R2.reuse, 0.5 ; stall=4 write=2 wait=0,3"
    yield b"STG.E.64 [R2.64+0x10], R4 ; desc=UR4 alt=1"
    yield b"[B0-----:R3:W4:Y:S06] /*0040*/ FADD R1, R2, 0.5 ; ignored=64-66,70"


SPOOL_FILES = ("events", "dispatches", "launches", "nodes", "copies", "host", "frames", "texts")


def spool(scratch):
    from kernelscope.core.gemm import dense_gemm
    from kernelscope.gemm.cuda.wire import encode_key

    key = "\t".join(f"{word:d}" for word in encode_key(dense_gemm(8, 8, 8, "f16")))
    events = (
        f"kernel\t1\tk\ngemm\t1\t{key}\ndevice\t0\tid\tsm_90\t132\t1024\tH100\n"
        "library\tcuBLAS\t130100\t/lib/libcublas.so\ndropped\t1\nend\n"
    )
    dispatches = [[1, 10, 20, 0, 7, *[1] * 6, 32, 0, node, id] for node, id in ((0, 1), (5, 2), (6, 3))]
    launches, nodes = [[1, 0, 1, 1, 1], [2, 0, 0, 0, 1]], [[5, 0, 2, 1, 1, 1], [6, 5, 0, 0, 0, 0]]
    copies, frames = [[1, 2, 8, 0, 7, 4, 100, 1]], [[1, 0, 8, 8, 3, 0], [2, 1, 8, 16, 4, 8]]
    host = [[kind, 8, 7, 1, 9, 2, first, 16] for kind, first in enumerate((1, 0, 5, 64, 0, 0))]
    host.append([2, 8, 8, 11, 19, 0, -5, 0])
    texts = b"".join(
        struct.pack("qq", id, len(text)) + text for id, text in ((8, b"a.py"), (16, b"[]\t" * 3))
    )
    tables = (dispatches, launches, nodes, copies, host, frames)
    yield joined(events.encode(), *tables, texts)


def sass_listings(scratch):
    from kernelscope.binary.nvdisasm import find_nvdisasm

    (scratch / "seed.cubin").write_bytes(gpu_code.compile_cuda("sm_89"))
    for options in (["-hex"], ["--print-code", "--print-line-info"]):
        text = subprocess.check_output([find_nvdisasm(), *options, scratch / "seed.cubin"])
        yield from (part[:5000] for part in re.split(rb"\n(?=\s+\.section\s+\.text)", text)[1:])
    yield _read(SHARED / "isa/peer_disasm_cache_sm89_excerpt.txt", 1000)


def life_ranges(scratch):
    from kernelscope.isa.solver.prober import open_prober

    listing = open_prober("sm_89").list_life_ranges(gpu_code.compile_cuda("sm_89"))
    yield listing[listing.index("// +-") :][:4000].encode()


def amd_listings(scratch):
    path = gpu_code.assemble_amd(shutil.which, scratch / "seed.co", ["one"])
    yield subprocess.check_output(["llvm-objdump-14", "-d", "--mcpu=gfx90a", path])


def dwarf(scratch):
    for version in (4, 5):
        yield gpu_code.assemble_amd(shutil.which, scratch / "seed.co", ["one"], dwarf=version).read_bytes()
