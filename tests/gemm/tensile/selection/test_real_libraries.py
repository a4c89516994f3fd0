"""`which` on real libraries, against the kernels that those libraries launched."""

import json
import math
from pathlib import Path

import pytest

from kernelscope import which

from support import packages
from support.amd_tools import bench_line

ANSWERS = Path(__file__).parents[5] / "shared" / "data" / "binaries" / "selection.json"
USERS_LINE = "rocblas-bench -m 8 -k 8 -n 8 -f gemm_ex -r bf16_r --compute_type f32_r"
# The package, the main kernels' tiles in order, and the helpers of each.
LOGS = {
    "rocblas-5.5.1_tensile_db_0x28060": (packages.OLD_ROCBLAS, {"MT32x64x32": []}),
    "hipblaslt-7.1.1_logmask32_tensile_db_0x8040": (packages.HIPBLASLT, {"MT32x32x32": []}),
    "rocblas-6.4.4_tensile_db_0xffff": (packages.ROCBLAS, {"MT32x64x32": []}),
    **dict.fromkeys(
        ("rocblas-6.4.4_tensile_db_0x28040", "rocblas-6.4.4_layer3_tensile_db_0x8000"),
        (packages.ROCBLAS, {"MT32x64x32": [], "MT32x32x32": ["Cijk_S"], "MT32x64x64": ["Cijk_H_PostGSU7"]}),
    ),
}


def pytest_generate_tests(metafunc):
    if "problems" in metafunc.fixturenames:
        sets = json.loads(ANSWERS.read_text())["sets"] if ANSWERS.exists() else []
        named = ((one, f"{one['package'].split()[2]}-{one['target']}-{one['compute_units']}") for one in sets)
        metafunc.parametrize(
            "problems", [p for one, name in named for p in packages.marked(one["package"], one, name=name)]
        )


def test_selection(problems, real_package):
    names, hipblaslt = json.loads(ANSWERS.read_text())["kernel_names"], "hipblaslt" in problems["package"]
    found = which(
        line="\n".join(bench_line(hipblaslt, *case) for case in problems["cases"]),
        library=real_package(problems["package"]),
        arch=problems["target"],
        cus=problems["compute_units"],
    )
    for (*_, index, launches), call in zip(problems["cases"], found.calls, strict=True):
        if call.alternatives:
            # hipBLASLt's last resort goes by heap addresses, so no one answer is right.
            assert hipblaslt
            assert call.uncertain
            assert index in [call.solution_index, *(other.solution_index for other in call.alternatives)]
            continue
        before, after = (
            [h.kernel for h in call.helpers if h.when == when and h.file] for when in ("before", "after")
        )
        assert [*before, call.kernel, *after] == [names[launch[0]] for launch in launches]
        assert index in (None, call.solution_index)
        assert call.file
        _, work_items, workgroup = launches[len(before)]
        assert call.tiling.workgroups in (None, math.prod(work_items) // workgroup)
        assert call.tiling.workgroup_size == workgroup


@pytest.mark.parametrize(
    "log", [p for name, (package, _) in LOGS.items() for p in packages.marked(package, name, name=name)]
)
def test_logs(log, real_package, shared_data):
    package, expected = LOGS[log]
    path = shared_data / "binaries" / "logs" / f"{log}.log"
    calls = which(path, library=real_package(package), cus=104).calls
    assert [[helper.kernel for helper in call.helpers] for call in calls] == list(expected.values())
    for call, tile in zip(calls, expected, strict=True):
        assert f"_{tile}_" in call.kernel
        assert not call.uncertain
        assert "loaded code object" not in path.read_text() or Path(call.file).name in path.read_text()


@pytest.mark.parametrize(
    ("log", "arch", "tile"),
    [
        ("public_amd_log_level4_hipblaslt_gfx942", "gfx942", "MT16x16x256"),
        ("public_amd_log_level4_jax_rocblas", None, "MT32x32x8"),
        ("public_hipblaslt_print_kernel_info_gfx950", "gfx950:sramecc+:xnack-", "MT256x256x64"),
    ],
)
def test_logs_of_builds_that_are_not_at_hand(log, arch, tile, shared_data, monkeypatch):
    monkeypatch.setattr("kernelscope.gemm.tensile.selection.installed.local_gpu", lambda: None)
    found = which(shared_data / "binaries" / "logs" / f"{log}.log")
    assert (found.arch, [tile in call.kernel for call in found.calls]) == (arch, [True])


if packages.EVERYTHING:

    @pytest.mark.parametrize(("cus", "index", "logic_index"), [(104, 606603846, 23), (110, 606615376, 28)])
    def test_the_worked_example(cli, real_package, cus, index, logic_index):
        options = ["--library", real_package(packages.ROCBLAS), "--arch", "gfx90a", "--cus", cus]
        answer = cli("which", *options, "--asm", "--json", "--", *USERS_LINE.split()).json
        (call,), (listing,) = answer["calls"], answer["listings"]
        assert (call["solution_index"], call["logic_index"], len(call["kernel"])) == (index, logic_index, 564)
        assert (call["row"]["key"], call["row"]["distance"]) == ({"m": 32, "n": 33, "k": 33}, 1826)
        assert ("_CU104" in call["file"], call["tiling"]["padded_flops"]) == (cus == 104, 65_536)
        assert len(listing["instructions"]) == 1204
        assert listing["summary"]["matrix_instructions"] == {"v_mfma_f32_16x16x16bf16_1k": 20}
