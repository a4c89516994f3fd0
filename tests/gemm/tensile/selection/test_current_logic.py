"""The nodes and predicates of ROCm 7 and later, in libraries of our own making."""

import struct

import msgspec
import pytest
from gemm.tensile.selection.test_which import AXES, branches, holds, table
from hypothesis import given
from hypothesis import strategies as st

from kernelscope import KernelscopeError, which
from kernelscope.gemm.tensile.selection import installed
from kernelscope.gemm.tensile.selection.problem import Machine

LT = "hipblaslt-bench -r bf16_r"
ROCBLAS = "rocblas-bench -f gemm_ex -r s"


def solution(index, *predicates, tile=(32, 32), **mapping):
    return {
        "index": index,
        "name": f"Cijk_Ailk_Bljk_BBS_BH_MT{tile[0]}x{tile[1]}x64_{index}",
        "libraryLogicIndex": index + 100,
        "sizeMapping": {
            "workGroup": [16, 16, 1],
            "macroTile": [*tile, 1],
            "depthU": 64,
            "matrixInstruction": [16, 16, 32, 1],
            **mapping,
        },
        "problemPredicate": holds("And", predicates),
    }


def single(index):
    return {"type": "Single", "index": index}


def first_that_holds(*predicates):
    """Row i gives solution i, and one more row gives the next."""
    return branches(
        "Problem", *((test, single(at)) for at, test in enumerate([*predicates, holds("TruePred")]))
    )


def indexed(solutions):
    packed, numbers = [msgspec.msgpack.encode(one) for one in solutions], []
    for at, one in enumerate(solutions):
        numbers += [one["index"], sum(map(len, packed[:at])), len(packed[at])]
    return {"format_version": 2, "solutions_index": numbers, "solutions_blob": b"".join(packed)}


def ranges(*rows):
    listed = [{"key": key, "index": index} for index, key in enumerate(rows)]
    axes = [{"type": axis, "index": 0} for axis in AXES for _ in ["least", "most"]]
    return {"type": "Matching", "distance": "Range", "properties": axes, "table": listed}


PLAIN = [solution(index) for index in range(4)]


@pytest.fixture
def ask(tmp_path):
    def answer(logic, text, arch="MI350X", solutions=PLAIN, more=(), **options):
        marked = {"UseBias": 0} if "hipblaslt" in text else {}
        contents = {"library": logic, **indexed(solutions), **marked, **dict(more)}
        (tmp_path / "TensileLibrary.dat").write_bytes(msgspec.msgpack.encode(contents))
        call = which(line=text, library=tmp_path, arch=arch, **options).calls[0]
        return msgspec.structs.replace(
            call, doubts=[doubt for doubt in call.doubts if "No code object" not in doubt]
        )

    return answer


@pytest.mark.parametrize(
    ("arch", "cus", "index", "guessed"),
    [
        ("MI300A", None, 0, False),
        ("MI300A", 38, 0, False),
        ("MI300X", None, 1, False),
        ("gfx942", 228, 0, False),
        ("gfx942", 38, 1, True),
        ("gfx942", None, 1, True),
    ],
)
def test_the_apu(ask, arch, cus, index, guessed):
    call = ask(first_that_holds(holds("IsAPU", 1)), ROCBLAS, arch, cus=cus)
    assert (call.solution_index, bool(call.doubts)) == (index, guessed)


def test_chip_ids_from_the_flag_the_log_and_the_driver(ask, monkeypatch):
    own, shared = holds("PciChipId", 0x75A3), holds("PciChipId", 0x75A0)
    both = first_that_holds(own, shared)
    assert [ask(both, LT, arch).path for arch in ("MI355X", "MI350X")] == [
        ("PciChipId 75a3",),
        ("PciChipId 75a0",),
    ]
    assert ask(first_that_holds(shared), LT, "MI355X").solution_index == 0
    assert "an MI350X is assumed" in ask(both, LT, "gfx950").doubts[0]
    assert ask(both, f"Device ID 0 : AMD Instinct MI355X\n{LT}", None).solution_index == 0
    monkeypatch.setattr(installed, "local_gpu", lambda: Machine("gfx950", 256, chip_id=0x75A3))
    assert ask(both, LT, None).solution_index == 0


@pytest.mark.parametrize(
    ("arch", "types"),
    [
        ("MI350X", "Float8 BFloat8 Half Half Float8 BFloat8"),
        ("MI350X", "Float8 BFloat8 Half Half Float8BFloat8"),
        ("MI300X", "Float8_fnuz BFloat8_fnuz Half Half Float8_fnuz BFloat8_fnuz"),
        ("MI300X", "Float8_fnuz BFloat8_fnuz Half Half Float8BFloat8_fnuz"),
    ],
)
def test_mixed_fp8_in_each_spelling(ask, arch, types):
    logic = first_that_holds(holds("TypesEqual", types.split()))
    lines = [f"hipblaslt-bench --a_type f8_r --b_type {b}" for b in ("bf8_r", "f8_r")]
    assert [ask(logic, line, arch).solution_index for line in lines] == [0, 1]


def test_block_scales(ask):
    def scaled(size, kind):
        return holds(
            "And",
            [
                holds("UseScaleAB", ""),
                holds("MXBlockA", size),
                holds("DataTypeMXSA", kind),
                holds("MXBlockB", 0),
            ],
        )

    logic = first_that_holds(scaled(32, "E8"), scaled(16, "Float8"))
    calls = [ask(logic, f"{LT} --scaleA {mode}") for mode in (3, 1001, 6, 4, 0, 77)]
    assert [call.solution_index for call in calls] == [0, 0, 1, 2, 2, None]
    assert ("rocRoller" in calls[0].doubts[0], "scale format 77" in calls[-1].doubts[0]) == (True, True)
    assert "rocRoller" in ask(branches("Problem"), f"{LT} --scaleA 3").doubts[0]


@pytest.mark.parametrize(
    ("predicate", "fits", "fails"),
    [
        (holds("LaunchLimits"), "-m 131072 -n 131040", "-m 131072 -n 131072"),
        (holds("SynchronizerSizeCheck", [32, 32, 4, 4, 4, 2]), "-m 2560 -n 2560", "-m 16384 -n 16384"),
        (holds("BufferStoreOffsetLimitCheck", 256), "-m 16777216 -n 127", "-m 16777216 -n 128"),
        (holds("Free1SizeDivByValueLowbitGT1", 32), "-n 64", "-n 96"),
        (
            holds("KRingShiftTailWrapOnly", 128 << 48 | 64 << 32 | 32 << 16 | 8 << 8 | 2),
            "-n 64 -k 96",
            "-n 64 -k 72",
        ),
        (holds("Activation", "Relu"), "--activation_type relu", "--activation_type gelu"),
    ],
)
def test_a_solutions_limits(ask, predicate, fits, fails):
    logic, solutions = first_that_holds(holds("TruePred")), [solution(0, predicate), solution(1)]
    assert [ask(logic, f"{LT} {flags}", solutions=solutions).solution_index for flags in (fits, fails)] == [
        0,
        1,
    ]


@pytest.mark.parametrize("feature", ["UseGateResidual", "FusedGemmA2A"])
def test_kernels_with_a_feature_that_no_call_has(ask, feature):
    assert ask(first_that_holds(holds(feature, True), holds(feature, False)), LT).solution_index == 1


def test_what_is_not_understood_is_never_called_no_solution(ask):
    logic = branches("Problem", (holds("TypesEqual", ["BFloat16"] * 7), single(0)))
    assert "TypesEqual of 7 types" in ask(logic, LT).doubts[0]
    with pytest.raises(KernelscopeError, match="format version 3"):
        ask(single(0), LT, more={"format_version": 3})


def test_ranges(ask):
    logic = branches(
        "Problem",
        (holds("RangeMatching"), ranges([1, 16, -1, -1, 1, 1, 64, -1], [17, -1, 1, 8, -1, -1, -1, -1])),
        (holds("TruePred"), single(2)),
    )
    cases = {"-m 16": 0, "-m 16 -k 63": 2, "-m 17 -n 8": 1, "-m 17 -n 9": 2}
    assert {flags: ask(logic, f"{LT} {flags}").solution_index for flags in cases} == cases
    assert ask(logic, f"{LT} -m 16").row.key["m_max"] == 16


def test_free_size_solutions_are_only_the_last_resort(ask):
    free = (holds("FreeSizeMatching"), {"type": "FreeSize", "table": [{"index": 1}]})
    assert ask(branches("Problem", free, (holds("TruePred"), single(2))), LT).solution_index == 2
    assert ask(branches("Problem", free), LT).solution_index == 1


@pytest.mark.parametrize(("distance", "index"), [("Euclidean", 0), ("Manhattan", 1), ("Ratio", 2)])
def test_distances(ask, distance, index):
    rows = [([70, 70, 80], 0), ([100, 100, 30], 1), ([100, 100, 180], 2), ([900, 900, 900], 3)]
    assert ask(table(distance, rows), f"{ROCBLAS} -m 100 -n 100 -k 100").solution_index == index


def test_a_packed_table_and_its_kd_tree(ask):
    rows = [(64, 4096, 1, 64, 0), (128, 128, 1, 64, 1), (128, 128, 1, 512, 2)]
    packed = table("GridBased", [(row[:4], 3) for row in rows]) | {
        "table_bin": b"".join(struct.pack("<5i", *row) for row in rows)
    }
    line = f"{LT} -m 60 -n 100 -k 300"
    assert [ask(packed | {"useKdTree": tree}, line).solution_index for tree in (False, True)] == [0, 2]


def test_split_k_that_is_left_to_run_time_and_stream_k(ask):
    def launch(**mapping):
        solutions = [solution(0, holds("WorkspaceCheck"), workspaceSizePerElemC=4, **mapping)]
        call = ask(single(0), f"{LT} -m 64 -n 64 -k 4096", solutions=solutions)
        return call.tiling.workgroups, len(call.helpers), call.doubts

    assert launch(globalSplitU=-1, globalAccumulation=2) == (4 * 21, 1, [])
    assert launch(streamK=3, depthU=128) == launch(tileProcessingStrategy="StreamK") == (None, 0, [])


@pytest.mark.parametrize(
    ("flags", "workgroups", "helpers"),
    [
        ("-m 64 -n 64 -k 2048", 16, []),
        ("-m 64 -n 64 -k 4096", 32, ["Cijk_SB_PostGSU8_VW4"]),
        ("-m 64 -n 64 -k 4096 --workspace 0", 4, []),
        ("-m 640 -n 480 -k 64", 200, []),
    ],
)
def test_the_grid_of_stream_k(ask, flags, workgroups, helpers):
    solutions = [solution(0, streamK=3, workspaceSizePerElemC=4)]
    call = ask(single(0), f"{LT} {flags}", solutions=solutions)
    assert (call.tiling.predicted_workgroups, [one.kernel for one in call.helpers]) == (workgroups, helpers)
    assert len(call.doubts) == len(helpers)
    assert not ask(single(0), f"{LT} {flags}\nRunning kernel: {call.kernel}", solutions=solutions).helpers


@pytest.mark.parametrize(
    "logic",
    [
        {"type": "DecisionTree", "trees": [{"tree": [], "value": single(2)}], "nullValue": single(1)},
        {"type": "GranularitySelection", "indices": [2, 1]},
        *(table(distance, [([8, 8, 8], 2), ([9, 9, 9], 1)]) for distance in ("JSD", "Random")),
    ],
)
def test_a_search_that_is_not_followed_lists_its_candidates(ask, logic):
    call = ask(logic, ROCBLAS, "MI300X")
    assert (call.solution_index, [other.solution_index for other in call.alternatives]) == (2, [1])
    assert "in no order" in call.doubts[0]


def test_a_grid_that_does_not_fill_its_clusters_is_left_open(ask):
    logic = first_that_holds(holds("ClusterDimCheck", [32, 32, 1, 2, 1]))
    assert ask(logic, f"{LT} -m 64").solution_index == 0
    assert "ClusterDimCheck" in ask(logic, f"{LT} -m 96").doubts[0]


TILES = [
    solution(0, tile=(16, 16)),
    solution(1, holds("Free0SizeMultiple", 8), tile=(256, 256)),
    solution(2, tile=(128, 128)),
]
PREDICTION = {"type": "Prediction", "table": [0, 1, 2]}


def test_origami_ranks_the_solutions_that_fit(ask):
    def order(m, size, **options):
        call = ask(PREDICTION, f"{LT} -m {m} -n {size} -k {size}", solutions=TILES, **options)
        return [call.solution_index, *(other.solution_index for other in call.alternatives)], call.doubts[0]

    assert [order(*sizes)[0] for sizes in ((8192, 8192), (8191, 8192), (16, 16))] == [
        [1, 2, 0],
        [2, 0],
        [0, 2, 1],
    ]
    assert "ranked as in ROCm 7.2" in order(16, 16)[1]
    assert "in no order" in order(16, 16, arch="gfx1250", cus=8)[1]


@pytest.mark.parametrize("tiles", [[(64, 128), (128, 64)], [(128, 64), (64, 128)]])
def test_of_tiles_as_good_origami_takes_the_taller(ask, tiles):
    solutions = [solution(index, tile=tile) for index, tile in enumerate(tiles)]
    call = ask(PREDICTION | {"table": [0, 1]}, f"{LT} -m 1024 -n 1024 -k 64", solutions=solutions)
    assert call.tiling.tile == (128, 64)


def test_origami_favours_gfx950s_hand_written_xf32_tile(ask):
    solutions = [solution(index, tile=(256, 256), depthU=depth) for index, depth in enumerate((64, 32))]
    line = "hipblaslt-bench -r f32_r -m 8192 -n 8192 -k 8192 --transA T --compute_type"
    logic = PREDICTION | {"table": [0, 1]}
    assert [
        ask(logic, f"{line} {kind}", solutions=solutions).solution_index for kind in ("f32_r", "xf32_r")
    ] == [0, 1]


@given(st.lists(st.integers(1, 1 << 20) | st.integers(1, 300), min_size=4, max_size=4))
def test_origami_loses_no_candidate(ask, sizes):
    call = ask(PREDICTION, LT + " -m {}8 -n {} -k {} --batch_count {}".format(*sizes), solutions=PLAIN)
    assert len(call.alternatives) == 2


def test_a_logic_index_outranks_our_choice(ask):
    def logged(logic, index):
        line = f"Library logic solution index of winning solution: {index}"
        return ask(logic, f"{LT}\n{line}")

    assert (logged(PREDICTION, 102).solution_index, logged(PREDICTION, 102).doubts) == (2, [])
    assert logged(first_that_holds(holds("MoonPhase")), 101).solution_index == 1
    absent = logged(PREDICTION, 5)
    assert (absent.kernel, "logic index 5" in absent.doubts[0]) == (None, True)


def test_newer_rocblas_counts_indices_down(ask):
    indices = [
        ask(single(0), f"{ROCBLAS} --algo 1 --solution_index {asked}").solution_index
        for asked in (-13, 3, -1, -2)
    ]
    assert indices == [2, 2, 0, None]


def test_rocblas_has_more_workspace_on_mi300(ask):
    needy = [solution(0, holds("WorkspaceCheck"), workspaceSizePerElemC=64), solution(1)]
    logic, line = first_that_holds(holds("TruePred")), f"{ROCBLAS} -m 1024 -n 1024"
    assert [ask(logic, line, arch, needy).solution_index for arch in ("MI300X", "MI355X", "MI250X")] == [
        0,
        0,
        1,
    ]


@pytest.mark.parametrize(("mapping", "shown"), [({"streamK": 3}, True), ({}, False)])
def test_the_terminal_shows_the_predicted_grid(ask, cli, tmp_path, mapping, shown):
    line = f"{LT} -m 640 -n 480 -k 64"
    ask(single(0), line, solutions=[solution(0, workspaceSizePerElemC=4, **mapping)])
    printed = cli("which", "--library", tmp_path, "--arch", "MI350X", "--", *line.split()).out
    assert ("ROCm 7.2 launches 200 workgroups" in printed) == shown


def test_a_logs_line_that_is_cut_short_is_answered_with_a_doubt(ask, tmp_path):
    whole = "hipblaslt-bench --api_method c -m 64 -n 64 -k 64 --lda 64 --a_type bf16_r --d_type bf16_r"
    lines = [whole, whole.partition(" --a_type")[0], whole.partition(" -k")[0]]
    assert not ask(single(0), lines[-1]).doubts
    (tmp_path / "log").write_text("\n".join(lines))
    calls = which(tmp_path / "log", library=tmp_path, arch="MI350X").calls
    assert [(call.solution_index, "cut short" in call.doubts[-1]) for call in calls] == [
        (0, False),
        (0, True),
        (0, True),
    ]
