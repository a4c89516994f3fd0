"""What a merge does to the library's choices."""

import pytest

from kernelscope import merge_logic
from kernelscope.gemm.tensile.logic import read_logic

from support.tensile_configs import load, solution, write_logic

SMALL, LARGE = (32, 32, 1, 256), (8192, 8192, 1, 8192)
EPILOGUE = {"ComputeDataType": 0, "UseBias": 1, "UseScaleAlphaVec": 1, "ActivationType": "hipblaslt_all"}


def tile(edge, **more):
    return solution(MacroTile0=edge, MacroTile1=edge, **more)


def grid(path, **options):
    sides = (16, 128, 1024, 8192)
    rows = [((m, n, 1, 1024), tile(min(m, 256)), 0.0) for m in sides for n in sides]
    return write_logic(path, rows, **{"kind": "GridBased", **EPILOGUE, **options})


def winner(path, size=SMALL, kernel=None, **options):
    return write_logic(path, [(size, kernel or tile(32), 0.0)], **EPILOGUE | options)


@pytest.fixture
def faults(shared_data):
    return shared_data / "faults/gemm"


@pytest.fixture
def library(tmp_path):
    (tmp_path / "gfx942/Equality").mkdir(parents=True)
    return tmp_path / "gfx942"


def test_a_grid_joins_the_file_that_leaves_out_its_defaults(faults, tmp_path):
    result = merge_logic(faults / "grid-pairing/base", faults / "grid-pairing/inc", tmp_path, strict=True)
    assert [(path.name, len(read_logic(path).rows)) for path in tmp_path.iterdir()] == [("shipped.yaml", 2)]
    assert read_logic(tmp_path / "shipped.yaml").header.cus is None
    assert {call.tuned for call in result.calls} == {True, False}
    assert max(call.size[0] for call in result.calls) == 32


def test_a_file_for_another_chip_is_refused(faults, tmp_path, cli):
    outcome = cli("gemm", "merge", faults / "chip-id/gfx950_id75a3", faults / "chip-id/inc", tmp_path / "out")
    assert (outcome.code, (tmp_path / "out").exists()) == (2, False)
    assert "is for Device 75a0" in outcome.err


def test_a_winner_changes_the_calls_of_its_size_and_no_others(library, tmp_path, cli):
    grid(library / "GridBased/amd.yaml")
    outcome = cli("gemm", "merge", library / "Equality", winner(tmp_path / "new.yaml"), tmp_path / "out")
    assert (outcome.code, outcome.err) == (0, "")
    assert (
        "NN 32x32x256 f16 +bias: MT128x128x64 GSU 1 in gfx942/GridBased/amd.yaml -> MT32x32x64 GSU 1 in new.yaml"
        in outcome.out
    )
    assert "another kernel: 3, of which 0 were not tuned" in outcome.out


@pytest.mark.parametrize(
    ("size", "kernel", "options", "cause"),
    [
        (SMALL, tile(32), {"SupportUserArgs": True}, "amd.yaml answers first"),
        ((4096, 2048, 1, 16384), tile(32, GlobalSplitU=3), {}, "needs 96 MiB of workspace"),
        ((1, 64, 1, 64), tile(32, GlobalReadVectorWidthA=8), {}, "wider than m"),
        (SMALL, tile(32, GlobalSplitU=16), {}, "k is too short"),
    ],
)
def test_a_winner_that_is_never_reached_is_merged_with_a_warning_or_left_out(
    library, tmp_path, cli, size, kernel, options, cause
):
    grid(library / "GridBased/amd.yaml")
    command = ["gemm", "merge", library / "Equality", winner(tmp_path / "new.yaml", size, kernel, **options)]
    for flags, written in (([], True), (["--strict"], False)):
        outcome = cli(*command, out := tmp_path / f"out{written}", *flags)
        assert (outcome.code, (out / "new.yaml").exists()) == (0, written)
        assert "would never be reached" in outcome.err
        assert cause in outcome.err


def test_strict_keeps_the_other_winners_of_a_file_and_heeds_the_workspace(library, tmp_path):
    rows = [(SMALL, tile(32), 0.0), (hungry := (4096, 2048, 1, 16384), tile(64, GlobalSplitU=3), 0.0)]
    new = write_logic(tmp_path / "new.yaml", rows)
    for workspace, sizes in ((None, [SMALL]), (128, [SMALL, hungry])):
        merge_logic(
            library / "Equality", new, out := tmp_path / str(workspace), strict=True, workspace_mib=workspace
        )
        assert [row.size for row in read_logic(out / "new.yaml").rows] == sizes


@pytest.mark.parametrize(
    "options",
    [{"cus": 304, "UseScaleCD": True}, {"UseScaleAlphaVec": 0}, {}],
    ids=["a CU count", "a shorter name", "a new m in the same file"],
)
def test_a_grid_that_captures_other_sizes_is_merged_with_a_warning_or_left_out(library, tmp_path, options):
    shipped = grid(library / "GridBased/amd.yaml")
    new = winner(tmp_path / "new.yaml", (4096, 16, 1, 1024), kind="GridBased", **options)
    result = merge_logic(shipped.parent, new, tmp_path / "out")
    (concern,) = result.concerns
    assert (concern.kind, concern.left_out) == ("captures", False)
    assert (4096, 8192, 1, 1024) in set(concern.sizes) & {call.size for call in result.calls}
    before = shipped.read_bytes()
    result = merge_logic(shipped.parent, new, shipped.parent, strict=True)
    assert ([c.left_out for c in result.concerns], result.calls) == ([True], [])
    assert [path.read_bytes() for path in shipped.parent.iterdir()] == [before]


@pytest.mark.parametrize(("device", "concerns"), [("75a0", []), ("75a3", ["unreached"])])
def test_a_chips_own_logic_comes_first_on_that_chip_only(tmp_path, device, concerns):
    grid(tmp_path / "gfx950_id75a3/GridBased/own.yaml", arch="gfx950", device="75a3")
    base = winner(tmp_path / "gfx950/Equality/all.yaml", LARGE, arch="gfx950", device="75a0").parent
    new = winner(tmp_path / "new.yaml", arch="gfx950", device=device)
    assert [concern.kind for concern in merge_logic(base, new, base).concerns] == concerns


def test_int8_kernels_with_a_float_alpha_give_concern(library, tmp_path):
    new = winner(tmp_path / "new.yaml", DataType=8, DestDataType=8)
    result = merge_logic(library / "Equality", new, library / "Equality", strict=True)
    assert ([concern.kind for concern in result.concerns], result.files) == (["wrong_results"], [])


def test_a_solution_takes_on_the_user_arguments_of_its_new_file(tmp_path):
    for name, size, flag in (("base/a.yaml", LARGE, False), ("b.yaml", SMALL, True)):
        winner(
            tmp_path / name, size, tile(size[0], ProblemType={"SupportUserArgs": flag}), SupportUserArgs=flag
        )
    merge_logic(tmp_path / "base", tmp_path / "b.yaml", tmp_path / "base")
    solutions = read_logic(tmp_path / "base/a.yaml").solutions
    assert [each["ProblemType"]["SupportUserArgs"] for each in solutions] == [False, False]


def test_files_whose_activations_differ_in_type_stay_apart(tmp_path):
    winner(tmp_path / "base/HAH.yaml", ActivationComputeDataType=4)
    result = merge_logic(tmp_path / "base", winner(tmp_path / "HAS.yaml", LARGE), tmp_path / "base")
    assert [file.action for file in result.files] == ["copied"]


@pytest.mark.parametrize("mapping", [False, True])
@pytest.mark.parametrize(
    ("kind", "kernels"), [("Prediction", {"Origami's choice among 3"}), ("FreeSize", set())]
)
def test_a_pool_gains_the_solutions_that_it_lacks(tmp_path, kind, kernels, mapping):
    for name, edges in (("base/a.yaml", (16, 32)), ("b.yaml", (32, 64))):
        path = write_logic(
            tmp_path / name, [(SMALL, tile(e), 0.0) for e in edges], kind=kind, mapping=mapping
        )
        logic = read_logic(path)
        logic.rows, logic.document["ExactLogic" if mapping else 7] = [], None
        path.write_text(logic.text())
    result = merge_logic(tmp_path / "base", tmp_path / "b.yaml", tmp_path / "base", strict=True)
    solutions = read_logic(tmp_path / "base/a.yaml").solutions
    assert [(each["SolutionIndex"], each["MacroTile0"]) for each in solutions] == [(0, 16), (1, 32), (2, 64)]
    assert load(tmp_path / "base/a.yaml")["ExactLogic" if mapping else 7] is None
    assert {call.new_kernel for call in result.calls} == kernels
    assert (
        merge_logic(tmp_path / "base", tmp_path / "b.yaml", tmp_path / "base").files[0].action == "unchanged"
    )


def test_a_range_keeps_its_bounds_and_answers_before_a_grid(library, tmp_path):
    bounds = (1, 64, 1, 64, 1, 1, 1, -1)
    winner(library / "Range/ranges.yaml", LARGE * 2, kind="Range")
    merge_logic(
        library / "Range", winner(tmp_path / "r.yaml", bounds, tile(48), kind="Range"), library / "Range"
    )
    assert [row.size for row in read_logic(library / "Range/ranges.yaml").rows] == [LARGE * 2, bounds]
    grid(library / "GridBased/amd.yaml")
    result = merge_logic(library / "Equality", winner(tmp_path / "new.yaml"), tmp_path / "out")
    assert {call.old_file for call in result.calls} == {"gfx942/Range/ranges.yaml"}


@pytest.mark.parametrize("base", ["Equality", "Origami/Origami_ntb4"])
def test_the_folders_within_origamis_count(library, tmp_path, base):
    for edge, folder in enumerate(("Origami", "Origami/Origami_nta4", "Origami/Origami_ntb4"), 1):
        winner(library / folder / "pool.yaml", kernel=tile(64 * edge), kind="Prediction")
    new = winner(tmp_path / "new.yaml", kind="Equality" if base == "Equality" else "Prediction")
    calls = merge_logic(library / base, new, tmp_path / "out").calls
    assert {call.old_kernel for call in calls} == {"Origami's choice among 3"}


@pytest.mark.parametrize("other", [{"DataTypeB": 11}, {"TransposeA": True}])
@pytest.mark.parametrize("names", ["ab", "ba"])
def test_the_rows_of_another_type_hide_none_of_a_calls_own(library, tmp_path, other, names):
    winner(library / f"Equality/{names[0]}.yaml", kernel=tile(64))
    winner(library / f"Equality/{names[1]}.yaml", kernel=tile(128), **other)
    result = merge_logic(library / "Equality", winner(tmp_path / "new.yaml"), tmp_path / "out")
    assert ({call.old_kernel for call in result.calls}, result.concerns) == ({"MT64x64x64 GSU 1"}, [])


def test_a_damaged_file_that_is_only_walked_does_not_stop_the_merge(library, tmp_path, cli):
    shipped = grid(library / "GridBased/amd.yaml")
    shipped.write_text(shipped.read_text().replace("[15, 0.0]", "[99, 0.0]"))
    outcome = cli("gemm", "merge", library / "Equality", winner(tmp_path / "new.yaml"), library / "Equality")
    assert (outcome.code, outcome.err.count("Its calls are not followed")) == (0, 1)


@pytest.mark.parametrize(("device", "warns"), [("75a0", False), ("75a3", True)])
def test_one_chips_winners_do_not_enter_the_logic_of_all_in_silence(tmp_path, cli, device, warns):
    base = winner(tmp_path / "base/all.yaml", LARGE, arch="gfx950", device="75a0").parent
    outcome = cli("gemm", "merge", base, winner(tmp_path / "new.yaml", arch="gfx950", device=device), base)
    assert (outcome.code, "serves every gfx950, and gets sizes tuned on" in outcome.err) == (0, warns)


def test_a_narrow_range_shows_its_effect(library, tmp_path):
    grid(library / "GridBased/amd.yaml")
    new = winner(tmp_path / "new.yaml", (300, 400, 300, 400, 1, 1, 64, -1), kind="Range")
    (library / "Range").mkdir()
    result = merge_logic(library / "Range", new, library / "Range", strict=True)
    assert {(call.size, call.tuned) for call in result.calls} == {
        ((300, 300, 1, 64), True),
        ((400, 400, 1, 8192), True),
    }
