"""Experiments that are written for one test."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from kernelscope.experiment.journal import Result, read_records

from support.stacks import busybox_root, conda, podman, slurm  # noqa: F401 (fixtures)

collect_ignore = [] if os.environ.get("KERNELSCOPE_ALL_STACKS") else ["test_more_stacks.py"]


@dataclass
class Lab:
    """An experiment's folder, and the command line on it."""

    folder: Path
    cli: Any

    def write(self, toml, **scripts):
        self.folder.mkdir(exist_ok=True)
        (self.folder / "experiment.toml").write_text(toml)
        for name, text in scripts.items():
            (self.folder / name).write_text(f"#!/bin/sh\n{text}\n")
            (self.folder / name).chmod(0o755)
        return self

    def edit(self, old, new):
        text = self.read("experiment.toml")
        assert old in text
        self.write(text.replace(old, new))

    def read(self, name):
        return (self.folder / name).read_text()

    def __call__(self, command, *flags):
        return self.cli("experiment", command, self.folder, *flags)

    def run(self, *flags):
        return self("run", "--json", *flags).json

    def plan(self):
        return self.run("--dry-run")

    def start(self, *flags, stderr=subprocess.DEVNULL):
        """Start a runner in a process of its own."""
        command = [sys.executable, "-m", "kernelscope", "experiment", "run", self.folder, *flags]
        return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=stderr)

    def results(self):
        return [record for record in read_records(self.folder) if isinstance(record, Result)]

    @staticmethod
    def verdicts(findings):
        """Give each cell's class of failure, or its status, by the values of its axes."""
        return {
            " ".join(map(str, cell["axes"].values())): cell["failure_class"] or cell["status"]
            for cell in findings["cells"]
        }

    @staticmethod
    def wait_for(condition, seconds=120):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, "it never came to pass"
            time.sleep(0.01)

    def processes(self):
        """List the living processes that started in the folder."""
        found = []
        for link in Path("/proc").glob("[0-9]*/cwd"):
            try:
                found += [int(link.parent.name)] if link.readlink() == self.folder else []
            except OSError:
                continue
        return found


@pytest.fixture
def lab(tmp_path, cli, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    return Lab(tmp_path / "my lab", cli)


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Put a shell script on the PATH under a program's name."""
    folder = tmp_path / "bin"
    folder.mkdir()
    monkeypatch.setenv("PATH", str(folder), prepend=":")

    def put(name, script):
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
        return folder / name

    return put
