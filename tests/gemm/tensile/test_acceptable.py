"""Configs that Tensile takes, whose kernels can run the call and compute it rightly."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelscope import InputError, tune_tensile
from kernelscope.gemm.tensile.checkout import Checkout
from kernelscope.gemm.tensile.target import Target

from support.tensile_configs import groups_in, load

LOGIC = "library/src/amd_detail/rocblaslt/src/Tensile/Logic/asm_full"
TN = "-m 4096 -n 2048 -k 1024 --transA T --transB N"
MX = "--c_type bf16_r --d_type bf16_r --scaleA 3 --scaleB 3"


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch, tmp_path):
    for name in ("GPU_TARGET", "CU", "XCC", "MAX_MT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))


@pytest.fixture
def calls(shared_data):
    return shared_data / "faults/gemm/calls"


@pytest.fixture
def config(tmp_path):
    def write(log, arch="MI300X", **options):
        if isinstance(log, str):
            (tmp_path / "log").write_text(f"hipblaslt-bench {log}\n")
            log = tmp_path / "log"
        return tune_tensile(log, arch=arch, output=tmp_path / "out", **options).configs[0].path

    return write


@pytest.mark.parametrize(
    ("options", "name", "devices"),
    [
        ({}, "gfx942", ["Device 0049", "Device 0050"]),
        ({"arch": "MI300A"}, "gfx942", ["Device 0049", "Device 0050"]),
        ({"tensile_version": "6.4"}, "gfx942", ["Device 0049", "Device 0050"]),
        (
            {"tensile_version": "6.4", "cus": 80},
            {"Architecture": "gfx942", "CUCount": 80},
            ["Device 0049", "Device 0050"],
        ),
        ({"arch": "MI350X"}, "gfx950", ["Device 75a0"]),
        ({"arch": "MI355X"}, "gfx950", ["Device 75a3"]),
    ],
)
def test_the_logic_names_the_gpu_as_its_tensile_wants(config, calls, options, name, devices):
    written = load(config(calls / "bf16.log", fast=True, **options))
    assert (written["LibraryLogic"]["ArchitectureName"], written["LibraryLogic"]["DeviceNames"]) == (
        name,
        devices,
    )
    assert written["GlobalParameters"]["UseEffLike"] is False


def test_rocminfo_tells_the_chip_and_a_checkout_may_have_a_folder_for_it(config, tmp_path):
    agent = "Agent 1\\n Name: gfx950\\n Marketing Name: AMD Instinct MI355X\\n Compute Unit: 256\\n"
    (tmp_path / "rocminfo").write_text(f"#!/bin/sh\nprintf '{agent}'")
    (tmp_path / "rocminfo").chmod(0o755)
    assert load(config(TN, arch=None, fast=True))["LibraryLogic"]["DeviceNames"] == ["Device 75a3"]
    for folder in ("gfx950", "gfx950_id75a3"):
        (tmp_path / LOGIC / "gfx950" / folder).mkdir(parents=True)
        assert (
            Checkout(tmp_path).logic_folder(Target("gfx950", 256, chip="75a3"), "Equality").parent.name
            == folder
        )


@pytest.mark.parametrize(
    ("named", "arch", "cus", "device"),
    [
        ("Device ID 0 : AMD Instinct MI355X gfx950:sramecc+:xnack-", None, 256, "75a3"),
        ("Device ID 0 : AMD Instinct MI355X", "gfx950", 256, "75a3"),
        ("Device ID 0 : AMD Instinct MI355X", "MI350X", 256, "75a0"),
        ("Device ID 0 : AMD Instinct MI300A gfx942", None, 228, "0049"),
        (
            "transA,transB,m,n,k,d_type,us,gcnArchName,CUs\nN,N,8,8,8,f16_r,1,gfx942:xnack-,80",
            None,
            80,
            "0049",
        ),
    ],
)
def test_the_gpu_that_a_log_names_is_tuned_for(config, caplog, named, arch, cus, device):
    path = config(f"{TN}\n{named}", arch, fast=True)
    assert f"with {cus} CUs" in path.read_text()
    assert (load(path)["LibraryLogic"]["DeviceNames"][0], caplog.text) == (f"Device {device}", "")


def test_a_log_of_another_gpu_than_this_machines_gets_a_warning(config, tmp_path, caplog):
    (tmp_path / "rocminfo").write_text("#!/bin/sh\nprintf 'Agent 1\\n Name: gfx1100\\n Compute Unit: 96\\n'")
    (tmp_path / "rocminfo").chmod(0o755)
    path = config(f"{TN}\nDevice ID 0 : AMD Instinct MI300X", None, fast=True)
    assert load(path)["LibraryLogic"]["ArchitectureName"] == "gfx1100"
    assert "ran on AMD Instinct MI300X" in caplog.text


def test_an_xcc_count_that_does_not_divide_the_cus_is_not_used(config, monkeypatch):
    monkeypatch.setenv("XCC", "8")
    assert groups_in(config(TN, "MI300A", fast=True))[0].forks["WorkGroupMappingXCC"] == [1]


def test_int8_keeps_its_integer_alpha(config, calls, tmp_path):
    sizes = "M: {Exact: 64}, N: {Exact: 64}, Batch: {Exact: 1}, K: {Exact: 64}"
    types = "DataType: i8_r, DestDataType: i32_r, ComputeDataType: i32_r, TransposeA: T, TransposeB: N"
    (tmp_path / "grid").write_text(f"- {{{types}, {sizes}}}")
    grid = tune_tensile(grid=tmp_path / "grid", arch="MI300X", output=tmp_path).configs[0].path
    for group in groups_in(config(calls / "int8_alpha_vector.log"), grid):
        kind = group.problem_type
        assert (kind["ComputeDataType"], kind["UseScaleAlphaVec"], "UseBias" in kind) == ("I", 1, False)


@pytest.mark.parametrize(
    ("arch", "line", "cause"),
    [
        (
            "MI300X",
            "-r i8_r --compute_type i32_r --bias_vector --bias_type f32_r",
            "cannot add a bias of f32",
        ),
        ("MI300X", "-r i8_r --d_type i32_r --compute_type i32_r --bias_vector", "cannot add a bias of i32"),
        ("MI300X", "-r i8_r --compute_type i32_r --scaleD 1", "scale C and D"),
        ("MI300X", "-r i8_r --d_type f16_r --gradient --bias_vector", "no gradient"),
        ("MI300X", "-r f64_r --compute_type f64_r --activation_type relu", "no epilogue"),
        ("MI300X", "-r f16_r --a_type f8_r --scaleA 2", "vector of scales"),
        ("MI300X", "-r i8_r --c_type f16_r --d_type f16_r --compute_type i32_r", "cannot write f16"),
        ("MI300X", f"-r f8_r {MX}", "need gfx950"),
        ("MI355X", f"-r f8_r {MX} --transA N", "the layout TN"),
        ("MI355X", "-r f8_r --d_type bf16_r --scaleA 3", "on both operands"),
        ("MI355X", f"-r f4_r {MX} --scaleA 6 --scaleB 6", "only E8M0 scales"),
        ("MI300X", "-r f32_r --swizzleA", "only 16-bit and 8-bit floats"),
        ("gfx1100", "-r f8_r", "no 8-bit floats"),
        ("gfx1201", "-r f32_r", "no matrix instruction"),
    ],
)
def test_what_no_kernel_computes_rightly_is_not_tuned(config, arch, line, cause):
    with pytest.raises(InputError, match=cause):
        config(f"{TN} {line}", arch)


@pytest.mark.parametrize("line", ["-r f16_r --swizzleB", "-r f8_r --activation_type gelu --use_e"])
def test_what_only_later_tensiles_can_write(config, line):
    assert config(f"{TN} -n 100 {line}", fast=True)
    with pytest.raises(InputError, match=r"Tensile 6\.4 cannot"):
        config(f"{TN} {line}", tensile_version="6.4")


def test_an_f64_grid_has_no_epilogue(tmp_path):
    sizes = "M: {Exact: 64}, N: {Exact: 64}, Batch: {Exact: 1}, K: {Exact: 64}"
    types = "DataType: f64_r, DestDataType: f64_r, ComputeDataType: f64_r, TransposeA: N, TransposeB: N"
    (tmp_path / "grid").write_text(f"- {{{types}, {sizes}}}")
    (group,) = groups_in(tune_tensile(grid=tmp_path / "grid", arch="MI300X", output=tmp_path).configs[0].path)
    assert not {"UseBias", "Activation", "UseScaleAlphaVec"} & set(group.problem_type)


def runs(solution, kind, size, workspace=76 << 20):
    """Tensile's predicates. Left alone, it loads up to 16 bytes at a time."""
    m, n, batch, k = size
    widest = {"D": 2, "S": 4, "H": 8, "B": 8}.get(kind["DataType"], 16)
    split, sum_bytes = solution["GlobalSplitU"], 8 if kind["DataType"] == "D" else 4
    return (
        (kind["TransposeA"] or m >= solution.get("GlobalReadVectorWidthA", widest))
        and (not kind["TransposeB"] or n >= solution.get("GlobalReadVectorWidthB", widest))
        and (split <= 1 or (k >= 32 * split and m * n * batch * split * sum_bytes <= workspace))
    )


def all_run(path, **limits):
    return all(
        runs(s, g.problem_type, size, **limits)
        for g in groups_in(path)
        for s in g.solutions
        for size in g.sizes
    )


@pytest.mark.parametrize("name", ["thin.log", "workspace.log"])
def test_every_candidate_can_run_its_call(config, calls, name):
    assert all_run(config(calls / name))


@settings(max_examples=12)
@given(
    st.tuples(*[st.sampled_from([1, 3, 7, 12, 2048])] * 2),
    st.sampled_from(["NN", "NT", "TT"]),
    st.sampled_from([("MI300X", "f64_r"), ("MI300X", "f8_r"), ("MI355X", "bf16_r"), ("gfx1100", "f16_r")]),
)
def test_so_can_those_of_any_thin_call(config, sides, layout, kind):
    line = f"-m {sides[0]} -n {sides[1]} -k 8192 --transA {layout[0]} --transB {layout[1]} -r {kind[1]}"
    assert all_run(config(line, kind[0], fast=True))


def test_the_sizes_of_a_grid_share_only_what_runs_them_all(tmp_path):
    sizes = "M: {Exact: '2,64'}, N: {Exact: 16}, Batch: {Exact: 1}, K: {Exact: '160,512,1024'}"
    types = "DataType: f16_r, DestDataType: f16_r, ComputeDataType: f32_r, TransposeA: N, TransposeB: N"
    (tmp_path / "grid").write_text(f"- {{{types}, {sizes}}}")
    assert all_run(tune_tensile(grid=tmp_path / "grid", arch="MI300X", output=tmp_path).configs[0].path)


def test_the_workspace_bounds_split_k_and_reaches_tensiles_client(config, calls, cli, tmp_path):
    assert load(config(calls / "workspace.log"))["GlobalParameters"]["MaxWorkspaceSize"] == 76 << 20
    assert not all_run(config(calls / "workspace.log", workspace_mib=128))
    assert all_run(config("-m 2048 -n 2048 -k 262144", workspace_mib=1024), workspace=128 << 20)
    cli(
        "gemm",
        "tensile",
        "--hipblaslt-log",
        calls / "workspace.log",
        "--arch",
        "MI300X",
        "--workspace",
        0,
        "-o",
        tmp_path,
    )
    assert all_run(tmp_path / "tuning_template.0.yaml", workspace=0)


def test_gfx950_tries_its_own_parameters_with_the_types_that_tensile_checks(config):
    (group,) = groups_in(config("-m 1024 -n 1024 -k 1024 -r bf16_r", "MI355X"))
    tried = {(name, repr(value)) for entry in group.entries for name, value in entry.items()}
    wanted = {
        "LDSTrInst": True,
        "MIArchVgpr": True,
        "NonTemporalC": 4,
        "NonTemporalD": 4,
        "StreamKXCCMapping": 8,
        "DirectToLds": 1,
    }
    assert {(name, repr(value)) for name, value in wanted.items()} <= tried
    assert len({entry.get("GlobalReadVectorWidthA") for entry in group.entries}) > 1
    assert len(group.solutions) <= 400
    assert len(group.instructions) == 32


@pytest.mark.parametrize(("name", "letters"), [("f8_r", "F8"), ("f4_r", "F4")])
def test_mx_gemms_get_subtile_kernels(config, caplog, name, letters):
    path = config(f"{TN} -n 8192 -r {name} {MX}", "MI355X")
    assert "pre-swizzled" in caplog.text
    (group,) = groups_in(path)
    kind = group.problem_type
    assert (kind["DataType"], kind["MXBlockA"], kind["MXBlockB"], "UseScaleAB" in kind) == (
        letters,
        32,
        32,
        False,
    )
    assert load(path)["GlobalParameters"]["MXScaleFormat"] == 1
    assert {each[:4] for each in group.instructions} == {(16, 16, 128, 1)}
    assert all(s["UseSubtileImpl"] is True and s["DepthU"] % 256 == 0 for s in group.solutions)
    largest = [s for s in group.solutions if s["MatrixInstruction"][5:] == [8, 8, 2, 2]]
    assert {s["PrefetchGlobalRead"] for s in largest} == {1 if letters == "F8" else 2}


def test_a_swizzled_operand_goes_straight_to_registers(config):
    (group,) = groups_in(config(f"{TN} -r bf16_r --swizzleA"))
    assert group.problem_type["SwizzleTensorA"] is True
    names = ("DirectToVgprA", "VectorWidthA", "GlobalReadVectorWidthA")
    assert {tuple(s[name] for name in names) for s in group.solutions} == {(True, 1, 8)}


@pytest.mark.parametrize(
    ("arch", "folder"), [("gfx1100", "navi31"), ("gfx1151", "gfx1151"), ("gfx1201", "gfx1201")]
)
def test_rdna_gets_wmma_kernels_for_any_cu_count(config, tmp_path, arch, folder):
    path = config(f"{TN} -r f16_r", arch, cus=32, tensile_version="6.4")
    (group,) = groups_in(path)
    assert load(path)["LibraryLogic"]["ArchitectureName"] == arch
    assert {(*s["MatrixInstruction"][:4], s["WavefrontSize"]) for s in group.solutions} == {
        (16, 16, 16, 1, 32)
    }
    (tmp_path / LOGIC).mkdir(parents=True)
    assert (
        Checkout(tmp_path).logic_folder(Target(arch, 32), "Equality")
        == tmp_path / LOGIC / folder / "Equality"
    )
