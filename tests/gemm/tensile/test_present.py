"""`--run` checks first, and merges only what is reached and beats the library's kernel. Tensile is a stand-in."""

import json
import sys
from pathlib import Path

import pytest

from kernelscope.gemm.tensile.logic import read_logic
from kernelscope.gemm.tensile.merge import incremental_files
from kernelscope.gemm.tensile.present import entry_of

from support.tensile_configs import groups_in, solution, write_logic

LOGIC = "library/src/amd_detail/rocblaslt/src/Tensile/Logic/asm_full/aquavanjaram"
KIND = {
    "DataType": 0,
    "DestDataType": 0,
    "ComputeDataType": 0,
    "TransposeA": True,
    "UseBias": 1,
    "UseScaleAlphaVec": 1,
    "ActivationType": "hipblaslt_all",
}
DEFAULTS = (
    'defaultBenchmarkCommonParameters = [{"DepthU": [-1]}, {"SourceSwap": [False]}, {"StaggerU": [32]}]'
)
# The library's kernel is known by its DepthU of 48.
TENSILE = """#!{python}
import json, os, pathlib, sys
sys.path.insert(0, {tests!r})
from support.tensile_configs import groups_in, load, solution, write_logic
config, out, *flags = sys.argv[1:]
print(json.dumps([flags, os.environ["CU"]]), file=open({calls!r}, "a"))
group = groups_in(pathlib.Path(config))[0]
depth = group.entries[0]["DepthU"]
speed = os.environ["PRESENT"] if depth == 48 else 100
if speed == "fails" or os.environ.get("REFUSE"):
    sys.exit("ConfigTypeError: no")
rows = [(size, solution(depth=depth), float(speed)) for size in group.sizes]
kind = load(pathlib.Path(config))["LibraryLogic"]["LibraryType"]
user_args = group.problem_type.get("SupportUserArgs", True)
write_logic(pathlib.Path(out, "3_LibraryLogic/new.yaml"), rows, kind=kind, SupportUserArgs=user_args, **{kind})
"""


@pytest.fixture
def run(shared_data, tmp_path, cli, monkeypatch):
    source = tmp_path / "tensilelite/Tensile"
    (source / "bin").mkdir(parents=True)
    (source / "Common").mkdir()
    (source / "Common/GlobalParameters.py").write_text(DEFAULTS)
    text = TENSILE.format(
        python=sys.executable, tests=str(Path(__file__).parents[2]), calls=str(tmp_path / "calls"), kind=KIND
    )
    (source / "bin/Tensile").write_text(text)
    (source / "bin/Tensile").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))

    def run(present, *flags, kind="GridBased", shipped=None, **options):
        monkeypatch.setenv("PRESENT", str(present))
        rows = [((256, 256, 1, 256), shipped or solution(depth=48, SourceSwap=1, StaggerU=32), 0.0)]
        options = KIND | {"SupportUserArgs": True} | options
        write_logic(tmp_path / LOGIC / "gfx942" / kind / "amd.yaml", rows, kind=kind, **options)
        log = ["--hipblaslt-log", shared_data / "faults/gemm/calls/f32_bias.log"]
        common = ["--arch", "MI300X", "--fast", "--run", tmp_path, "-o", tmp_path / "out"]
        return cli("gemm", "tensile", *common, *([] if "--gridbase-config" in flags else log), *flags)

    return run


def merged(tmp_path):
    return list((tmp_path / LOGIC).rglob("new.yaml"))


@pytest.mark.parametrize("kind", ["GridBased", "Prediction"])
def test_a_winner_that_beats_the_librarys_kernel_is_merged(run, tmp_path, kind):
    outcome = run(90, kind=kind)
    assert (outcome.code, len(merged(tmp_path)), "install.sh" in outcome.out) == (0, 1, True)
    (timed,) = groups_in(*tmp_path.glob("out/tensile-run/library-*/config.yaml"))
    assert timed.solutions == [
        {"MatrixInstruction": [16, 16, 16, 1, 1, 2, 2, 2, 2], "DepthU": 48, "SourceSwap": True}
    ]
    assert len(incremental_files(tmp_path / "out")) == 1


@pytest.mark.parametrize(
    ("present", "options", "cause"),
    [
        (110, {}, "makes 100 GFLOPS, and the library's kernel 110"),
        ("fails", {}, "tensile.log. To take the winner"),
        (90, {"shipped": solution(CustomKernelName="Custom")}, "hand-written"),
        (90, {"cus": 304}, "amd.yaml answers first"),
    ],
)
def test_any_other_is_left_out_with_the_reason(run, tmp_path, present, options, cause):
    outcome = run(present, **options)
    assert (outcome.code, merged(tmp_path), "install.sh" in outcome.out) == (0, [], False)
    assert cause in outcome.err


@pytest.mark.parametrize(("edge", "taken"), [(32, False), (1024, True)])
def test_no_winner_replaces_a_hand_written_kernel_that_origami_may_choose(run, tmp_path, edge, taken):
    pool = [solution(depth=48, MacroTile0=side, MacroTile1=16) for side in (16, 32, 48)]
    pool.append(solution(depth=48, MacroTile0=edge, MacroTile1=edge, CustomKernelName="Custom"))
    rows = [((8, 8, 1, 8), each, 0.0) for each in pool]
    path = tmp_path / LOGIC / "gfx942/Origami/Origami_nta4/pool.yaml"
    write_logic(path, rows, kind="Prediction", SupportUserArgs=True, **KIND)
    outcome = run(90)
    assert (bool(merged(tmp_path)), "hand-written" in outcome.err) == (taken, not taken)


def test_a_winner_does_without_user_arguments_where_they_would_hide_it(run, tmp_path):
    hidden = tmp_path / LOGIC / "gfx942/Equality/UserArgs.yaml"
    write_logic(hidden, [((8, 8, 1, 8), solution(), 0.0)], SupportUserArgs=True, **KIND)
    result = run(90, "--json", SupportUserArgs=False).json["run"]["merge"]
    assert result["concerns"] == []
    assert {(call["old_file"], call["new_file"]) for call in result["calls"]} == {
        ("gfx942/GridBased/amd.yaml", "new.yaml")
    }


def test_a_grid_keeps_the_librarys_kernel_where_that_is_faster(run, shared_data, tmp_path):
    (tmp_path / "grid").write_text(
        (shared_data / "faults/gemm/grid-pairing/grid.yaml").read_text().replace('"16"', '"256"')
    )
    run(110, "--gridbase-config", tmp_path / "grid")
    logic = read_logic(tmp_path / LOGIC / "gfx942/GridBased/amd.yaml")
    assert [(row.size[0], logic.solutions[row.position]["DepthU"]) for row in logic.rows] == [
        (256, 48),
        (64, 48),
        (128, 48),
    ]


def test_a_new_file_names_the_cu_count_that_tensile_left_out(run, tmp_path):
    run(90, "--cus", 80)
    (path,) = merged(tmp_path)
    assert (path.parts[-3], read_logic(path).header.cus) == ("gfx942_80cu", 80)


def test_tensile_checks_the_config_before_any_gpu_time_is_spent(run, tmp_path, monkeypatch):
    (tmp_path / "tensilelite/Tensile/Tensile.py").write_text('add_argument("--cpu-only")')
    monkeypatch.setenv("REFUSE", "1")
    outcome = run(90)
    assert (outcome.code, "no GPU time was spent: ConfigTypeError" in outcome.err) == (1, True)
    monkeypatch.delenv("REFUSE")
    assert run(90).code == 0
    check = [["--cpu-only", "--gpu-targets", "gfx942"], "304"]
    assert list(map(json.loads, (tmp_path / "calls").read_text().splitlines())) == [
        check,
        check,
        [[], "304"],
        [[], "304"],
    ]
    assert len(incremental_files(tmp_path / "out")) == 1


def test_a_shipped_solution_is_asked_for_with_the_types_of_tensiles_defaults():
    defaults = {"SourceSwap": False, "DirectToLds": 0, "GlobalReadPerMfma": 0.5, "LocalWritePerMfma": -1}
    defaults["StaggerUStride"] = 256
    shipped = solution(
        SourceSwap=1, DirectToLds=True, GlobalReadPerMfma=1, LocalWritePerMfma=0.25, StaggerUStride=0
    )
    assert repr(list(entry_of(shipped, defaults).values())[1:]) == "[True, 1, 1.0, 0.25]"
