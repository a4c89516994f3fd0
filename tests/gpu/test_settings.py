"""Settings on real CUDA graphs, whose replays overwrite what earlier calls returned."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from kernelscope.speedups.settings.catalog import find_setting
from kernelscope.speedups.settings.tuned import Settings, why_idle

pytestmark = pytest.mark.gpu

ACCUMULATING = [sys.executable, Path(__file__).parent / "programs" / "accumulating.py", "cuda"]


def test_replays_spoil_no_gradient_and_no_kept_output(tmp_path):
    rows = tuple(map(find_setting, ("compile_graphs", "fused_optimizer")))
    plain = json.loads(subprocess.check_output(ACCUMULATING))
    with Settings(rows, tmp_path).observing() as (variables, read):
        changed = json.loads(subprocess.check_output(ACCUMULATING, env=os.environ | variables))
        assert [why_idle(row, read()) for row in rows] == [None, None]
    assert changed["graphs"]
    assert changed["norms"] == pytest.approx(plain["norms"], rel=1e-4)
