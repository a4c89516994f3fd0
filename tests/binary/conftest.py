import pytest

from support.gpu_code import assemble_amd, compile_cuda


@pytest.fixture(scope="session")
def amd_file(program, tmp_path_factory):
    """Two kernels, where one's name starts the other's."""
    return assemble_amd(program, tmp_path_factory.mktemp("amd") / "ours.co", ["gemm_WGM15", "gemm_WGM1"])


@pytest.fixture
def cubin_file(tmp_path):
    path = tmp_path / "ours.cubin"
    path.write_bytes(compile_cuda())
    return path
