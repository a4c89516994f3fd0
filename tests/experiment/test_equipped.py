import pytest

from kernelscope.experiment.loading import load_experiment
from kernelscope.experiment.runtimes import equipped


@pytest.mark.parametrize(
    ("run", "wanted"),
    [
        ("", "/ours:/inherited"),
        ('env = { PYTHONPATH = "/cell" }', "/ours:/cell"),
        ('image = "stack"', "/ours"),
    ],
)
def test_the_hook_goes_before_the_cells_own_python_path(lab, monkeypatch, run, wanted):
    monkeypatch.setenv("PYTHONPATH", "/inherited")
    lab.write(f'[run]\n{run}\n[[workload]]\nname = "w"\nsimple = ["true"]\n')
    [cell] = load_experiment(lab.folder).cells
    assert equipped(cell, {"PYTHONPATH": "/ours:/inherited"}).run.env["PYTHONPATH"] == wanted
