from gpu_code import compile_cuda
from profiles import store_capture

from kernelscope.core.environment import Gpu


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
