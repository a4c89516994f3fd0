"""Runs scripts on a real PyTorch, with the plugin of the settings inside."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

import pytest
from msgspec.structs import replace

from kernelscope.speedups.settings.catalog import find_setting
from kernelscope.speedups.settings.observed import Observed
from kernelscope.speedups.settings.tuned import Settings, why_idle
from kernelscope.speedups.settings.verdicts import find_culprit

PRELUDE = """
import copy, io, pickle, torch
import torch.nn.functional as F
from torch import nn
torch.manual_seed(0)
torch.set_num_threads(1)

def train(model, *inputs, steps=4, optimizer=None, autocast=False):
    optimizer = optimizer or torch.optim.AdamW(model.parameters())
    for _ in range(steps):
        with torch.autocast("cpu", enabled=autocast):
            loss = model(*inputs).float().square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return optimizer

class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(16, 16)
    def forward(self, x):
        return self.linear(x).tanh()

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(Layer(), Layer(), Layer())
    def forward(self, x):
        return self.layers(x)

x = torch.randn(8, 16)
"""


def quick(name):
    """Give a setting that compiles with Dynamo and AOTAutograd, but without the minutes of a C++ compiler."""
    row = find_setting(name)
    return replace(row, options={**row.options, "backend": "aot_eager"}) if row.group == "compile" else row


@dataclass
class Ran:
    rows: tuple
    code: int
    output: str
    seen: Observed

    @property
    def idle(self):
        """Why the last setting took no effect."""
        return why_idle(self.rows[-1], self.seen)

    @property
    def objection(self):
        """Why the checks would not keep the settings."""
        return (find_culprit(self.rows, self.seen.checks) or (None, None))[1]

    def agreed(self, group):
        return [check for check in self.seen.checks if (check.group, check.verdict) == (group, "agreed")]


@pytest.fixture(scope="session")
def torch_server(torch_python):
    command, pipe = [torch_python, "-I", Path(__file__).with_name("torch_server.py")], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as server:
        yield server


@pytest.fixture
def in_torch(torch_server, tmp_path):
    """Run a script after PRELUDE, with settings by name or as rows, and with the plugin's options."""

    def run(script, *settings, check=False, code=0, **options):
        rows = tuple(quick(one) if isinstance(one, str) else one for one in settings)
        if check:
            parts = [part for row in rows for part in row.checked_by]
            options["check"] = {"parts": parts, **(check if isinstance(check, dict) else {})}
        (file := tmp_path / "program.py").write_text(PRELUDE + dedent(script))
        with Settings(rows, tmp_path).observing(**{"timed": False, **options}) as (variables, read):
            print(json.dumps([str(file), variables]), file=torch_server.stdin, flush=True)
            ran = Ran(rows, int(torch_server.stdout.readline()), Path(f"{file}.log").read_text(), read())
        assert ran.code == code, ran.output
        return ran

    return run
