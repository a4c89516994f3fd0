"""The whole run on the page: the same errands by mouse and by keyboard alone, wide and at 900 px."""

import json

import pytest

from kernelscope import analyze, list_kernels, open_capture
from kernelscope.optimization.example import RECORDED

from support.traces import event, kernel, training_trace, write_trace

CODE = RECORDED / "capture/code"


class Mouse:
    def __init__(self, page):
        self.page = page

    def press(self, selector):
        self.page.locator(selector).first.click()

    def zoom_to_third_step(self):
        timeline = self.page.locator("#timeline")
        # The steps lie in the second lane, under the ranges.
        timeline.click(position={"x": 0.68 * timeline.bounding_box()["width"], "y": 48})

    def open_relu_in_the_icicle(self):
        self.press("#icicle button:text-is('ReLU')")
        self.press("#icicle button >> nth=-1")


class Keyboard(Mouse):
    def tab_to(self, selector):
        target = self.page.locator(selector).first
        for _ in range(40):
            self.page.keyboard.press("Tab")
            if target.evaluate("element => element === document.activeElement"):
                return
        pytest.fail(f"Tab never reaches {selector}")

    def keys(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def press(self, selector):
        self.tab_to(selector)
        self.keys("Enter")

    def zoom_to_third_step(self):
        self.tab_to("#step")
        self.keys(*["ArrowDown"] * 3)

    def open_relu_in_the_icicle(self):
        self.tab_to("#icicle button")
        self.keys("ArrowDown", "ArrowRight", "Enter", "ArrowDown", "ArrowDown", "Enter")


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder, [relu] = tmp_path_factory.mktemp("page"), list_kernels(CODE, kernel="relu")
    trace = write_trace(folder / "trace.json", training_trace(relu.name))
    analyze(trace, html=folder / "page.html", library=CODE)
    return folder / "page.html"


@pytest.fixture
def visit(open_page):
    def opened(path, width=900):
        page = open_page(path)
        page.set_viewport_size({"width": width, "height": 700})
        page.wait_for_selector("body[data-ready]")
        return page

    return opened


def shown_us(page):
    return [float(end) / 1000 for end in page.get_attribute("#timeline", "data-range").split()]


@pytest.mark.parametrize("width", [900, 1400])
@pytest.mark.parametrize("hand", [Mouse, Keyboard])
def test_from_idle_time_to_a_step_to_an_operators_assembly(visit, written, hand, width):
    page = visit(written, width)
    user = hand(page)
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    cause = page.inner_text("#idle tbody tr")
    assert "a synchronising call drained the queue" in cause
    assert "train.py:30 in log_loss, aten::item" in cause

    user.zoom_to_third_step()
    assert (shown_us(page), page.input_value("#step")) == (pytest.approx([3990, 5990]), "2")

    user.press("#operators tr:has-text('aten::relu') a")
    page.wait_for_selector("#rank:text-is('1')")
    user.press("#to-assembly")
    page.wait_for_url("**#kernel-1-assembly")
    code = page.inner_text("#code")
    assert "EXIT" in code
    page.reload()
    page.wait_for_selector("#assembly:focus")
    assert page.inner_text("#code") == code
    page.go_back()
    page.wait_for_selector("#kernel:focus #rank:text-is('1')")
    page.go_back()
    page.wait_for_selector("#rank:text-is('0')")


@pytest.mark.parametrize("hand", [Mouse, Keyboard])
def test_a_cause_leads_to_its_gap_and_a_module_to_its_kernel(visit, written, hand):
    page = visit(written)
    user = hand(page)
    user.press("#idle button")
    assert "idle for 388 us: a synchronising call drained the queue: train.py:30" in page.inner_text(
        "#zoomed"
    )
    assert shown_us(page) == pytest.approx([1202 - 48.5, 1590 + 48.5])
    user.open_relu_in_the_icicle()
    page.wait_for_selector("#rank:text-is('1')")
    assert page.locator("#icicle button").all_inner_texts()[1:3] == ["ReLU", "aten::relu"]
    page.select_option("#tree", "source line")
    inner = page.get_attribute("#icicle button:text('model.py:5 in forward')", "title")
    assert inner.endswith("4.8 ms, 75% of all, in 4 dispatches")


def test_names_stay_text_and_untimed_kernels_leave_the_clock_alone(visit, tmp_path):
    name = "</script><img src=x onerror=alert(1)>"
    events = json.loads(json.dumps(training_trace()).replace("aten::mm", name).replace("Net_0", name))
    analyze(write_trace(tmp_path / "t", [*events, kernel("gemm", 0, 0)]), html=tmp_path / "page.html")
    page = visit(tmp_path / "page.html")
    assert (page.locator("img").count(), page.locator("#icicle button").all_inner_texts().count(name)) == (
        0,
        2,
    )
    assert shown_us(page) == [0, 7990]


def test_chosen_dispatches_bound_the_gemms_and_the_savings(visit, shared_data, tmp_path):
    trace = shared_data / "profiles/kineto/h100_llama_generate.json.gz"
    analysis = analyze(trace, dispatch="250-480", html=tmp_path / "page.html")
    calls = set(open_capture(trace).dispatches["gemm_call"].to_pylist()[250:481]) - {None}
    page = visit(tmp_path / "page.html")
    assert sum(map(int, page.locator("#gemms tbody td:nth-child(2)").all_inner_texts())) == len(calls)
    assert 0 < max(one.saves_ns for one in analysis.advice) < analysis.total_ns
    assert page.locator("p.card").count() == 0


def test_a_winners_assembly_has_an_address(visit, tmp_path):
    analyze(RECORDED / "capture", tuning=RECORDED / "tuning", html=tmp_path / "page.html")
    page = visit(tmp_path / "page.html")
    page.click("#gemms tr:has-text('2048x1x8192') a:text('its assembly')")
    page.wait_for_selector("#assembly:has-text('few_rows') #code .hot")
    page.click("#code .at >> nth=5")
    line = page.inner_text("#code :target")
    page.reload()
    assert (page.inner_text("#code :target"), page.inner_text("#rank")) == (line, "2")


def test_notes_call_metrics_by_their_titles(visit, shared_data, tmp_path):
    analysis = analyze(shared_data / "profiles/omniperf/mi300x_vcopy", html=tmp_path / "page.html")
    notes = " ".join(visit(tmp_path / "page.html").locator(".note").all_inner_texts())
    assert analysis.metrics["valu_flop_rate"].title in notes
    assert "_" not in notes


def test_perfetto_holds_the_timelines_events(tmp_path):
    ranges = [event("user_annotation", name, at, 900) for name, at in (("inner", 1010), ("across", 2500))]
    trace = write_trace(tmp_path / "t", [*training_trace(), *ranges])
    [budget] = analyze(trace, perfetto=tmp_path / "out.json").time_budget
    slices = [
        one for one in json.loads((tmp_path / "out.json").read_text())["traceEvents"] if one["ph"] == "X"
    ]
    steps, gaps, ranges = (
        [one for one in slices if one["cat"] == cat] for cat in ("step", "idle", "user_annotation")
    )
    assert [1000 * one["dur"] for one in steps] == budget.steps.durations_ns
    assert 1000 * sum(one["dur"] for one in gaps) == budget.idle_ns
    assert (gaps[0]["args"], min(one["ts"] for one in slices)) == ({"cause": "synchronization"}, 0)
    assert "train.py:30" in gaps[0]["name"]
    threads = {one["name"]: one["tid"] for one in ranges}
    assert threads["ProfilerStep#0"] == threads["inner"] != threads["across"]
    [again] = analyze(tmp_path / "out.json").time_budget
    assert (again.span_ns, again.copy_ns, again.copies[0].bytes) == (budget.span_ns, 8000, 16)

    analyze(trace, dispatch="2-3", perfetto=tmp_path / "out.json")
    chosen = json.loads((tmp_path / "out.json").read_text())["traceEvents"]
    assert [one["name"] for one in chosen if one.get("cat") == "step"] == ["step 2"]
