"""What `analyze` adds to the page, in a browser with no network."""

from dataclasses import replace

from kernelscope.profile.capture import read_capture, write_capture

from support.demo_run import demo_run


def test_analyze_takes_a_tuning_and_a_library(cli, open_page, tmp_path):
    run = demo_run(tmp_path / "run")
    capture = read_capture(run / "capture")
    write_capture(replace(capture, code={}), tmp_path / "bare")
    options = ["--tuning", run / "tuning", "--library", run / "ours.cubin"]
    assert "--html" in cli("analyze", tmp_path / "bare", *options).err
    assert cli("analyze", tmp_path / "bare", *options, "--html", tmp_path / "page.html").code == 0
    page = open_page(tmp_path / "page.html")
    page.wait_for_selector("#code .hot")
    assert "split, m in pieces" in page.inner_text("#calls")
