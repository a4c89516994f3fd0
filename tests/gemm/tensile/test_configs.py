import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelscope import InputError, tune_tensile
from kernelscope.gemm.tensile.grid import read_grid
from kernelscope.gemm.tensile.plan import partition

from support.tensile_configs import groups_in, load

ROCMINFO = """\
Agent 1
  Name:                    AMD EPYC 9654
  Compute Unit:            192
Agent 2
  Name:                    gfx942
  Marketing Name:          AMD Instinct MI308X
  Compute Unit:            80
  ISA Info:
      Name:                    amdgcn-amd-amdhsa--gfx942:sramecc+:xnack-
"""
GRID = (
    "- {DataType: f16_r, DestDataType: f16_r, ComputeDataType: f32_r, TransposeA: N, TransposeB: T,\n   %s}"
)


@pytest.fixture(autouse=True)
def no_gpu_variables(monkeypatch, tmp_path):
    for name in ("GPU_TARGET", "CU", "XCC", "MAX_MT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))


@pytest.fixture
def tensile(cli, tmp_path):
    def run(calls, *flags):
        (tmp_path / "log").write_text(
            "".join(f"{count} hipblaslt-bench {line}\n" for line, count in calls.items())
        )
        outcome = cli("gemm", "tensile", "--hipblaslt_log", tmp_path / "log", "-o", tmp_path / "out", *flags)
        outcome.paths = sorted((tmp_path / "out").glob("*.yaml"))
        outcome.groups = groups_in(*outcome.paths)
        return outcome

    return run


ONE = {"-m 4096 -n 512 -k 4096 -r bf16_r": 1}
MI300X = ("--arch", "MI300X")


def passes_published_rules(solution, element_bytes, lds):
    """The limits measured on Tensile 6.4, written apart from rules.py."""
    m, n, _, blocks, blocks_m, tile_m, tile_n, group_m, group_n = solution["MatrixInstruction"]
    rows, columns = m * blocks_m * tile_m * group_m, n * blocks // blocks_m * tile_n * group_n
    depth, threads = solution["DepthU"], 64 * group_m * group_n
    return (
        max(tile_m, tile_n) <= 32
        and {group_m, group_n} <= {1, 2, 4}
        and solution["WorkGroupMappingXCC"] in (1, 2, 4, 8, 16, 32)
        and 0 <= solution["GlobalSplitU"] <= 1024
        and (rows + columns) * depth * element_bytes <= lds
        and not (solution["StaggerU"] and -1 < solution["StaggerUStride"] < depth * element_bytes)
        and min(rows, columns) * depth >= threads
        and rows * columns <= 256 * threads
    )


@pytest.mark.parametrize(("gpu", "lds"), [("MI210", 65536), ("MI300A", 65536), ("MI355X", 163840)])
def test_every_sample_log_gives_a_small_valid_space(shared_data, tmp_path, gpu, lds):
    logs = [path for path in (shared_data / "gemm/logs").iterdir() if path.name != "expected.json"]
    template = shared_data / "gemm/peer_generator/tuning_template.yaml"
    plan = tune_tensile(*logs, template=template, arch=gpu, output=tmp_path, gpus=2, topk=40)
    groups = groups_in(*(config.path for config in plan.configs))
    assert len(groups) == 40
    assert sum(len(group.solutions) for group in groups) == plan.candidates
    assert all(len(group.instructions) <= 32 and len(group.solutions) <= 400 for group in groups)
    sizes = {"D": 8, "S": 4, "H": 2, "B": 2}
    passed = [
        passes_published_rules(solution, sizes.get(group.problem_type["DataType"], 1), lds)
        for group in groups
        for solution in group.solutions
    ]
    assert sum(passed) / len(passed) >= 0.98


@settings(max_examples=15)
@given(
    st.tuples(*[st.sampled_from([1, 3, 17, 500, 4096, 10**6])] * 4),
    st.sampled_from(["f64_r", "f16_r", "f8_r"]),
)
def test_any_shape_gets_candidates(tensile, size, precision):
    m, n, batch, k = size
    (group,) = tensile({f"-m {m} -n {n} -k {k} --batch_count {batch} -r {precision}": 1}, *MI300X).groups
    assert group.sizes == [size]
    assert 8 <= len(group.instructions) <= 32


@pytest.mark.parametrize(
    ("folder", "flags"),
    [("gfx942_default", MI300X), ("gfx90a_default", ("--arch", "gfx90a", "--cus", 104, "--groups"))],
)
def test_exhaustive_holds_all_that_amds_generator_asks_for(shared_data, tmp_path, cli, folder, flags):
    log = shared_data / "gemm/logs/bench_rocm64_example.log"
    assert cli("gemm", "tensile", "--hipblaslt_log", log, "--exhaustive", "-o", tmp_path, *flags).code == 0
    ours = {frozenset(group.sizes): group for group in groups_in(tmp_path / "tuning_template.0.yaml")}
    for theirs in groups_in(shared_data / "gemm/peer_generator" / folder / "tuning_template.0.yaml"):
        group = ours[frozenset(theirs.sizes)]
        assert theirs.instructions <= group.instructions
        for name in ("DepthU", "GlobalSplitU", "StaggerU", "WorkGroupMapping"):
            assert set(theirs.forks[name]) <= set(group.forks[name])


def test_exhaustive_configs_are_balanced_by_their_pooled_cost(shared_data, tmp_path):
    log = shared_data / "gemm/logs/bench_rocm64_example.log"
    plan = tune_tensile(log, arch="MI300X", exhaustive=True, gpus=2, output=tmp_path)
    assert sum(len(config.shapes) for config in plan.configs) == 14
    assert plan.seconds < 1.5 * min(config.seconds for config in plan.configs)


def test_the_grid_has_the_sizes_of_amds_generator(shared_data, tmp_path):
    folder = shared_data / "gemm/peer_generator"
    plan = tune_tensile(
        grid=folder / "gridbase_config_template.yaml", arch="MI210", output=tmp_path, fast=True
    )

    def shapes(paths):
        return sorted((g.problem_type["DataType"], size) for g in groups_in(*paths) for size in g.sizes)

    assert shapes([plan.configs[0].path]) == shapes(folder.glob("gfx90a_grid_gpus2/*.yaml"))
    config = load(plan.configs[0].path)
    assert config["LibraryLogic"]["LibraryType"] == "GridBased"
    for problem_type, group, *_ in config["BenchmarkProblems"]:
        assert problem_type["UseBias"] == problem_type["UseScaleAlphaVec"] == problem_type["Activation"] == 1
        assert group["BenchmarkFinalParameters"][1] == {"BiasTypeArgs": ["S"]}


@given(st.integers(1, 59), st.integers(1, 59), st.integers(2, 9))
def test_a_grid_range_has_both_its_ends(tmp_path, low, high, points):
    axes = f"M: {{Range: {low}:{high}, Points: {points}}}, "
    axes += "N: {Exact: 4}, Batch: {Exact: [1]}, K: {Exact: '8, 8'}"
    (tmp_path / "grid").write_text(GRID % axes)
    sides = [gemm.m for gemm in read_grid(tmp_path / "grid")]
    assert (sides[0], sides[-1]) == (min(low, high), max(low, high))
    assert len(set(sides)) == len(sides) <= points


@pytest.mark.parametrize(
    ("axis", "cause"),
    [
        ("{Range: '1:9'}", "Points"),
        ("{Exact: 0}", "above 0"),
        ("{Exakt: 1}", "Exakt"),
        ("{Range: '1:9999', Points: 999}", "shapes"),
        ("[", "not valid YAML"),
    ],
)
def test_a_bad_grid_is_named(tmp_path, axis, cause):
    (tmp_path / "grid").write_text(GRID % f"M: {axis}, N: {axis}, Batch: {{Exact: 1}}, K: {{Exact: 1}}")
    with pytest.raises(InputError, match=cause):
        read_grid(tmp_path / "grid")


def test_switches_are_bare_or_take_a_truth_value(tensile):
    for flags, count in (([], 32), (["--fast"], 8), (["--fast", "True"], 8), (["--fast", "False"], 32)):
        assert len(tensile(ONE, *flags, *MI300X).groups[0].instructions) == count
    assert "neither True nor False" in tensile(ONE, "--fast", "maybe").err


def test_each_flag_shapes_the_space(tensile, monkeypatch):
    usual = tensile(ONE, *MI300X).groups[0]
    assert len(tensile(ONE, *MI300X, "--budget", 40).groups[0].solutions) == 40
    for budget in (1, 2, 3):
        assert 1 <= len(tensile(ONE, *MI300X, "--budget", budget).groups[0].solutions) <= budget
    assert len(tensile(ONE, *MI300X, "--budget", 1000).groups[0].instructions) == 80
    assert len({each[:4] for each in tensile(ONE, *MI300X, "--full_mfma").groups[0].instructions}) == 5
    assert tensile(ONE, *MI300X, "--full_stage").groups[0].instructions != usual.instructions
    assert tensile(ONE, *MI300X, "--full_stage", "--num_stages", 1).groups[0] == usual
    (skinny,) = tensile({"-m 65536 -n 8 -k 4096": 1}, *MI300X, "--groups").groups
    assert {entry.get("NonTemporalA") for entry in skinny.entries} == {None, 4, 7}
    assert len(skinny.solutions) <= 400
    monkeypatch.setenv("MAX_MT", "64")
    assert max(i[0] * i[5] * i[7] for i in tensile(ONE, *MI300X).groups[0].instructions) == 64


def test_topk_keeps_what_costs_most_time_not_what_is_called_most(tensile):
    outcome = tensile({"-m 8 -n 8 -k 8": 100, "-m 8192 -n 8192 -k 8192": 1}, *MI300X, "--topk", 1)
    assert [group.sizes for group in outcome.groups] == [[(8192, 8192, 1, 8192)]]


def test_gpus_get_equal_time_and_stale_configs_go(tensile):
    calls = {"-m 16384 -n 16384 -k 16384": 1} | {f"-m {m} -n 8 -k 8": 1 for m in range(1, 5)}
    configs = tensile(calls, *MI300X, "--gpus", 2, "--json").json["configs"]
    assert [len(config["shapes"]) for config in configs] == [1, 4]
    assert [path.name for path in tensile(calls, *MI300X).paths] == ["tuning_template.0.yaml"]


@given(st.lists(st.floats(0.1, 100), min_size=1), st.integers(1, 5))
def test_no_part_is_over_the_lightest_by_more_than_one_job(costs, parts):
    members = partition(costs, parts)
    loads = [sum(costs[index] for index in part) for part in members]
    assert sorted(index for part in members for index in part) == list(range(len(costs)))
    assert max(loads) - min(loads) <= max(costs) + 1e-6


def test_the_template_keeps_its_name_and_is_fitted_to_the_version(shared_data, tensile, tmp_path):
    template = tmp_path / "a.b.yaml"
    template.write_text((shared_data / "gemm/peer_generator/tuning_template.yaml").read_text())
    fp8 = {"-m 64 -n 64 -k 64 --a_type f8_r --b_type bf8_r --c_type f32_r --d_type bf16_r": 1}
    for version, name, keeps in (("6.4", "F8B8", True), ("current", "F8B8N", False)):
        outcome = tensile(
            fp8, *MI300X, "--tensile_config", template, "--tensile-version", version, "--iters", 7
        )
        (group,), settings = outcome.groups, load(tmp_path / "out/a.b.0.yaml")["GlobalParameters"]
        assert (group.problem_type["DataType"], group.problem_type["DestDataType"]) == (name, "B")
        assert ("GlobalSplitUCoalesced" in group.forks) == keeps
        assert (settings["NumElementsToValidate"], settings["MaxEnqueuesPerSync"]) == (128, 7)


def test_a_problem_type_is_listed_once_with_its_own_bias(tensile):
    calls = {f"-m {m} -n 8 -k 8 -r {kind} --bias_vector": 1 for m in (8, 9) for kind in ("f16_r", "bf16_r")}
    problems = load(tensile(calls, *MI300X).paths[0])["BenchmarkProblems"]
    assert sorted((p[0]["BiasDataTypeList"], len(p)) for p in problems) == [(["S", "B"], 3), (["S", "H"], 3)]


def test_gfx950_gets_its_own_instructions_and_stream_k(tensile):
    (group,) = tensile(ONE, "--arch", "gfx950", "--cus", 256).groups
    assert {each[:3] for each in group.instructions} == {(16, 16, 32), (32, 32, 16)}
    assert {(entry.get("StreamK"), entry["GlobalSplitU"]) for entry in group.entries} == {(3, 0), (None, 1)}


def test_the_gpu_comes_from_flags_then_variables_then_rocminfo(tensile, monkeypatch, tmp_path):
    def chosen(*flags):
        outcome = tensile(ONE, *flags)
        named, forks = load(outcome.paths[0])["LibraryLogic"]["ArchitectureName"], outcome.groups[0].forks
        return (named, *forks["WorkGroupMappingXCCGroup"], *forks["WorkGroupMappingXCC"])

    assert "--arch" in tensile(ONE).err
    (tmp_path / "rocminfo").write_text(f"#!/bin/sh\necho '{ROCMINFO}'")
    (tmp_path / "rocminfo").chmod(0o755)
    assert chosen() == chosen("--arch", "gfx942") == ("gfx942", 80, 4)
    for name, value in {"GPU_TARGET": "gfx942", "CU": "228", "XCC": "6"}.items():
        monkeypatch.setenv(name, value)
    assert chosen() == ("gfx942", 228, 1)
    assert chosen("--arch", "gfx90a:xnack-", "--cus", 104) == ("gfx90a", 104, 1)
    assert chosen("--arch", "MI210") == ("gfx90a", 104, 1)


def test_gemms_that_cannot_be_tuned_are_named(tensile):
    fp8 = {"-m 8 -n 8 -k 8 -r f8_r": 1}
    (skipped,) = tensile(ONE | fp8, "--arch", "MI210", "--json").json["skipped"]
    assert skipped["why"] == "gfx90a has no 8-bit floats"
    assert tensile(fp8, "--arch", "MI210").code == 2


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--arch", "sm_90"], "cannot be tuned for"),
        (["--arch", "gfx950", "--tensile-version", "6.4"], "has no gfx950"),
        ([*MI300X, "--gridbase_config", "x"], "either"),
        ([*MI300X, "--fast", "--exhaustive"], "does not go with"),
        ([*MI300X, "--tensile_config", __file__], "test_configs.py"),
        ([*MI300X, "--logic", "nowhere"], "does not exist"),
        ([*MI300X, "--run", "nowhere"], "not a hipBLASLt checkout"),
    ],
)
def test_bad_usage_is_one_message_and_no_file(tensile, flags, cause):
    outcome = tensile(ONE, *flags)
    assert (outcome.code, outcome.paths) == (2, [])
    assert cause in outcome.err
