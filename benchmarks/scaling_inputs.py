"""Makes the inputs of scaling.py: `scaling_inputs.py NAME SIZE` fills the current folder."""

import json
import random
import shutil
import sys
from pathlib import Path

import msgspec
import numpy as np
from analyze_speed import write_trace

import kernelscope
from kernelscope.core.gemm import dense_gemm
from kernelscope.experiment.journal import FOLDER, Journal, Machine, Result
from kernelscope.experiment.loading import load_experiment
from kernelscope.experiment.machine.environment import probe
from kernelscope.experiment.outcome import Metric, RunOutcome
from kernelscope.isa.bits import to_hex
from kernelscope.isa.store import write_spec

TESTS = Path(__file__).parents[1] / "tests"
sys.path.insert(0, str(TESTS))
from support import (  # noqa: E402
    amd_tools,
    gpu_code,
    profiles,
    tensile_configs,
    toy_isa,
    tunings,
)

CHANCE = random.Random(0)
KERNEL = "Cijk_Ailk_Bljk_HHS_BH_MT128x128x32"


def sizes(count):
    """Give distinct sizes of GEMMs."""
    return [
        [64 * (1 + n // 100**axis % 100) for axis in range(3)] for n in CHANCE.sample(range(10**6), count)
    ]


def bench_lines(count, program="hipblaslt-bench"):
    return [f"{program} -m {m} -n {n} -k {k} -r f16_r\n" for m, n, k in sizes(count)]


def dispatches(count):
    write_trace(Path("run"), count)


def kernel_names(count):
    times = np.random.default_rng(0).lognormal(9, 0.05, 20 * count)
    profiles.trace(Path("run"), times, kernel=[f"kernel{n % count}" for n in range(len(times))])


def counter_rows(count):
    names = ("TCC_HIT_sum", "TCC_MISS_sum", "SQ_WAVES", "GRBM_GUI_ACTIVE")
    rows = [
        profiles.launch(id, f"k{id % 20}", **{name: CHANCE.randint(900, 1100) for name in names})
        for id in range(count)
    ]
    profiles.write_rows(Path("run/1_counter_collection.csv"), profiles.long_rows(rows))


def pytorch_trace(count):
    shape = {"device": 0, "stream": 7, "grid": [8, 1, 1], "block": [128, 1, 1]}
    events = [
        {"ph": "X", "cat": "kernel", "name": f"k{n % 50}", "ts": 10 * n, "dur": 5, "args": shape}
        for n in range(count)
    ]
    Path("run").write_text(json.dumps({"schemaVersion": 1, "traceEvents": events}))


def amd_program(count):
    lines = [f"hipblaslt-bench -m 1024 -n 512 -k {k} -r f16_r" for k in range(64, 3264, 64)]
    calls = [(line, [(KERNEL, [8192, 1, 1], 256)]) for line in CHANCE.choices(lines, k=count)]
    Path("calls.json").write_text(json.dumps(calls))
    for name, source in (("rocprofv3", amd_tools.ROCPROFV3), ("program", amd_tools.PROGRAM)):
        Path(name).write_text(f"#!{sys.executable}\nimport sys\n{source}")
        Path(name).chmod(0o755)


def log_lines(count):
    Path("log").write_text("".join(CHANCE.choices(bench_lines(50), k=count)))


def shapes(count):
    Path("log").write_text("".join(bench_lines(count)))


def winners(count):
    for name in "ab":
        Path(name).mkdir()
        tunings.store(Path(name), [tunings.library_winner(dense_gemm(*size, "f16")) for size in sizes(count)])


def logic(count):
    for name in "ab":
        more = {f"Parameter{n}": n for n in range(50)}
        table = [
            ((m, n, 1, k), tensile_configs.solution(depth=CHANCE.randrange(count), **more), 1.0)
            for m, n, k in sizes(count)
        ]
        tensile_configs.write_logic(Path(name, "logic.yaml"), table)


def library_calls(count):
    """The library keeps its 2,000 tuned sizes."""
    Path("log").write_text("".join(bench_lines(count, "rocblas-bench -f gemm")))
    gpu_code.assemble_amd(shutil.which, Path("TensileLibrary_gfx90a.co"), [KERNEL])
    mapping = {"workGroup": [16, 16, 1], "macroTile": [128, 128, 1]}
    one = {"index": 0, "name": KERNEL, "sizeMapping": mapping, "problemPredicate": {"type": "TruePred"}}
    table = {
        "type": "Matching",
        "distance": "Euclidean",
        "properties": [{"type": axis} for axis in ("FreeSizeA", "FreeSizeB", "BoundSize")],
        "table": [{"key": size, "index": 0, "speed": 1.0} for size in sorted(sizes(2000))],
    }
    packed = msgspec.msgpack.encode({"solutions": [one], "library": table})
    Path("TensileLibrary_gfx90a.dat").write_bytes(packed)


def kernels(count):
    """Copies of a code object, as a library holds many."""
    names = [f"_Z6kernelILi{n}EEvPf" for n in range(100)]
    code = gpu_code.assemble_amd(shutil.which, Path("one.co"), names).read_bytes()
    copies = (code.replace(b"6kernel", b"6k%05d" % n) for n in range(count // 100))
    Path("lib.so").write_bytes(b"".join(gpu_code.bundle(copy) for copy in copies))


def instructions(count):
    """Loops of 50 instructions, of which 2% differ between the two builds."""
    for name in "ab":
        # The template's own loop could not span so much code, so its branch is dropped.
        lines = [".macro s_cbranch_scc0 label", ".endm"]
        for loop in range(count // 50):
            body = [f"v_add_f32 v1, {loop * 50 + n}.5, v2" for n in range(49)]
            body[CHANCE.randrange(49)] = "s_nop 0"
            lines += [f".L{loop}:", *body, f"s_cbranch_scc1 .L{loop}"]
        gpu_code.assemble_amd(shutil.which, Path(f"{name}.co"), ["big"], extra="\n".join(lines))


def words(count):
    write_spec(Path("isa.json"), toy_isa.toy_spec())
    codec = kernelscope.open_isa(".")
    numbers = (
        (20 + CHANCE.randrange(200), CHANCE.randrange(200), 2 * CHANCE.randrange(99)) for _ in range(count)
    )
    lines = [f"STIR R{a}, R{b}, {c:#x}" for a, b, c in numbers]
    encoded = [codec.encode(line) for line in lines]
    Path("lines").write_text("\n".join(lines))
    Path("words").write_text("\n".join(map(to_hex, encoded)))
    Path("toy.cubin").write_bytes(toy_isa.toy_cubin(encoded))


def edited_kernel(count):
    words(count)
    text = kernelscope.disassemble("toy.cubin", spec=".")
    Path("toy.sass").write_text(text.replace("stall=1", "stall=2"))


def forms(count):
    write_spec(Path("a.json"), toy_isa.toy_spec(count))
    write_spec(Path("b.json"), toy_isa.toy_spec(count - 10))


def compiled_kernels(count):
    """The opcodes are found once, beforehand: that work does not depend on the input."""
    kernelscope.seed_isa("sm_90a", cache_file="../opcodes")
    shutil.copyfile("../opcodes", "isa-cache")
    source = "".join(
        f"__global__ void k{n}(float* x) {{ x[threadIdx.x + {n}] = sinf(x[{n}] * {n}.5f); }}\n"
        for n in range(count)
    )
    Path("my.cubin").write_bytes(gpu_code.compile_cuda("sm_90a", source=source))


def cells(count):
    Path("experiment.toml").write_text(
        f"[axes]\na = {list(range(10))}\nb = {list(range(count // 10))}\n"
        '[[workload]]\nname = "echo"\nsimple = ["true"]\nbench = ["echo", "speed: 1{a}", "{b}"]\n'
        "metrics = [{ name = 'speed', pattern = 'speed: ([0-9.]+)' }]\n"
    )


def results(count):
    cells(count)
    Path(FOLDER).mkdir()
    records = [Machine(environment=(machine := probe()))]
    for cell in load_experiment(Path()).cells:
        run = {"cell": cell.id, "environment": machine.id}
        records.append(Result(stage="simple", step="simple", outcome=RunOutcome("ok"), **run))
        for repeat in range(5):
            outcome = RunOutcome("ok", None, [Metric("speed", CHANCE.gauss(100 + cell.axes["a"], 2))])
            records.append(Result(stage="bench", step="bench", repeat=repeat, outcome=outcome, **run))
    Journal(Path()).append(*records)


def logs(count):
    Path("logs").mkdir()
    head = "| model | size | params | backend | ngl | test | t/s |\n" + "| --- " * 7 + "|\n"
    for n in range(count):
        rows = (
            f"| toy | 1 GiB | 1 B | ROCm | 99 | {test} | {100 + n} ± 1 |\n" for test in ("pp512", "tg128")
        )
        Path(f"logs/image{n}_llama_bench.log").write_text(head + "".join(rows) + "\nbuild: abc (1)\n")


if __name__ == "__main__":
    globals()[sys.argv[1]](int(sys.argv[2]))
