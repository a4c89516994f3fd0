"""Edits run inside whole programs. KERNELSCOPE_TEST_SPEC may name a solved spec, which allows an edit that grows."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from kernelscope import assemble, disassemble, solve_isa
from kernelscope.core.environment import nvidia_gpus
from kernelscope.launch.build import SOURCES

pytestmark = pytest.mark.gpu

PROGRAMS = Path(__file__).parent / "programs"
GIVEN = os.environ.get("KERNELSCOPE_TEST_SPEC")
IS_WHOLE = bool(GIVEN and Path(GIVEN).exists())
WRAPPER = """
#include <fatbinary_section.h>
#include "loader/loader_abi.h"
static_assert(KS_FATBINC_MAGIC == FATBINC_MAGIC);
static_assert(offsetof(KS___fatBinC_Wrapper_t, data) == offsetof(__fatBinC_Wrapper_t, data));
"""


@pytest.fixture(scope="module")
def arch():
    return nvidia_gpus()[0].arch


@pytest.fixture(scope="module")
def spec(arch, tmp_path_factory):
    return GIVEN if IS_WHOLE else solve_isa(arch, tmp_path_factory.mktemp("spec"), only=[".FMUL_"]).spec


def five_times(source, spec, folder):
    """Make `scale` multiply by 5, not 3."""
    text = disassemble(source, "scale", spec=spec)
    new, count = re.subn(r"(FMUL R\d+, R\d+), 3 +;(.*)", r"\1, 5 ;\2" + "\nNOP" * 9 * IS_WHOLE, text)
    assert count == 1, text
    (folder / "scale.sass").write_text(new)
    return assemble(folder / "scale.sass", folder / "scale.cubin", spec=spec).file


@pytest.fixture(scope="module")
def built(program, arch, spec, tmp_path_factory):
    """A program whose compressed fatbin holds two cubins and PTX, and its edit."""
    folder, virtual = tmp_path_factory.mktemp("variables"), arch.replace("sm", "compute")
    targets = ["-gencode=arch=compute_75,code=sm_75", f"-gencode=arch={virtual},code=[{arch},{virtual}]"]
    command = [
        program("nvcc"),
        *targets,
        "-Xfatbin=-compress-all",
        PROGRAMS / "variables.cu",
        "-o",
        "variables",
    ]
    subprocess.run(command, cwd=folder, check=True)
    return folder / "variables", five_times(folder / "variables", spec, folder)


def test_the_runtimes_wrapper_is_as_we_declare_it(program, tmp_path):
    (tmp_path / "check.cpp").write_text(WRAPPER)
    command = [program("nvcc"), "-c", "-D_Alignas=alignas", f"-I{SOURCES}", "check.cpp"]
    assert subprocess.run(command, cwd=tmp_path).returncode == 0


@pytest.mark.parametrize(("how", "loading"), [("launch", "LAZY"), ("launch", "EAGER"), ("graph", "LAZY")])
def test_an_edit_shares_the_programs_variables(cli, built, monkeypatch, how, loading):
    monkeypatch.setenv("CUDA_MODULE_LOADING", loading)
    outcome = cli("apply", "--kernel", built[1], "--", built[0], how)
    assert (outcome.out, outcome.err) == ("111\n", "kernelscope ran the edit of scale.\n")


def test_a_graph_that_is_not_launched_runs_no_edit(cli, built):
    outcome = cli("apply", "--kernel", built[1], "--", built[0], "never")
    assert outcome.out == "0\n", outcome.err
    assert "was loaded, but no launch of it was seen" in outcome.err


def test_optimize_measures_an_edit_that_was_made_from_a_capture(cli, built, spec, tmp_path):
    recorded = cli("record", "-o", tmp_path / "capture", "--", built[0], "launch")
    assert recorded.out == "107\n", recorded.err
    edit = five_times(tmp_path / "capture", spec, tmp_path)
    options = "--only", "gemms", "--runs", 2, "--metric", "([0-9]+)", "--better", "higher", "--json"
    outcome = cli("optimize", "-o", tmp_path / "out", "--kernel", edit, *options, "--", built[0], "launch")
    assert outcome.code == 0, outcome.err
    assert outcome.json["speedup"]["ratio"] == pytest.approx(111 / 107), outcome.out


def test_an_edit_runs_in_a_triton_program_and_its_graph(cli, spec, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    command = [sys.executable, PROGRAMS / "triton_scale.py"]
    assert subprocess.check_output(command, text=True) == "6 6\n"
    (cubin,) = tmp_path.glob("cache/*/scale.cubin")
    outcome = cli("apply", "--kernel", five_times(cubin, spec, tmp_path), "--", *command)
    assert outcome.out == "10 10\n", outcome.err
    assert "ran the edit of scale" in outcome.err
