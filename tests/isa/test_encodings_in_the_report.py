from kernelscope.core.environment import Gpu
from kernelscope.report.optimization import write_report

from support.demo_run import demo_run
from support.gpu_code import compile_cuda
from support.profiles import store_capture


def test_an_address_leads_to_its_instructions_bits(spec, cli, open_page, tmp_path):
    code = {f"{arch}.cubin": tmp_path / f"{arch}.cubin" for arch in ("sm_90", "sm_80")}
    for path in code.values():
        path.write_bytes(compile_cuda(path.stem))
    dispatches = {"id": [0, 1], "kernel": ["rows", "product"], "code": list(code), "duration_ns": [9e3, 1e3]}
    capture = store_capture(tmp_path / "c", dispatches, Gpu(name="H200", arch="sm_90"), code)
    assert cli("analyze", capture, "--spec", spec, "--html", tmp_path / "page.html").code == 0
    page = open_page(tmp_path / "page.html")
    page.wait_for_selector("body[data-ready]")

    page.locator("#code > div:has-text('BAR.SYNC') .at").focus()
    page.keyboard.press("Enter")
    page.wait_for_selector("#encoding:has-text('BAR')")
    word = int("".join(page.locator("#encoding b").all_inner_texts()), 2)
    assert word.to_bytes(16, "little") in code["sm_90.cubin"].read_bytes()

    page.click("#kernels tr[data-rank='1']")
    page.click("#code > div:has-text('HMMA') .at")
    page.wait_for_selector("#encoding:has-text('this is code for sm_80')")


def press(page, selector):
    page.locator(selector).first.focus()
    page.keyboard.press("Enter")


def test_from_the_verdict_to_an_instructions_bits(codec, open_page, tmp_path):
    """The whole path through the page of `optimize`, by keyboard."""
    run = demo_run(tmp_path)
    write_report(run, run / "report.html", codec=codec)
    page = open_page(run / "report.html")
    page.wait_for_selector("body[data-ready]")
    assert "times faster" in page.inner_text("h1")
    assert page.locator("#steps li").count() == 3

    press(page, "#gemms tr:nth-child(3) a")
    page.wait_for_function("document.getElementById('rank').textContent !== '0'")
    assert "Assembly of the winner" in page.inner_text("#assembly")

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

    press(page, "#code .hot:has-text('BRA') .at")
    page.wait_for_selector("#encoding:has-text('BRA')")
    word = int("".join(page.locator("#encoding b").all_inner_texts()), 2)
    assert word.to_bytes(16, "little") in (run / "ours.cubin").read_bytes()
