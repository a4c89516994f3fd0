"""The product as a user gets it: installed outside the checkout, with no extras. `make test-install` runs this."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.json_shapes import SHAPES, SOLVING, misfits
from support.manual_pages import ROOT

PYTHONS = os.environ.get("KERNELSCOPE_PYTHONS", sys.executable).split()
UV = Path(sys.executable).with_name("uv")


def check(*command, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source archive, as for a release."""
    folder = tmp_path_factory.mktemp("dist")
    check(UV, "build", "--python", sys.executable, "--out-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


def install(python, source, folder):
    check(python, "-m", "venv", folder)
    check(folder / "bin/pip", "install", source, cwd=folder)
    return folder


@pytest.fixture(scope="module", params=PYTHONS)
def installed(request, wheel, tmp_path_factory):
    folder = install(request.param, wheel, tmp_path_factory.mktemp("venv"))
    yield folder
    shutil.rmtree(folder)


def assert_demo_works(venv, folder):
    check(venv / "bin/kernelscope", "demo", cwd=folder)
    assert "times faster" in (folder / "kernelscope-demo/report.html").read_text()


@pytest.mark.parametrize("python", PYTHONS)
def test_the_demo_from_a_git_url(python, tmp_path):
    commit = check("git", "rev-parse", "HEAD", cwd=ROOT).strip()
    assert_demo_works(install(python, f"git+{ROOT.as_uri()}@{commit}", tmp_path / "venv"), tmp_path)
    shutil.rmtree(tmp_path / "venv")


def test_the_demo_from_the_wheel(installed, tmp_path):
    assert_demo_works(installed, tmp_path)


def test_the_wheel_has_every_file_and_is_typed(installed, tmp_path):
    (package,) = installed.glob("lib/python3.*/site-packages/kernelscope")
    files = check("git", "ls-files", cwd=ROOT / "src/kernelscope").splitlines()
    assert [name for name in files if not (package / name).is_file()] == []
    (tmp_path / "user.py").write_text("import kernelscope\nreveal_type(kernelscope.demo().speedup.ratio)\n")
    options = [
        "--strict",
        "--python-executable",
        installed / "bin/python",
        "--python-version",
        package.parts[-3][6:],
    ]
    assert 'float"' in check(sys.executable, "-m", "mypy", *options, "user.py", cwd=tmp_path)


@pytest.mark.parametrize("line", [*SHAPES, *SOLVING])
def test_a_command_works_or_names_its_extra(line, installed, samples, tmp_path):
    ours, dashes, program = line.partition(" -- ")
    # Without the system's disassemblers and the cache, which would hide a missing extra.
    tools = {"PATH": str(samples / "bin"), "KERNELSCOPE_CACHE": str(tmp_path / "cache")}
    for name in ("test", "echo"):
        (samples / "bin" / name).symlink_to(shutil.which(name))
    words = [installed / "bin/kernelscope", *f"{ours} --json{dashes}{program}".split()]
    done = subprocess.run(words, env=os.environ | tools, capture_output=True, text=True)
    assert "Traceback" not in done.stderr
    if done.returncode:
        assert line.startswith(("asm", "which", *SOLVING)), done.stderr
        assert re.search(r"pip install '\.\[(amd|nvidia)\]'", done.stderr), done.stderr
    elif line in SHAPES:
        assert not misfits(json.loads(done.stdout), SHAPES[line])


def test_slurm_names_its_extra(installed, samples):
    command = [installed / "bin/kernelscope", "experiment", "run", "sizes", "--slurm"]
    assert "pip install '.[slurm]'" in subprocess.run(command, capture_output=True, text=True).stderr
