"""Specs that are solved here, with the real nvdisasm, and code that is compiled here."""

from pathlib import Path

import pytest

from kernelscope import open_isa, solve_isa
from kernelscope.isa.solver.prober import open_prober

from support.gpu_code import compile_cuda


@pytest.fixture(scope="session")
def solved(tmp_path_factory):
    """The whole of sm_90a."""
    folder = tmp_path_factory.mktemp("sm_90a")
    return solve_isa("sm_90a", folder / "spec", cache_file=folder / "cache")


@pytest.fixture(scope="session")
def spec(solved):
    return solved.spec


@pytest.fixture(scope="session")
def codec(spec):
    return open_isa(spec)


@pytest.fixture(scope="session")
def prober():
    return open_prober("sm_90a")


@pytest.fixture(scope="session")
def part_of_sm_89(tmp_path_factory):
    """A few opcodes of a target that hides its descriptors and keeps branch offsets in one piece."""
    folder = tmp_path_factory.mktemp("sm_89")
    return solve_isa(
        "SM89",
        folder / "spec",
        cache_file=folder / "cache",
        only=["902.STG", "2438.STG", "2375.BRA", "1057.FADD"],
    )


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """Compile corpus.cu for a target."""
    folder, source = tmp_path_factory.mktemp("corpus"), Path(__file__).with_name("corpus.cu").read_text()

    def cubin(arch="sm_90a"):
        (path := folder / f"{arch}.cubin").write_bytes(compile_cuda(arch, source=source))
        return path

    return cubin
