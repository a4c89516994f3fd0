import pytest

from kernelscope.experiment.loading import load_experiment
from kernelscope.experiment.runtimes import equipped
from kernelscope.launch.build import merge_variables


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


def test_a_container_gets_each_of_our_libraries_and_none_of_the_hosts(lab, monkeypatch, tmp_path):
    ours = [tmp_path / "interposer.so", tmp_path / "loader.so"]
    for library in ours:
        library.touch()
    monkeypatch.setenv("LD_PRELOAD", "host.so")
    lab.write('[run]\nimage = "stack"\n[[workload]]\nname = "w"\nsimple = ["true"]\n')
    [cell] = load_experiment(lab.folder).cells
    run = equipped(cell, merge_variables(*({"LD_PRELOAD": f"host.so {library}"} for library in ours))).run
    assert run.env["LD_PRELOAD"] == f"{ours[0]} {ours[1]}"
    assert list(run.mounts) == [f"{library}:{library}:ro" for library in ours]
