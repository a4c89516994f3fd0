"""The path through the page, in a browser with no network, by keyboard."""

import shutil
from dataclasses import replace

import pyarrow as pa
import pytest
from gpu_code import compile_cuda

from kernelscope.api.optimize import write_report
from kernelscope.launch.example import RECORDED
from kernelscope.profile.capture import DISPATCHES, read_capture, write_capture
from kernelscope.profile.summary import summarise_kernels


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The bundled run, with a kernel of ours in the place of its costliest."""
    folder = tmp_path_factory.mktemp("run")
    shutil.copytree(RECORDED, folder, dirs_exist_ok=True)
    (folder / "ours.cubin").write_bytes(compile_cuda())
    capture = read_capture(RECORDED / "capture")
    costliest = summarise_kernels(capture.dispatches)[0].name
    rows = [
        row | {"kernel": "rows", "code": "ours.cubin"} if row["kernel"] == costliest else row
        for row in capture.dispatches.to_pylist()
    ]
    code = {**capture.code, "ours.cubin": folder / "ours.cubin"}
    write_capture(
        replace(capture, dispatches=pa.Table.from_pylist(rows, DISPATCHES), code=code), folder / "capture"
    )
    return folder


def press(page, selector):
    page.locator(selector).first.focus()
    page.keyboard.press("Enter")


def test_from_the_verdict_to_the_hot_loop(run, open_page):
    write_report(run, run / "report.html")
    page = open_page(run / "report.html")
    page.wait_for_selector("body[data-ready]")
    assert "times faster" in page.inner_text("h1")
    assert page.locator("#steps li").count() == 3

    press(page, "#gemms tr:nth-child(3) a")
    page.wait_for_function("document.getElementById('rank').textContent !== '0'")
    assert "does not hold the code" in page.inner_text("#assembly")

    press(page, "#steps a")
    page.wait_for_function("document.getElementById('name').textContent === 'rows'")
    assert "all launches" in page.inner_text("#groups")
    assert "32003x800x2048" in page.inner_text("#calls")
    assert "split, m in pieces" in page.inner_text("#calls")

    press(page, "#to-assembly")
    press(page, "#loops .badge")
    assert page.locator("#code .hot:target").count() == 1
    hot = page.locator("#code .hot").all_inner_texts()
    assert any("FFMA" in line or "FADD" in line for line in hot)
    assert not any("STS" in line for line in hot)


def test_analyze_takes_a_tuning_and_a_library(run, cli, open_page, tmp_path):
    capture = read_capture(run / "capture")
    write_capture(replace(capture, code={}), tmp_path / "bare")
    options = ["--tuning", run / "tuning", "--library", run / "ours.cubin"]
    assert "--html" in cli("analyze", tmp_path / "bare", *options).err
    assert cli("analyze", tmp_path / "bare", *options, "--html", tmp_path / "page.html").code == 0
    page = open_page(tmp_path / "page.html")
    page.wait_for_selector("#code .hot")
    assert "split, m in pieces" in page.inner_text("#calls")
