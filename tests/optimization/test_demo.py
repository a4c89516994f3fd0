"""`demo` where it cannot run its example."""

import pytest

from kernelscope import list_kernels, open_capture
from kernelscope.gemm.cuda.tuning import read_tuning
from kernelscope.optimization.example import RECORDED


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr("kernelscope.optimization.example.nvidia_gpus", tuple)


def test_the_bundled_run_is_reported_as_such(cli, tmp_path, open_page, no_gpu):
    outcome = cli("demo", "-o", tmp_path, "--json")
    assert outcome.json["speedup"]["verdict"] == "better"
    assert "no NVIDIA GPU" in outcome.err
    page = open_page(tmp_path / "report.html")
    assert "nothing ran here" in page.inner_text("body")
    assert page.inner_text("h1").startswith(f"{outcome.json['speedup']['ratio']:.2f} times faster")
    for tuned in read_tuning(RECORDED / "tuning").gemms:
        assert tuned.gemm.label in page.inner_text("#gemms")


def test_the_bundled_run_holds_only_our_own_code():
    codes = sorted(RECORDED.rglob("*.cubin"))
    assert {kernel.name for code in codes for kernel in list_kernels(code)} == {"relu", "few_rows", "repack"}
    libraries = open_capture(RECORDED / "capture").info.environment.libraries
    assert not any("/" in library.path for library in libraries)
