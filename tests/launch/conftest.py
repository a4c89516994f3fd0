import os
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import Outcome
from packages import real_package  # noqa: F401

from kernelscope.launch.build import SOURCES

HERE = Path(__file__).parent / "standin"


@pytest.fixture(scope="session")
def standin(tmp_path_factory, program):
    """A folder with stand-ins for CUDA's libraries, and `program`, which uses them."""
    folder = tmp_path_factory.mktemp("standin")
    compiler = [
        program("cc"),
        "-w",
        "-D_GNU_SOURCE",
        f"-I{SOURCES}",
        f"-Wl,-rpath,{folder}",
        "-Wl,--no-as-needed",
    ]

    def library(name, *inputs):
        options = ["-shared", "-fPIC", f"-Wl,-soname,{name},--default-symver"]
        subprocess.run([*compiler, *options, *inputs, "-o", folder / name], check=True)
        return folder / name

    driver = library("libcuda.so.1", HERE / "driver.c")
    cupti = library("libcupti.so.13", "-DCUPTI", HERE / "driver.c", driver)
    lt = library("libcublasLt.so.13", "-DLT", HERE / "blas.c", cupti)
    blas = library("libcublas.so.13", HERE / "blas.c", lt)
    subprocess.run(
        [*compiler, HERE / "program.c", cupti, blas, lt, "-lpthread", "-o", folder / "program"], check=True
    )
    return folder


@pytest.fixture
def on_standin(standin, tmp_path):
    """Run a command line in a process whose GPU is the stand-in, with `program` on its PATH."""

    def run(line, entry=("-m", "kernelscope"), **variables):
        env = {
            **os.environ,
            "LD_LIBRARY_PATH": str(standin),
            "PATH": f"{standin}:{os.environ['PATH']}",
            **variables,
        }
        words = line.split() if isinstance(line, str) else line
        command = [sys.executable, *entry, *words]
        done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True, timeout=120)
        return Outcome(done.returncode, done.stdout, done.stderr)

    return run


@pytest.fixture
def install(tmp_path, monkeypatch):
    def write(name, source):
        tests = str(Path(__file__).parents[1])
        (tmp_path / name).write_text(f"#!{sys.executable}\nimport sys; sys.path.append({tests!r})\n{source}")
        (tmp_path / name).chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
        monkeypatch.setattr("kernelscope.launch.vendor.nvidia_gpus", tuple)

    return write
