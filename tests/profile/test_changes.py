"""What changed between two runs, and what a trace leaves unsaid."""

import pytest

from kernelscope import analyze
from kernelscope.core.kernel_names import short_names

from support.profiles import trace
from support.traces import call, kernel, operator, write_trace

SQUARE = {"Input Dims": [[4096, 4096]] * 2, "Input type": ["c10::BFloat16"] * 2}


def products(name, us):
    for at in range(3):
        ts = 1 + 2000 * at
        yield from (operator("aten::mm", ts, 9, **SQUARE), call(ts + 1, at), kernel(name, ts + 9, us, at))


def test_operators_pair_though_their_kernel_is_renamed(tmp_path, cli):
    a = write_trace(
        tmp_path / "a",
        [*products("tile128", 500), operator("aten::add", 9000, 9), call(9001, 9), kernel("add", 9009, 5, 9)],
    )
    b = write_trace(tmp_path / "b", [*products("tile256", 1000)])
    changes = analyze(b, baseline=a).comparison
    found = [(one.name, one.a_total_ns, one.b_total_ns, one.b_calls) for one in changes.operators]
    assert found == [("aten::mm", 1_500_000, 3_000_000, 3), ("aten::add", 5000, 0, 0)]
    assert (changes.operators[0].shapes[0].b_total_ns, changes.a_time_budget[0].compute_ns) == (
        3_000_000,
        1_505_000,
    )
    row = next(line for line in cli("analyze", a, b).out.splitlines() if "aten::mm" in line)
    assert row.split()[:8] == ["+1.50", "ms", "3", "3", "500", "us", "1.00", "ms"]


@pytest.mark.parametrize(("factor", "verdict"), [(1.25, "worse"), (1, "same")])
def test_each_grid_is_compared_with_itself(tmp_path, factor, verdict):
    def run(name, grids, factor):
        return trace(
            tmp_path / name, [factor * (1000 * grid + at % 3) for at, grid in enumerate(grids)], grid_x=grids
        )

    [change] = analyze(
        run("b", [1, 1, 1, 9] * 9, factor), baseline=run("a", [1, 9] * 20, 1)
    ).comparison.kernels
    assert (change.ratio, change.verdict) == (pytest.approx(factor, rel=1e-3), verdict)


@pytest.mark.parametrize(
    ("name", "arch", "tflops"), [("NVIDIA B200", None, 2250), ("", "MI300X", 1307.4), ("", "B200", 2250)]
)
def test_the_floor_is_that_of_the_gpu(tmp_path, name, arch, tflops):
    path = write_trace(tmp_path / "t", [*products("k", 500)], deviceProperties=[{"name": name}])
    [saving] = [one.saves_ns for one in analyze(path, arch=arch).advice if one.kind == "gemms"]
    assert saving == pytest.approx(3 * (500_000 - 2 * 4096**3 / tflops / 1e3), abs=1)


def test_a_missing_grid_is_called_so(tmp_path):
    sizes = {"grid": [2, 1, 1], "block": [64, 1, 1]}
    events = [
        kernel("k", 1 + 100 * at, 3, **sizes) if at % 7 in (0, 3) else kernel("k", 1 + 100 * at, 20)
        for at in range(40)
    ]
    groups = analyze(write_trace(tmp_path / "t", events)).kernels[0].groups
    assert {group.description for group in groups} == {"no grid was recorded", "grid of 2 blocks of 64"}


def test_ncu_groups_whole_nanoseconds_with_a_dot(tmp_path):
    header = "ID,Kernel Name,Metric Name,Metric Unit,Metric Value\n"
    for unit in ("nsecond", "usecond"):
        (tmp_path / "f").write_text(f"{header}0,k,gpu__time_duration.sum,{unit},12.512\n")
        assert analyze(tmp_path / "f").total_ns == 12_512


def test_long_names_keep_what_tells_them_apart():
    common = "void at::native::elementwise_kernel<128, " + "at::native::gpu_kernel_impl<" * 4
    tensile = "Cijk_Alik_Bljk_BBS_BH_Bias_HAS_SAV_UserArgs_" + "AB1_" * 20
    names = [
        f"{common}at::MulFunctor>",
        f"{common}at::AddFunctor>",
        "ns::short",
        f"{tensile}WG32",
        f"{tensile}WG64",
    ]
    assert [name.rpartition("... ")[2] for name in short_names(names, 60)] == [
        "MulFunctor",
        "AddFunctor",
        "ns::short",
        "WG32",
        "WG64",
    ]
