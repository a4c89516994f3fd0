"""`which` on small libraries of our own making."""

import gzip
import subprocess
import zlib

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelscope import KernelscopeError, which
from kernelscope.core.environment import Gpu
from kernelscope.gemm.tensile.selection import installed
from kernelscope.gemm.tensile.selection.cpp_sort import sorted_as_in_cpp
from kernelscope.gemm.tensile.selection.problem import Machine
from kernelscope.gemm.tensile.selection.schema import TableRow
from kernelscope.gemm.tensile.selection.tables import Table
from kernelscope.gemm.tensile.selection.trace import read_trace

from support.gpu_code import assemble_amd
from support.profiles import store_capture

STEM = "TensileLibrary_Type_SS_gfx90a"
NAMES = [f"Cijk_Ailk_Bljk_SB_MT32x32x{depth}" for depth in (8, 16, 32)]
AXES = ("FreeSizeA", "FreeSizeB", "BatchSize", "BoundSize")


def holds(kind, value=None, **more):
    return {"type": kind, "value": value, **more}


def branches(kind, *rows):
    return {"type": kind, "rows": [{"predicate": predicate, "library": child} for predicate, child in rows]}


def table(distance, rows):
    axes = AXES if len(rows[0][0]) == 4 else (*AXES[:2], AXES[3])
    listed = [{"key": key, "index": index, "speed": 1.0} for key, index in rows]
    return {
        "type": "Matching",
        "distance": distance,
        "properties": [{"type": a, "index": 0} for a in axes],
        "table": listed,
    }


def solution(index, *predicates, **mapping):
    return {
        "index": index,
        "name": NAMES[index],
        "sizeMapping": {"workGroup": [16, 16, 1], "macroTile": [32, 32, 1], **mapping},
        "problemPredicate": holds("And", predicates),
    }


SOLUTIONS = [
    solution(0),
    solution(1, holds("Free0SizeMultiple", 8)),
    solution(2, holds("WorkspaceCheck"), globalSplitU=4, globalAccumulation=2, workspaceSizePerElemC=16),
]
LOGIC = branches(
    "Problem",
    (holds("EqualityMatching"), table("Equality", [([64, 64, 1, 64], 2)])),
    (holds("TruePred"), table("Euclidean", [([8, 8, 8], 1), ([100, 100, 100], 0), ([512, 512, 4096], 2)])),
)


@pytest.fixture(scope="module")
def code(program, tmp_path_factory):
    path = tmp_path_factory.mktemp("code") / "k.co"
    return assemble_amd(program, path, [*NAMES, "Cijk_S_PostGSU4"]).read_bytes()


@pytest.fixture
def library(tmp_path, code):
    """Write a lazy library under a ROCm prefix. For 104 compute units, everything runs solution 0."""

    def write(logic=LOGIC, solutions=SOLUTIONS, name="rocblas", first=()):
        folder = tmp_path / "rocm" / "lib" / name / "library"
        folder.mkdir(parents=True, exist_ok=True)
        types = [holds("TypesEqual", ["Float"] * 4), *[holds("UseBias", 1)] * (name == "hipblaslt")]
        typed = branches("Problem", *first, (holds("And", types), holds("Placeholder", STEM)))
        by_operation = {
            "type": "ProblemMap",
            "property": {"type": "OperationIdentifier"},
            "map": {"Contraction_l_Ailk_Bljk_Cijk_Dijk": typed},
        }
        gpu = holds("Processor", "gfx90a")
        root = branches(
            "Hardware",
            (
                holds("AMDGPU", holds("And", [gpu, holds("CUCount", 104)])),
                holds("Placeholder", "CU104_gfx90a"),
            ),
            (holds("AMDGPU", gpu), by_operation),
        )
        files = {
            "TensileLibrary_lazy_gfx90a": (root, []),
            STEM: (logic, solutions),
            "CU104_gfx90a": ({"type": "Single", "index": 0}, SOLUTIONS[:1]),
        }
        for stem, (node, listed) in files.items():
            (folder / f"{stem}.dat").write_bytes(
                msgspec.msgpack.encode({"solutions": listed, "library": node})
            )
        for stem in (STEM, "CU104_gfx90a"):
            (folder / f"{stem}.co").write_bytes(code)
        return folder

    return write


def line(m, n, k, more=""):
    return f"rocblas-bench -f gemm -r s -m {m} -n {n} -k {k} {more}"


def ask(folder, text, **options):
    return which(line=text, library=folder, **{"arch": "MI250X", **options}).calls[0]


def test_the_nearest_row_whose_solution_fits(library):
    folder = library()
    assert ask(folder, line(16, 9, 9)).solution_index == 1
    call = ask(folder, line(9, 9, 9))
    assert (call.kernel, call.file, call.uncertain) == (NAMES[0], str(folder / f"{STEM}.co"), False)
    assert (call.row.distance, call.row.refused) == (3 * 91**2, {"Free0SizeMultiple 8": 1})
    assert (call.tiling.padded, call.tiling.workgroups) == ((32, 32, 9), 1)


def test_an_exact_size_with_its_helper_and_workspace(library):
    call = ask(library(), line(64, 64, 64))
    assert (call.row.table, call.tiling.workgroups) == ("Equality", 16)
    assert [(helper.kernel, helper.when) for helper in call.helpers] == [("Cijk_S_PostGSU4", "after")]
    assert ask(library(), line(64, 64, 64), workspace_bytes=64 * 64 * 16 - 1).solution_index == 0


@pytest.mark.parametrize(("beside", "uncertain"), [("so.4.4.60404", False), ("so.5", True), ("so", True)])
def test_rocm_7_may_run_a_gemv_instead(library, beside, uncertain):
    folder = library()
    (folder.parents[1] / f"librocblas.{beside}").touch()
    call = ask(folder, line(9, 1, 9))
    assert (call.uncertain, "gemv" in "".join(call.doubts)) == (uncertain, uncertain)
    assert not ask(folder, f"{line(9, 1, 9)}\nRunning kernel: {call.kernel}").uncertain


def test_with_alpha_0_nothing_is_multiplied(cli, library):
    options = ["--library", library(), "--arch", "MI250X"]
    assert "no products" in cli("which", *options, "--", *line(9, 9, 9, "--alpha 0").split()).out


def test_compute_units_decide_and_a_guess_is_flagged(library):
    assert ask(library(), line(8, 8, 8), arch="MI210").file.endswith("CU104_gfx90a.co")
    guessed = ask(library(), line(8, 8, 8), arch="gfx90a")
    assert (guessed.solution_index, guessed.uncertain) == (1, True)
    assert "--cus" in guessed.doubts[0]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"logic": {"type": "Oracle"}}, "node of type Oracle"),
        ({"logic": table("Cosine", [([8, 8, 8], 0)])}, "Cosine table"),
        ({"first": [(holds("MoonPhase"), {"type": "Single"})]}, "predicate MoonPhase"),
        ({"solutions": [SOLUTIONS[0], solution(1, holds("Fresh"))]}, "predicate Fresh"),
        ({"solutions": [SOLUTIONS[0], solution(1, holds("SizeEqual", 1, index=9))]}, "form of the predicate"),
    ],
)
def test_the_unknown_is_reported(cli, library, change, named):
    outcome = cli("which", "--library", library(**change), "--cus", 110, "--", *line(8, 8, 8).split())
    assert (outcome.code, outcome.out) == (1, "")
    assert named in outcome.err


def test_an_unknown_that_cannot_matter_is_harmless(library):
    settled = holds("And", [holds("MoonPhase"), holds("FalsePred")])
    assert ask(library(first=[(settled, {"type": "Prediction"})]), line(8, 8, 8)).solution_index == 1


def test_indices(library):
    folder = library()
    assert which(index=2, library=folder, cus=110).calls[0].kernel == NAMES[2]
    assert ask(folder, line(8, 8, 8, "--algo 1 --solution_index 3")).kernel == NAMES[2]
    assert ask(folder, line(8, 8, 8, "--algo 0 --solution_index 3")).kernel == NAMES[1]
    assert "Free0SizeMultiple" in ask(folder, line(9, 8, 8, "--algo 1 --solution_index 2")).doubts[0]
    assert "no solution 77" in which(index=77, library=folder, cus=110).calls[0].doubts[0]


def test_hipblaslts_grid_and_last_resort(library):
    grid = [([32, 32, 1, 32], 0), ([32, 32, 1, 512], 1), ([256, 32, 1, 32], 2)]
    folder = library(table("GridBased", grid), name="hipblaslt")
    cases = {
        "-m 8 -k 271": 0,
        "-m 8 -k 272": 1,
        "-m 9 -k 500": 0,
        "-m 33 -k 8": 2,
        "-m 24 -k 8 --batch_count 4": 2,
    }
    assert {
        flags: ask(folder, f"hipblaslt-bench -r s -n 8 {flags}").solution_index for flags in cases
    } == cases
    assert ask(folder, "hipblaslt-bench -r s -m 8 --algo_method index --solution_index 2").source == "index"
    library(table("Equality", [([1, 1, 1, size], size) for size in range(3)]), name="hipblaslt")
    call = ask(folder, "hipblaslt-bench -r s -m 9")
    assert (call.solution_index, [other.solution_index for other in call.alternatives], call.uncertain) == (
        0,
        [2],
        True,
    )
    with pytest.raises(KernelscopeError, match="is hipBLASLt's"):
        ask(folder, line(8, 8, 8))


def test_a_log_in_order_then_the_assembly(cli, library, tmp_path):
    lines = [
        line(8, 8, 8),
        "noise",
        line(8, 8, "x"),
        line(0, 8, 8),
        "      5 " + line(9, 9, 9),
        line(8, 8, 8),
    ]
    (log := tmp_path / "log.gz").write_bytes(gzip.compress("\r\n".join(lines).encode("utf-8-sig")))
    answer = cli("which", log, "--library", library(), "--cus", 110, "--asm", "--json").json
    assert [call["kernel"] for call in answer["calls"]] == [NAMES[1], None, None, NAMES[0], NAMES[1]]
    assert "line 3" in answer["calls"][1]["doubts"][0]
    assert [listing["name"] for listing in answer["listings"]] == [NAMES[1], NAMES[0]]
    text = cli("which", log, "--library", library(), "--cus", 110, "--asm").out
    assert all(words in text for words in ("NN 8x8x8 f32, 2 calls", "5 calls", "distance 24,843", "s_endpgm"))


def test_our_flag_after_the_bench_line_is_not_lost(cli, library):
    outcome = cli("which", "--library", library(), "--", *line(8, 8, 8, "--cus 104").split())
    assert (outcome.code, "--cus is no flag of the bench line" in outcome.err) == (2, True)


def test_a_profiles_calls_are_looked_up_in_the_library(cli, library, tmp_path):
    dispatches = {"id": [7], "kernel": [f"{NAMES[1]}.kd"], "gemm_call": [0]}
    gpu = Gpu(name="MI250X", arch="gfx90a", compute_units=110)
    profile, folder = store_capture(tmp_path / "run", dispatches, gpu, calls=1), library()
    answer = cli("which", profile, "--library", folder, "--asm", "--json").json
    (call,) = answer["calls"]
    assert (call["file"], call["solution_index"], call["dispatch"]) == (str(folder / f"{STEM}.co"), 1, 7)
    assert call["gemm"]
    assert answer["listings"][0]["name"] == NAMES[1]


def test_the_log_outranks_the_logic(library):
    call = ask(library(), f"{line(8, 8, 8)}\nRunning kernel: {NAMES[2]}")
    assert (call.kernel, call.solution_index, call.source, call.uncertain) == (NAMES[2], 2, "log", True)


def test_one_call_is_named_by_several_kinds_of_line():
    one = [
        f"Running kernel: {NAMES[0]}",
        "Kernel Cijk_S",
        ":3: ShaderName : Cijk_S",
        f"Kernel {NAMES[0]}",
        f"ShaderName : {NAMES[0]}",
    ]
    assert [(call.kernel, call.before) for call in read_trace(one * 2).calls] == [(NAMES[0], ["Cijk_S"])] * 2
    launches = [NAMES[0], "Cijk_S_PostGSU4", "relu", "Cijk_S", NAMES[0]]
    calls = read_trace(f"[pid:1] ShaderName : {name}" for name in launches).calls
    assert [(call.before, call.after) for call in calls] == [([], ["Cijk_S_PostGSU4"]), (["Cijk_S"], [])]
    blocks = [line(1, 1, 1), line(2, 2, 2), *(f"Running kernel: {name}" for name in NAMES[:2])]
    assert [(c.bench.gemms[0].m, c.kernel) for c in read_trace(blocks).calls] == [
        (1, NAMES[0]),
        (2, NAMES[1]),
    ]


def test_the_library_and_the_gpu_are_found(library, tmp_path, monkeypatch):
    packed = library() / f"{STEM}.dat"
    packed.with_suffix(".dat.zlib").write_bytes(zlib.compress(packed.read_bytes()))
    packed.unlink()
    for number, (version, simds, per_unit) in enumerate([(0, 0, 0), (90010, 440, 4), (110501, 80, 2)]):
        (node := tmp_path / "nodes" / str(number)).mkdir(parents=True)
        (node / "properties").write_text(
            f"simd_count {simds}\nsimd_per_cu {per_unit}\ngfx_target_version {version}\n"
        )
    gpu = installed.local_gpu(tmp_path / "nodes")
    assert gpu == Machine("gfx90a", 110)
    monkeypatch.setattr(installed, "local_gpu", lambda: gpu)
    monkeypatch.setenv("ROCM_PATH", str(tmp_path / "rocm"))
    found = which(line=line(8, 8, 8))
    assert (found.compute_units, found.calls[0].kernel, found.calls[0].uncertain) == (110, NAMES[1], False)


def test_bad_libraries_get_one_message(cli, library, tmp_path):
    def error(folder, arch="MI250X"):
        outcome = cli("which", "--library", folder, "--arch", arch, "--", *line(8, 8, 8).split())
        assert (outcome.code, outcome.err.count("\n")) == (2, 1)
        return outcome.err

    assert "holds no Tensile library" in error(tmp_path)
    assert "Its targets are gfx90a" in error(library(), "gfx942")
    assert "record" in error(library(), "H100")
    assert "levels deep" in error(library(holds("Placeholder", STEM)))
    assert "not the name of a file" in error(library(holds("Placeholder", "../x")))
    assert "gone.dat is missing" in error(library(holds("Placeholder", "gone")))


@given(data=st.data())
def test_a_damaged_file_gives_an_answer_or_an_error(library, data):
    path = library() / f"{data.draw(st.sampled_from([STEM, 'TensileLibrary_lazy_gfx90a']))}.dat"
    whole = bytearray(path.read_bytes())
    whole[data.draw(st.integers(0, len(whole) - 1))] = data.draw(st.integers(0, 255))
    path.write_bytes(whole[: data.draw(st.sampled_from([None, None, None, 100]))])
    try:
        call = ask(path.parent, line(9, 9, 9))
    except KernelscopeError:
        return
    assert call.kernel or call.doubts


@given(
    st.lists(
        st.text(max_size=30)
        | st.sampled_from([line(1, 2, 3), f"Kernel {NAMES[0]}", "Kernel Cijk_S", "--Solution index: 4"])
    )
)
def test_any_log_keeps_every_bench_line(lines):
    assert sum(bool(call.bench) for call in read_trace(lines).calls) == lines.count(line(1, 2, 3))


keys = st.tuples(*[st.integers(1, 6)] * 3)


@given(st.lists(st.tuples(keys, st.integers(0, 5)), min_size=1), keys, st.sets(st.integers(0, 5)))
def test_every_search_finds_a_usable_row(rows, key, usable):
    tuned = Table([TableRow(*row) for row in rows])
    distances = [sum((a - b) ** 2 for a, b in zip(size, key, strict=True)) for size, i in rows if i in usable]
    match = tuned.nearest(key, usable.__contains__)
    assert (match and match[1]) == min(distances, default=None)
    for search in (tuned.equal, tuned.rocblas_grid, tuned.hipblaslt_grid):
        match = search(key, usable.__contains__)
        assert match is None or match[0].index in usable


def test_ties_fall_as_in_std_sort(program, tmp_path):
    source = """
        #include <algorithm>
        #include <cstdio>
        int main() {
            int order[999];
            for (int i = 0; i < 999; i++) order[i] = i;
            std::sort(order, order + 999, [](int a, int b) { return a * a % 101 < b * b % 101; });
            for (int i : order) printf("%d ", i);
        }"""
    subprocess.run([program("g++"), "-xc++", "-", "-o", tmp_path / "sort"], input=source.encode(), check=True)
    theirs = subprocess.run([tmp_path / "sort"], capture_output=True, check=True).stdout
    assert sorted_as_in_cpp([i * i % 101 for i in range(999)]) == list(map(int, theirs.split()))
