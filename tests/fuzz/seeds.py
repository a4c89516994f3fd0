"""First inputs, made at run time from ../shared/data and from what the tests generate."""

import gzip
import json
import re
import shutil
import sqlite3
from contextlib import closing
from importlib.resources import files
from pathlib import Path

import gpu_code
import pyarrow.parquet as pq
import tunings

from fuzz.inputs import NEXT_FILE

SHARED = Path(__file__).resolve().parents[3] / "shared" / "data"
PACKAGE = Path(str(files("kernelscope")))
_RECORDED = PACKAGE / "launch/demo/recorded"


def _read(path, most=None):
    data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    return data[: data.rfind(b"\n", 0, most) + 1] if most and len(data) > most else data


def _joined(*parts):
    return NEXT_FILE.join(part if isinstance(part, bytes) else json.dumps(part).encode() for part in parts)


def samples(*patterns, most=6000, root=SHARED):
    """The first lines of the files that match."""
    return lambda _: [_read(path, most) for pattern in patterns for path in sorted(root.glob(pattern))]


def tensile_library(scratch):
    from gemm.selection.test_which import LOGIC, SOLUTIONS, table

    rows = [([8, 8, 8], 1), ([64, 8, 512], 0), ([512, 512, 4096], 2)]
    for logic in (LOGIC, *(table(distance, rows) for distance in ("GridBased", "Ratio", "Manhattan"))):
        yield _joined({"solutions": SOLUTIONS, "library": logic})


def rocprof(scratch):
    folder = SHARED / "profiles/rocprofv3"
    trace, agents = (_read(folder / n, 3500) for n in ("llama_decode_kernel_trace.csv", "gfx950_gemm_agent_info.csv"))
    for counters in samples("profiles/rocprofv3/*collection.csv", most=3000)(scratch):
        yield _joined(counters, agents)
        yield _joined(counters, agents, trace)
    yield from samples("profiles/omniperf/*/SQ_LEVEL_WAVES.csv", most=2000)(scratch)


def omniperf(scratch):
    for folder in sorted(SHARED.glob("profiles/omniperf/*")):
        names = ("sysinfo.csv", "SQ_LEVEL_WAVES.csv", "timestamps.csv", "roofline.csv")
        parts = [_read(folder / name, 2000) if (folder / name).exists() else b"" for name in names]
        yield _joined(parts[0], parts[2] or _read(folder / "pmc_perf.csv", 2000) or parts[1], *parts[1:])


def ncu(scratch):
    yield from samples("profiles/ncu/*details.csv", most=4000)(scratch)
    for path in sorted(SHARED.glob("profiles/ncu/*raw*.csv")):
        rows = [line.split(b'","') for line in _read(path).splitlines() if line.startswith(b'"')][:4]
        yield b"".join(b'","'.join(row[:11] + row[11::12] + row[-1:]) + b"\n" for row in rows)


def kineto(scratch):
    for path in sorted(SHARED.glob("profiles/kineto/*")):
        trace = json.loads(_read(path))
        kinds = {(e.get("cat"), e.get("name") in ("aten::mm", "aten::addmm")): e for e in trace["traceEvents"]}
        yield _joined(trace | {"traceEvents": list(kinds.values())})


def databases(scratch):
    for path in (*SHARED.glob("profiles/nsys/*"), *SHARED.glob("profiles/rpd/*")):
        (scratch / "seed.db").write_bytes(_read(path))
        tables = {}
        with closing(sqlite3.connect(scratch / "seed.db")) as database:
            for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
                if re.search("KERNEL$|StringIds|INFO_GPU|CUDA_DEVICE|rocpd_", name):
                    cursor = database.execute(f'SELECT * FROM "{name}" LIMIT 3')
                    tables[name] = [[column[0] for column in cursor.description], *cursor]
        yield json.dumps(tables, default=repr).encode()


def capture(scratch):
    paths = [_RECORDED / "capture" / f"{name}.parquet" for name in ("dispatches", "gemm_calls")]
    tables = [pq.read_table(path).slice(0, 6).to_pydict() for path in paths]
    info = json.loads(_read(_RECORDED / "capture/capture.json"))
    yield _joined(info, *tables)
    yield _joined(info, *tables, {"gpu__time_duration.sum": [1.0] * 6})
    yield _joined(info, tables[0], _read(paths[1]))


def tuning(scratch):
    tunings.library_tuning(scratch / "tuning")
    for folder in (scratch / "tuning", _RECORDED / "tuning"):
        whole = json.loads(_read(folder / "tuning.json"))
        yield from (_joined(whole | {"gemms": [one, one | {"winner": None}]}) for one in whole["gemms"])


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
    host = gpu_code.host_object(shutil.which, scratch / "seed.o", hip_fatbin=gpu_code.ccob(bundle)).read_bytes()
    yield from (host, b"!<arch>\n%-48b%-10d`\n%b" % (b"seed.o/", len(host), host))


def formulas(scratch):
    text = _read(PACKAGE / "profile/metrics/tables/cdna.toml")
    return re.findall(rb'= "(.*[(/].*)"', text)[::4]


def symbols(scratch):
    text = _read(SHARED / "binaries/expected.json")
    return [*map(str.encode, gpu_code.CUDA_KERNELS), *re.findall(rb"_Z\w+", text)[:40]]
