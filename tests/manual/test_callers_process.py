"""The Python API leaves its caller's process as it was."""

import os
import subprocess
import sys
from pathlib import Path

from manual.test_python import EXAMPLES

IMPORT_ALL = """
import importlib, pkgutil, kernelscope
for package in ("api", "profile.readers"):
    path = importlib.import_module(f"kernelscope.{package}").__path__
    for module in pkgutil.iter_modules(path):
        importlib.import_module(f"kernelscope.{package}.{module.name}")
"""
SUBMIT = """
import kernelscope
try:
    kernelscope.run_experiment(".", slurm=True)
except kernelscope.KernelscopeError as error:
    assert "sbatch refused" in str(error), error
else:
    raise AssertionError("no job was submitted")
"""


def changed_by(code):
    caller = Path(__file__).with_name("caller.py")
    done = subprocess.run([sys.executable, caller], input=code, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()[-1]


def test_the_manuals_examples_change_nothing(samples):
    assert changed_by("".join([IMPORT_ALL, *EXAMPLES.values()]).replace("/opt/rocm", "rocm")) == "[]"


def test_submitting_to_slurm_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    Path("experiment.toml").write_text('[[workload]]\nname = "w"\nsimple = ["true"]')
    for name, code in (("sbatch", 1), ("srun", 1), ("squeue", 0)):
        Path(name).write_text(f"#!/bin/sh\nexit {code}\n")
        Path(name).chmod(0o755)
    assert changed_by(SUBMIT) == "[]"
