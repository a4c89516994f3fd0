import os
import subprocess
import sys

import pytest

from kernelscope.launch.hook import hook_variables, read_reports

PLUGIN = """
from . import part

def start(hook):
    hook.report({"options": hook.options, "part": part.NAME})
    hook.when_imported("watched", lambda module: hook.report({"saw": module.VALUE}))
    hook.when_imported("fragile", lambda module: 1 / 0)
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    for name, text in {
        "plugin/__init__.py": PLUGIN,
        "plugin/part.py": "NAME = 'relative'",
        "theirs/watched.py": "VALUE = 7",
        "theirs/fragile.py": "",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "theirs"))

    def run(code, *flags, plugins=("one",)):
        variables = dict(os.environ)
        for name in plugins:
            variables |= hook_variables(name, tmp_path / "plugin", tmp_path / name, {"name": name})
        command = [sys.executable, *flags, "-c", code]
        done = subprocess.run(command, env=variables, capture_output=True, text=True, check=True)
        return done, *(list(read_reports(tmp_path / name).values()) for name in plugins)

    return run


def started(name="one"):
    return {"options": {"name": name}, "part": "relative"}


def test_plugins_see_a_module_once_it_is_imported_and_not_when_it_is_looked_up(run):
    code = (
        "import importlib.util as u; u.find_spec('watched'); import watched; print(type(watched.__loader__))"
    )
    done, one, two = run(code, plugins=("one", "two"))
    assert (one, two) == ([[started(), {"saw": 7}]], [[started("two"), {"saw": 7}]])
    assert "SourceFileLoader" in done.stdout


def test_a_failing_plugin_is_reported_and_the_program_runs_on(run):
    done, [reports] = run("import fragile; print('ran')")
    assert (done.stdout, done.stderr) == ("ran\n", "")
    assert reports[1] == {"error": "ZeroDivisionError: division by zero"}


@pytest.mark.parametrize("own", ["print('mine')", "import absent_module", None])
def test_the_program_has_its_own_path_and_sitecustomize(run, tmp_path, own):
    if own:
        (tmp_path / "theirs/sitecustomize.py").write_text(own)
    code = "import sys; print(sys.path, 'theirs' in repr(sys.modules.get('sitecustomize')))"
    (hooked, _), (plain,) = run(code), run(code, plugins=())
    assert hooked.stderr == plain.stderr
    assert hooked.stdout == plain.stdout


def test_children_are_reached_and_an_isolated_python_is_not(run):
    code = "import subprocess, sys; subprocess.run([sys.executable, '-c', 'import watched'])"
    assert run(code, "-I")[1] == [[started(), {"saw": 7}]]
