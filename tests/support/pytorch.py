"""A real PyTorch in an environment of its own, which does not hold kernelscope."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from filelock import FileLock

from support.packages import HOME
from support.stacks import output

REQUIREMENTS = ("torch==2.13.0", "numpy", "transformers>=5.17,<6")


@pytest.fixture(scope="session")
def torch_python():
    """Give that environment's Python, or the one that KERNELSCOPE_TORCH_PYTHON names."""
    if named := os.environ.get("KERNELSCOPE_TORCH_PYTHON"):
        return Path(named)
    prefix, wanted = HOME / "pytorch", " ".join(REQUIREMENTS)
    HOME.mkdir(parents=True, exist_ok=True)
    with FileLock(HOME / ".pytorch.lock"):
        if not (mark := prefix / "installed").exists() or mark.read_text() != wanted:
            shutil.rmtree(prefix, ignore_errors=True)
            output(sys.executable, "-m", "venv", prefix)
            output(prefix / "bin/pip", "install", "--quiet", *REQUIREMENTS)
            mark.write_text(wanted)
    return prefix / "bin/python"
