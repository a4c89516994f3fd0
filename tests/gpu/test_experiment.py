"""The docs' experiment, on a real GPU."""

import shutil
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.gpu

EXAMPLE = Path(__file__).parents[2] / "examples/blas-experiment"


def test_pytorch_over_types_and_back_ends(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    shutil.copy(EXAMPLE / "experiment.toml", tmp_path)
    findings = cli("experiment", "run", tmp_path, "--json").json
    assert [cell["failure_class"] for cell in findings["cells"]] == [None, None, "bad_arguments", None, None]
    assert all(
        cell["facts"]["blas"].lower() == cell["axes"]["blas"] for cell in findings["cells"] if cell["metrics"]
    )
    assert findings["rankings"][0]["places"][0]["axes"]["dtype"] == "bfloat16"
