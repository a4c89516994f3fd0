"""The page by keyboard and mouse, at 900 px."""

import json

import pytest

from kernelscope import analyze, list_kernels
from kernelscope.api.asm import asm
from kernelscope.optimization.example import RECORDED

PIXELS = """([id, colour]) => {
  const canvas = document.getElementById(id);
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  let count = 0;
  for (let at = 0; at < data.length; at += 4) count += colour.every((value, place) => data[at + place] === value);
  return count;
}"""
FIRST, SECOND = [0x3B, 0x7D, 0xD8], [0xE8, 0x83, 0x3A]


@pytest.fixture
def page_of(open_page, tmp_path):
    def make(profile, **options):
        analyze(profile, html=tmp_path / "page.html", **options)
        page = open_page(tmp_path / "page.html")
        page.set_viewport_size({"width": 900, "height": 700})
        page.wait_for_selector("body[data-ready]")
        return page

    return make


@pytest.fixture
def page(page_of, shared_data):
    return page_of(shared_data / "profiles/kineto/h100_bert.json.gz")


def shows(page, rank):
    page.wait_for_selector(f"#rank:text-is('{rank}')")


def shown_range(page):
    return [float(end) for end in page.get_attribute("#timeline", "data-range").split()]


def test_rows_leave_other_keys_alone_and_enter_the_history(page):
    page.focus("#kernels tbody tr")
    for key in ("Tab", "Enter", "Tab", "Enter"):
        page.keyboard.press(key)
    shows(page, 2)
    page.reload()
    shows(page, 2)
    for rank in (1, 0):
        page.go_back()
        shows(page, rank)


def test_the_filter_reads_whole_names_and_says_when_none_match(page):
    page.fill("#filter", "at::native::")
    assert page.locator("#kernels tbody tr:visible").count()
    assert page.is_hidden("#no-match")
    page.fill("#filter", "no such kernel")
    assert page.is_visible("#no-match")


def test_the_timeline_zooms_by_drag_and_by_key(page):
    page.locator("#timeline").scroll_into_view_if_needed()
    box, (low, high) = page.locator("#timeline").bounding_box(), shown_range(page)
    page.mouse.move(box["x"] + 500, box["y"] + 27)
    page.mouse.down()
    page.mouse.move(899, box["y"] - 40)
    assert page.is_visible("#band")
    page.mouse.up()
    assert shown_range(page) == [pytest.approx((low + high) / 2, abs=(high - low) / 8), pytest.approx(high)]
    page.mouse.dblclick(box["x"] + 400, box["y"] + 27)
    page.wait_for_timeout(500)
    assert (shown_range(page), page.url.partition("#")[2]) == ([low, high], "")
    for key in ("+", "ArrowLeft", "ArrowLeft", "ArrowLeft"):
        page.press("#timeline", key)
    assert shown_range(page) == pytest.approx([low, (low + high) / 2])


def test_a_pixel_shows_the_kernel_that_takes_its_time(page_of, tmp_path):
    events = [
        {
            "ph": "X",
            "cat": "kernel",
            "name": name,
            "ts": 100 * step + at,
            "dur": time,
            "args": {"device": 0, "stream": 7},
        }
        for step in range(5000)
        for name, at, time in [*(("short", at, 1) for at in range(0, 10, 2)), ("long", 10, 30)]
    ]
    (tmp_path / "trace.json").write_text(json.dumps({"traceEvents": events}))
    page = page_of(tmp_path / "trace.json")
    assert page.evaluate(PIXELS, ["timeline", FIRST]) > 50 * page.evaluate(PIXELS, ["timeline", SECOND])


def test_plots_follow_dark_mode(page):
    rule = [0x32, 0x39, 0x42]
    assert not page.evaluate(PIXELS, ["timeline", rule])
    page.emulate_media(color_scheme="dark")
    page.wait_for_function(PIXELS, arg=["timeline", rule])


def test_an_instructions_address_outlives_a_reload(page_of):
    page = page_of(RECORDED / "capture")
    page.click("#kernels tbody tr:has-text('relu')")
    rank = page.inner_text("#rank")
    assert rank != "0"
    page.click("#code .at >> nth=5")
    line = page.inner_text("#code :target")
    page.reload()
    shows(page, rank)
    assert page.inner_text("#code :target") == line


def test_a_copy_kernels_limit_is_named_and_in_view(page_of, shared_data):
    page = page_of(shared_data / "profiles/omniperf/mi300x_vcopy")
    assert page.is_hidden("#roofline")
    assert "Nearest to its theoretical peak" in page.inner_text("#roofline-note")
    assert page.evaluate("document.getElementById('chart').scrollWidth") < 900


def test_roofs_say_whether_they_were_measured(shared_data):
    for name, measured in (("mi200_v1_mixbench", True), ("mi300x_vcopy", False)):
        assert {roof.measured for roof in analyze(shared_data / "profiles/omniperf" / name).roofs} == {
            measured
        }


def test_a_prefetch_loop_is_not_the_hot_loop():
    kernels = list_kernels(RECORDED / "tuning/kernels", kernel="few_rows")
    assert kernels
    for kernel in kernels:
        assert {"floating point", "matrix"} & set(asm(kernel).summary.hot_loop.mix)


def test_an_idle_run_opens_with_its_budget_and_tells_its_kernels_apart(page_of, shared_data):
    page = page_of(shared_data / "profiles/kineto/h100_llama_generate.json.gz")
    cells = page.locator("#budget tbody tr >> nth=0").locator("td").all_inner_texts()
    assert (cells[1], cells[5][:6]) == ("168 ms", "164 ms")
    labels = page.locator("#kernels tbody code").all_inner_texts()
    assert len(set(labels)) > 0.9 * len(labels)
