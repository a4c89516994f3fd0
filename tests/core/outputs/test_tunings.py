"""Every command names a tuning as `apply` does, and tunings of both vendors merge."""

from pathlib import Path

import pytest

import kernelscope
from kernelscope.gemm.cuda import tuner


@pytest.fixture
def amd(run, monkeypatch):
    """Tune a log, whose winners take so many microseconds."""

    def tune(name, microseconds, *sides):
        Path("log").write_text("".join(f"hipblaslt-bench -m {m} -n 512 -k 1024 -r f16_r\n" for m in sides))
        monkeypatch.setenv("TUNED_US", str(microseconds))
        assert run("gemm tune log -o {}", name).code == 0

    return tune


def test_a_tuning_may_be_named_by_its_file(run, amd):
    amd("amd", 10, 1024)
    amd("amd/hipblaslt.json", 10, 2048)
    assert len(kernelscope.open_tuning("amd").gemms) == 2
    for file in map(Path, ("winners/tuning.json", "amd/hipblaslt.json", "amd/override.txt")):
        assert kernelscope.open_tuning(file) == kernelscope.open_tuning(file.parent)
        assert run("analyze run --html page.html --tuning {}", file).code == 0
        assert run("gemm merge {0} {0} {0}", file).code == 0
    Path("amd/override.txt").rename("bare.txt")
    assert "holds no timings" in run("analyze run --html page.html --tuning bare.txt").err


def test_amd_tunings_merge_by_the_larger_gain(run, amd):
    amd("a", 20, 1024, 2048)
    amd("b", 10, 2048, 4096)
    assert run("gemm merge a b out --dry-run").code == 0
    assert not Path("out").exists()
    assert "3 of 3 GEMMs" in run("gemm merge a b out").out
    merged = kernelscope.open_tuning("out")
    assert {one.gemm.m: one.time_ns for one in merged.gemms} == {1024: 20_000, 2048: 10_000, 4096: 10_000}
    assert Path("out/override.txt").read_text() == merged.override_text


def test_unlike_tunings_say_why_they_do_not_merge(run, amd, monkeypatch):
    amd("a", 20, 1024)
    monkeypatch.setenv("BUILD", "other")
    amd("b", 20, 1024)
    for other, why in (("b", "indices do not carry over"), ("winners", "one is for AMD and one for NVIDIA")):
        outcome = run("gemm merge a {} out", other)
        assert (outcome.code, why in outcome.err, Path("out").exists()) == (2, True, False)


@pytest.mark.parametrize("command", ["gemm tune", "optimize"])
def test_the_help_states_the_default_budget(cli, capfd, command):
    with pytest.raises(SystemExit):
        cli(*command.split(), "--help")
    stated = f"{tuner._DEFAULT_SECONDS_EACH}s a GEMM, at most {tuner._DEFAULT_MAX_SECONDS // 60}m"
    assert stated in " ".join(capfd.readouterr().out.split())
