"""Installing leaves PyTorch alone, by the real resolvers and installers. `make test-beside-pytorch` runs this."""

import json
import os
import re
import shutil
import sys
from functools import cache

import pytest
from packaging.utils import canonicalize_name
from packaging.version import Version

from manual.installation import UV, check, wheel  # noqa: F401
from support.manual_pages import ROOT
from support.tunings import library_tuning

PIP = (sys.executable, "-m", "pip")


def pytorch_releases():
    listed = re.search(r"Available versions: (.+)", check(*PIP, "index", "versions", "torch"))[1]
    releases = sorted({Version(Version(text).public) for text in listed.split(", ")})
    return [str(release) for release in releases if release >= Version("2.6")]


RELEASES = pytorch_releases()
assert RELEASES
IN_FULL = os.environ.get("KERNELSCOPE_PYTORCHS", "").split() or RELEASES[:1]


@cache
def resolve(*requirements):
    options = ["--quiet", "--no-header", "--no-annotate", "--python", sys.executable]
    pins = check(UV, "pip", "compile", *options, "-", input="\n".join(requirements))
    return dict(re.findall(r"^(\S+)==(\S+)", pins, re.MULTILINE))


@pytest.fixture
def folder(tmp_path):
    """Environments take gigabytes, so they go at once."""
    yield tmp_path
    shutil.rmtree(tmp_path)


def make_venv(folder):
    check(sys.executable, "-m", "venv", "--without-pip", folder)
    return folder / "bin/python", next(folder.glob("lib/python3.*/site-packages"))


@pytest.mark.parametrize("release", RELEASES)
def test_one_resolution_gives_pytorch_what_it_gets_alone(release, wheel):  # noqa: F811
    alone, together = resolve(f"torch=={release}"), resolve(f"torch=={release}", f"{wheel}[nvidia]")
    assert "nvidia-cuda-nvdisasm" in together
    assert {name: together.get(name) for name in alone} == alone


@pytest.mark.parametrize("release", RELEASES)
def test_pip_replaces_nothing_when_we_come_second(release, wheel, folder):  # noqa: F811
    # pip decides by the names and versions of what is installed, so the packages' files can stay away.
    python, packages = make_venv(folder)
    present = resolve(f"torch=={release}")
    for name, version in present.items():
        info = packages / f"{name.replace('-', '_')}-{version}.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    report = check(
        *PIP, "--python", python, "install", "-q", "--dry-run", "--report", "-", f"{wheel}[nvidia]"
    )
    planned = {canonicalize_name(one["metadata"]["name"]) for one in json.loads(report)["install"]}
    assert "nvidia-cuda-nvdisasm" in planned
    assert planned & set(present) == set()


LOADED = """
import torch, torch._inductor.compile_fx, torch._inductor.runtime.triton_heuristics
print(*sorted({line.split()[-1] for line in open("/proc/self/maps") if "/nvidia/" in line}))
"""
COMPILE = """
from kernelscope.core.gemm import dense_gemm
from kernelscope.gemm.cuda.compiler import Compiler
from kernelscope.gemm.cuda.sources import FewRows, Tiled, Wgmma
from kernelscope.gemm.cuda.sources.context import Context
context = Context(Compiler("sm_90"), None, exit, 132, 227 << 10, 0)
for source, sizes in (FewRows, (1024, 1, 1024)), (Wgmma, (256, 64, 256)), (Tiled, (301, 9, 517)):
    assert list(source(dense_gemm(*sizes, "bf16", "TN"), context).essential())
context.compiler.close()
"""


def library_of(kernelscope, name, **options):
    parts = json.loads(check(kernelscope, "doctor", "--json", **options))["parts"]
    return next(part for part in parts if part["name"] == name)


@pytest.mark.parametrize("release", IN_FULL)
def test_a_real_pytorch_keeps_its_files_and_loads_the_same_libraries(release, wheel, folder):  # noqa: F811
    python, packages = make_venv(folder / "venv")
    # Triton 3.2 imports setuptools, and does not require it.
    check(UV, "pip", "install", "--no-cache", "--python", python, f"torch=={release}", "numpy", "setuptools")
    loaded = check(python, "-c", LOADED).split()
    files = {path: path.stat().st_ctime_ns for path in packages.rglob("*") if path.is_file()}
    check(*PIP, "--python", python, "install", f"{wheel}[nvidia]")
    assert [
        path for path, time in files.items() if not path.exists() or path.stat().st_ctime_ns != time
    ] == []
    assert check(python, "-c", LOADED).split() == loaded
    for name in ("cuBLASLt", "CUPTI"):
        assert os.path.realpath(library_of(python.with_name("kernelscope"), name)["found"]) in loaded
    check(python, "-c", COMPILE, env=os.environ | {"TRITON_CACHE_DIR": str(folder / "triton")})


@pytest.mark.parametrize("installer", ["uv tool", "pipx"])
def test_a_separate_environment_serves_a_program_in_another(installer, standin, folder):
    tools = make_venv(folder / "installers")[0]
    check(UV, "pip", "install", "--python", tools, "pipx", "uv")
    theirs = make_venv(folder / "theirs")[0]
    homes = {f"{name}_BIN_DIR": str(folder / "bin") for name in ("UV_TOOL", "PIPX")}
    homes |= {name: str(folder / name) for name in ("UV_TOOL_DIR", "PIPX_HOME", "PIPX_MAN_DIR")}
    path = f"{theirs.parent}:{folder / 'bin'}:{tools.parent}:{standin}:{os.environ['PATH']}"
    env = os.environ | homes | {"PATH": path, "VIRTUAL_ENV": str(folder / "theirs")}
    check(*installer.split(), "install", ".[nvidia]", env=env, cwd=ROOT)

    triton = library_of("kernelscope", "triton", env=env)
    assert not triton["found"]
    check("sh", "-c", triton["how_to_get"].partition("run: ")[2], env=env, cwd=ROOT)
    assert all(library_of("kernelscope", name, env=env)["found"] for name in ("triton", "NVRTC"))
    assert check(UV, "pip", "freeze", "--python", theirs) == ""

    script = "import os, sys; print(sys.prefix, flush=True); os.execvp('program', ['program', 'gemm', '8'])"
    on_standin = {"env": env | {"LD_LIBRARY_PATH": str(standin)}, "cwd": folder}
    said = check("kernelscope", "record", "-o", "capture", "--", "python", "-c", script, **on_standin)
    assert said.split() == [str(folder / "theirs"), "right"]
    assert "8x8x8" in check("kernelscope", "gemm", "list", "capture", **on_standin)
    library_tuning(folder / "tuning")
    applied = check("kernelscope", "apply", "--json", "tuning", "--", "python", "-c", script, **on_standin)
    winners = json.loads(applied)["routing"]["winners"]
    assert {use["gemm"]["m"]: use["rerouted"] for use in winners if use["rerouted"]} == {8: 1}
