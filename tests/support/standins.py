"""Fixtures that run programs on stand-ins for CUDA's libraries and for AMD's tools."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from kernelscope.launch.build import SOURCES

from support.cli_result import CliResult

HERE = Path(__file__).parent / "standin"


@pytest.fixture(scope="session")
def link(program):
    """Compile C against the stand-ins. An output named lib* is a shared library, with its name as its version."""

    def build(output, *inputs):
        options = ["-w", "-D_GNU_SOURCE", f"-I{SOURCES}", f"-Wl,-rpath,{output.parent}", "-Wl,--no-as-needed"]
        if output.name.startswith("lib"):
            # A wheel's tools put a hash into the file's name, and leave its symbols' version as it was.
            script = output.with_name(f"{output.name}.map")
            script.write_text(re.sub(r"-\w+", "", output.name) + " { global: *; };")
            options += ["-shared", "-fPIC", f"-Wl,-soname,{output.name},--version-script,{script}"]
        subprocess.run([program("cc"), *options, *inputs, "-o", output], check=True)
        return output

    return build


@pytest.fixture(scope="session")
def standin(tmp_path_factory, link):
    """A folder with stand-ins for CUDA's libraries, and `program`, which uses them."""
    folder = tmp_path_factory.mktemp("standin")
    driver = link(folder / "libcuda.so.1", HERE / "driver.c")
    cupti = link(folder / "libcupti.so.13", "-DCUPTI", HERE / "driver.c", driver)
    lt = link(folder / "libcublasLt.so.13", "-DLT", HERE / "blas.c", cupti)
    blas = link(folder / "libcublas.so.13", HERE / "blas.c", lt)
    link(folder / "program", HERE / "program.c", cupti, blas, lt, "-lpthread")
    return folder


@pytest.fixture(scope="session")
def vendored(standin, link):
    """A second copy of cuBLAS and cuBLASLt, under hashed names as wheels vendor them."""
    lt = link(
        standin / "libcublasLt-0a1b.so.13", "-DLT", "-DCOPY=2", HERE / "blas.c", standin / "libcupti.so.13"
    )
    return link(standin / "libcublas-0a1b.so.13", "-DCOPY=2", HERE / "blas.c", lt), lt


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
        return CliResult(done.returncode, done.stdout, done.stderr)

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
