"""Specs that are solved here, with the real nvdisasm, and code that is compiled here."""

from pathlib import Path

import pytest

from kernelscope import assemble, open_isa, solve_isa
from kernelscope.isa.solver.prober import open_prober

from support.gpu_code import compile_cuda
from support.insertions import compile_kernels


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


@pytest.fixture
def compiled(tmp_path):
    """Compile a file of faults/ to a cubin."""

    def cubin(name, arch="sm_90a"):
        source = (Path(__file__).with_name("faults") / f"{name}.cu").read_text()
        (path := tmp_path / f"{name}.cubin").write_bytes(compile_cuda(arch, source=source))
        return path

    return cubin


@pytest.fixture
def build(spec, tmp_path):
    """Assemble a text into new.cubin."""

    def run(text, **options):
        (tmp_path / "new.sass").write_text(text)
        return assemble(tmp_path / "new.sass", tmp_path / "new.cubin", **{"spec": spec, **options})

    return run


@pytest.fixture(scope="session")
def moved_kernels(tmp_path_factory):
    """Compile support/moved_kernels.cu with an option."""
    folder = tmp_path_factory.mktemp("moved")

    def cubin(option="-lineinfo"):
        (path := folder / f"{option}.cubin").write_bytes(compile_kernels("sm_90a", option))
        return path

    return cubin
