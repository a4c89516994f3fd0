import subprocess
import sys

import kernelscope


def test_help_loads_nothing_heavy():
    code = "import sys, kernelscope.cli.main as m; m.build_parser().format_help(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"numpy", "pyarrow", "scipy", "jinja2", "rich", "msgspec"} & set(loaded.split())


def test_bad_usage_is_one_line(cli):
    outcome = cli("gemm", "list")
    assert (outcome.code, outcome.err.count("\n")) == (2, 1)
    assert "LOG" in outcome.err


def test_doctor_says_how_to_get_each_part(cli):
    parts = cli("doctor", "--json").json["parts"]
    assert "NVIDIA GPU" in [part["name"] for part in parts]
    assert all(part["enables"] and part["how_to_get"] for part in parts)


def test_every_public_name_loads():
    assert all(callable(getattr(kernelscope, name)) for name in kernelscope.__all__)


def test_openblas_starts_no_threads_and_the_tools_that_we_run_are_not_limited(monkeypatch):
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    code = (
        "from kernelscope.cli.main import main; from kernelscope.core.programs import run; main();"
        "import numpy, psutil; print(psutil.Process().num_threads(), 'OPENBLAS' in run(['env']).stdout)"
    )
    done = subprocess.run([sys.executable, "-c", code, "--version"], capture_output=True, text=True)
    assert done.stdout.splitlines()[-1] == "1 False"
