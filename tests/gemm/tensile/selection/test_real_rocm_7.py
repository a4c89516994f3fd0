"""`which` against the real libraries of ROCm 7.2.4, run over a stand-in runtime by `make test-packages`."""

import random
from itertools import product

import msgspec
import pytest
from gemm.tensile.selection.test_current_logic import ranges
from gemm.tensile.selection.test_which import branches, holds, table

from kernelscope import which
from kernelscope.gemm.call import Call
from kernelscope.gemm.tensile.selection.problem import type_name

from support import packages
from support.hip_oracle import GPUS, LIBS, Oracle

__test__ = packages.EVERYTHING

ROCBLAS_TYPES = [
    *[(kind,) * 3 for kind in ("f16", "f32", "f64", "c32", "c64")],
    *[(source, result, "f32") for source in ("f16", "bf16") for result in (source, "f32")],
    ("i8", "i32", "i32"),
]
HIPBLASLT_TYPES = [("f16", "f16", "f32"), ("bf16", "bf16", "f32"), ("f32",) * 3, ("i8", "i32", "i32")]


def draw(rng, types, transposes="NT"):
    def size():
        usual = rng.choice([1, 16, 64, 128, 256, 512, 768, 1024, 2048, 4096, 5120, 8192])
        return rng.choice([usual, int(2 ** rng.uniform(0, 14)), 8 * int(2 ** rng.uniform(0, 12))])

    m, n, k, trans = size(), size(), size(), "".join(rng.choices(transposes, k=2))
    pad = rng.choice([0, 0, 0, 1, 64])
    ld = [(m if trans[0] == "N" else k) + pad, (k if trans[1] == "N" else n) + pad, m + pad]
    batch = rng.choice([1, 1, 1, 2, 12, 64])
    return {
        "trans": trans,
        "m": m,
        "n": n,
        "k": k,
        "batch": batch,
        "types": types,
        "ld": ld,
        "beta": rng.choice([0, 0, 1, 2]),
    }


def rocblas_calls(count):
    rng = random.Random(19)
    for _ in range(count):
        types = rng.choice(ROCBLAS_TYPES)
        yield draw(rng, types, "NTC" if types[0][0] == "c" else "NT") | {
            "form": rng.choice(["", "_strided_batched", "_strided_batched", "_batched"]),
            "alpha": rng.choice([1] * 8 + [2, 0]),
            "atomics": rng.random() < 0.5,
            "xf32": types[0] == "f32" and rng.random() < 0.3,
            "flags": rng.choice([0] * 8 + [2, 4]),
            "apart": rng.random() < 0.3,
            "index": 0,
        }


def hipblaslt_calls(count, types=HIPBLASLT_TYPES, epilogues=(1, 1, 1, 2, 4, 36)):
    rng = random.Random(19)
    for _ in range(count):
        kinds = rng.choice(types)
        yield draw(rng, kinds) | {
            "epilogue": 1 if kinds[0] == "i8" else rng.choice(epilogues),
            "workspace": 32 << 20,
        }


@pytest.fixture(scope="module")
def real(real_package, tmp_path_factory):
    def open_library(package, name):
        home = real_package(package) / LIBS
        system = list(map(real_package, packages.NEW_SYSTEM))
        library = next(home.glob(f"lib{name}.so.?"))
        oracle = Oracle(library, real_package(packages.HIP_HEADERS), system, tmp_path_factory.mktemp(name))
        return oracle, next(home.glob(f"{name}/**/library"))

    return open_library


def launches_of(call):
    before, after = ([h.kernel for h in call.helpers if h.when == when] for when in ("before", "after"))
    return [*before, call.kernel, *after]


def rocblas_serves(oracle, gpu, calls, folder):
    """Add the handle's math mode to each line, since rocBLAS does not log it."""
    served = zip(oracle.serve(gpu, calls, folder), calls, strict=True)
    return [one._replace(line=f"{one.line} --math_mode {call['xf32']:d}") for one, call in served]


def answers(served, folder, gpu):
    text = "\n".join(one.line for one in served)
    return which(
        line=text, library=folder, arch=gpu, cus=int(GPUS[gpu].split()[1]), workspace_bytes=32 << 20
    ).calls


@pytest.mark.parametrize("gpu", ["MI300X", "MI300A"])
@pytest.mark.parametrize("flags", [[], ["--asm"]], ids=["kernels", "assembly"])
def test_rocblas(cli, real, tmp_path, gpu, flags):
    oracle, folder = real(packages.NEW_ROCBLAS, "rocblas")
    served = rocblas_serves(oracle, gpu, list(rocblas_calls(1000)), folder)
    (tmp_path / "log").write_text("\n".join(one.line for one in served))
    found = cli("which", tmp_path / "log", "--library", folder, "--arch", gpu, *flags, "--json").json
    calls = msgspec.convert(found["calls"], list[Call])
    for one, call in zip(served, calls, strict=True):
        assert launches_of(call) == [name for name, *_ in one.launches], one.line
        assert (call.kernel, call.tiling.workgroups, call.tiling.workgroup_size) in one.launches, one.line
        assert not call.doubts
    listed = {one["name"] for one in found["listings"] if one["instructions"]}
    assert listed == {call.kernel for call in calls if flags}


def test_rocblas_counts_indices_down(real):
    oracle, folder = real(packages.NEW_ROCBLAS, "rocblas")
    calls = list(rocblas_calls(20))
    chosen = answers(rocblas_serves(oracle, "MI300X", calls, folder), folder, "MI300X")
    forced = [call | {"index": -11 - one.solution_index} for call, one in zip(calls, chosen, strict=True)]
    served = rocblas_serves(oracle, "MI300X", forced, folder)
    for one, call in zip(served, answers(served, folder, "MI300X"), strict=True):
        assert (call.source, launches_of(call)) == ("index", [name for name, *_ in one.launches])


@pytest.mark.parametrize("gpu", ["MI210", "gfx1100", "gfx1151", "gfx1201"])
def test_hipblaslt(real, gpu):
    oracle, folder = real(packages.NEW_HIPBLASLT, "hipblaslt")
    served = unforced(oracle.serve(gpu, list(hipblaslt_calls(250)), folder))
    assert len(served) > 150
    for one, call in zip(served, answers(served, folder, gpu), strict=True):
        if call.alternatives:
            assert {call.kernel, *(other.kernel for other in call.alternatives)} & {
                name for name, *_ in one.launches
            }
        else:
            assert launches_of(call) == [name for name, *_ in one.launches], one.line


def unforced(served):
    """Take the index of the library's own choice out of each line."""
    return [
        one._replace(line=one.line.replace("--solution_index", "--chosen")) for one in served if one.launches
    ]


def rebuilt(folder, into, target, leaf):
    """Write a library for `target` around the real bf16 solutions for gfx90a. Debian has none for MI300."""
    solutions, operations = [], {}
    for path in sorted(folder.glob("TensileLibrary_BB_BB_HA_Bias_SAV_Type*_Dijk_gfx90a.dat")):
        own = msgspec.msgpack.decode(path.read_bytes().replace(b"gfx90a", target.encode()))["solutions"]
        own = [one for one in own if one["sizeMapping"]["globalSplitU"] == 1]
        operation = path.stem[path.stem.index("Contraction") :].removesuffix("_gfx90a")
        operations[operation] = leaf([one["index"] for one in own])
        solutions += own
    logic = {"type": "ProblemMap", "property": {"type": "OperationIdentifier"}, "map": operations}
    contents = msgspec.msgpack.encode({"solutions": solutions, "library": logic})
    (into / f"TensileLibrary_lazy_{target}.dat").write_bytes(contents)
    return into


def by_distance(distance):
    def leaf(indices):
        rng = random.Random(1)
        return table(distance, [([int(2 ** rng.uniform(0, 14)) for _ in "mnk"], index) for index in indices])

    return leaf


def by_ranges(indices):
    logic = ranges(
        [1, 64, -1, -1, 1, 1, -1, -1], [-1, -1, 1, 512, -1, -1, 64, 4096], [-1, 4096, -1, -1, -1, -1, -1, -1]
    )
    for row in logic["table"]:
        row["index"] = indices[row["index"] % len(indices)]
    free = {"type": "FreeSize", "table": [{"index": indices[-1]}]}
    rows = (holds("FreeSizeMatching"), free), (holds("RangeMatching"), logic)
    return branches("Problem", *rows, (holds("TruePred"), by_distance("Euclidean")(indices)))


LEAVES = {
    "Prediction": lambda indices: {"type": "Prediction", "table": indices},
    "Range": by_ranges,
    **{distance: by_distance(distance) for distance in ("Manhattan", "Ratio")},
}


@pytest.mark.parametrize(("leaf", "gpu"), [*((leaf, "MI355X") for leaf in LEAVES), ("Prediction", "MI300X")])
def test_logic_that_debian_lacks(real, tmp_path, leaf, gpu):
    oracle, real_folder = real(packages.NEW_HIPBLASLT, "hipblaslt")
    folder = rebuilt(real_folder, tmp_path, GPUS[gpu][:6], LEAVES[leaf])
    # TT has a single solution.
    calls = [call for call in hipblaslt_calls(400, HIPBLASLT_TYPES[1:2]) if call["trans"] != "TT"][:200]
    served = oracle.serve(gpu, calls, folder)
    theirs = [int(one.line.partition("--solution_index")[2].split()[0]) for one in served]
    assert [call.solution_index for call in answers(unforced(served), folder, gpu)] == theirs


def stream_k_pool(folder, into, target, types, instruction_k):
    """Write Stream-K solutions of many tiles for Origami, as gfx950's logic has, after one real solution."""
    path = min(folder.glob("TensileLibrary_BB_BB_HA_Bias_SAV_Type*_Dijk_gfx90a.dat"))
    real = msgspec.msgpack.decode(path.read_bytes().replace(b"gfx90a", target.encode()))["solutions"][0]
    source, result = map(type_name, ({"f8": "f8e4m3"}.get(kind, kind) for kind in types[:2]))
    kinds = {"aType": source, "bType": source, "cType": result, "dType": result, "eType": result}
    if result == "Int32":
        kinds |= {"computeType": result, "activationComputeDataType": result, "useBias": 0}
    rng, edges, solutions = random.Random(1), (16, 32, 48, 64, 96, 128, 192, 256), []
    for m, n, depth in product(edges, edges, (32, 64, 128, 256)):
        side = 16 if m % 32 or n % 32 else rng.choice([16, 32])
        for a, b in ((0, 0), (4, 0), (0, 4)) if depth >= instruction_k else ():
            mapping = {
                "macroTile": [m, n, 1],
                "depthU": depth,
                "matrixInstruction": [side, side, instruction_k * 16 // side, 1],
                "CUOccupancy": rng.choice([1, 1, 2, 4]),
                "CustomKernelName": "Custom" * (m == 256),
                "nonTemporalA": a,
                "nonTemporalB": b,
                **{"streamK": 3, "globalSplitU": 0, "globalAccumulation": 4},
            }
            solutions.append(
                real
                | {"problemPredicate": holds("TruePred")}
                | dict.fromkeys(("name", "kernelName"), f"Cijk_MT{m}x{n}x{depth}_NTA{a}_NTB{b}")
                | {"sizeMapping": real["sizeMapping"] | mapping, "problemType": real["problemType"] | kinds}
            )
    rng.shuffle(solutions)
    logic = {"type": "Prediction", "table": list(range(1, len(solutions) + 1))}
    solutions = [one | {"index": index} for index, one in enumerate(solutions, 1)]
    contents = msgspec.msgpack.encode({"solutions": solutions, "library": logic, "of": "UseBias"})
    (into / f"TensileLibrary_lazy_{target}.dat").write_bytes(contents)
    return into


@pytest.mark.parametrize(
    ("gpu", "types", "instruction_k"),
    [
        ("MI355X", "bf16 bf16 f32", 32),
        ("MI355X", "f8 bf16 f32", 128),
        ("MI355X", "i8 i32 i32", 64),
        ("MI355X", "f32 f32 tf32", 32),
        ("MI355X", "f32 f32 f32_bf16", 32),
        ("MI350X", "f32 f32 f32", 4),
        ("MI300X", "f16 f16 f32", 16),
        ("MI300X", "f32 f32 tf32", 8),
    ],
)
def test_origami_and_the_grid_of_stream_k(real, tmp_path, gpu, types, instruction_k):
    oracle, real_folder = real(packages.NEW_HIPBLASLT, "hipblaslt")
    folder = stream_k_pool(real_folder, tmp_path, GPUS[gpu][:6], types.split(), instruction_k)
    served = unforced(oracle.serve(gpu, list(hipblaslt_calls(250, [types.split()])), folder))
    assert len(served) > 240
    assert {len(one.launches) for one in served} == {1, 2}
    for one, call in zip(served, answers(served, folder, gpu), strict=True):
        assert launches_of(call) == [name for name, *_ in one.launches], one.line
        assert call.tiling.predicted_workgroups == one.launches[0][1], one.line
