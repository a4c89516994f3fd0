import shutil

import pytest
from samples import variables, write_samples

from kernelscope.core.environment import nvidia_gpus


@pytest.fixture(scope="session")
def sample_folder(tmp_path_factory, program, shared_data):
    return write_samples(tmp_path_factory.mktemp("samples"), program, shared_data)


@pytest.fixture
def samples(sample_folder, tmp_path, monkeypatch):
    """Work in a copy of the samples, on a machine that seems to have ROCm."""
    if nvidia_gpus():
        pytest.skip("the stand-ins for AMD's tools are used only where there is no NVIDIA GPU")
    folder = shutil.copytree(sample_folder, tmp_path / "work")
    monkeypatch.chdir(folder)
    for name, value in variables(folder).items():
        monkeypatch.setenv(name, value)
    return folder
