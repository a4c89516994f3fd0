"""What we require, and how we say to install it. `make test-beside-pytorch` asks the real installers."""

import json
import sys
from pathlib import Path

import msgspec
import pytest
from packaging.requirements import Requirement

from kernelscope.core.errors import install_hint

# The oldest and newest that PyTorch 2.6 to 2.16 pin, or that came with 2.6.
PYTORCHS = {
    "cuda-bindings": ("12.9.4", "13.5.1"),
    "filelock": ("3.13.1",),
    "jinja2": ("3.1.4",),
    "nvidia-cublas": ("13.0.0.19", "13.4.3.11"),
    "nvidia-cuda-cupti": ("13.0.48", "13.2.86"),
    "nvidia-cuda-nvrtc": ("13.0.48", "13.2.86"),
    "triton": ("3.2.0", "3.9.0"),
}


def requirements(*extras):
    project = msgspec.toml.decode((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    lines = [
        *project["dependencies"],
        *(x for extra in extras for x in project["optional-dependencies"][extra]),
    ]
    return {one.name: one.specifier for one in map(Requirement, lines)}


def test_no_range_shuts_out_what_a_pytorch_has():
    for name, allowed in requirements("nvidia", "triton").items():
        assert [version for version in PYTORCHS.get(name, ()) if version not in allowed] == [], name


def test_the_nvidia_extra_brings_nothing_that_a_pytorch_would_take_up():
    # pytorch-triton writes the same files as triton, and a CUDA 13 PyTorch preloads the wheels of CUDA 12.
    names = requirements("nvidia")
    assert [name for name in names if "triton" in name or "cu12" in name or name.startswith("cuda-")] == []


@pytest.mark.parametrize(
    ("record", "text", "command"),
    [
        (
            "uv-receipt.toml",
            'requirements = [{ name = "kernelscope", extras = ["nvidia", "triton"], directory = "/k" }]',
            "uv tool install '.[amd,nvidia,triton]'",
        ),
        ("uv-receipt.toml", 'requirements = [{ name = "kernelscope" }]', "uv tool install '.[amd]'"),
        (
            "pipx_metadata.json",
            json.dumps({"main_package": {"package_or_url": "/k[nvidia]", "pip_args": []}}, indent=4),
            "pipx install --force '.[amd,nvidia]'",
        ),
        ("pyvenv.cfg", "", "'/my env/python' -m pip install '.[amd]'"),
    ],
)
def test_a_hint_installs_into_our_environment(monkeypatch, tmp_path, record, text, command):
    (tmp_path / record).write_text(text)
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    monkeypatch.setattr(sys, "executable", "/my env/python")
    assert install_hint("amd").endswith(f": {command}")


def test_a_hint_where_there_is_no_pip(monkeypatch):
    monkeypatch.setitem(sys.modules, "pip", None)
    assert install_hint("amd").endswith(f"uv pip install '.[amd]' --python {sys.executable}")
