"""The command's flags, its exports and its page."""

import csv
import json
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from kernelscope import analyze
from kernelscope.profile import series
from kernelscope.profile.capture import CaptureInfo
from kernelscope.profile.metrics.catalog import catalog_for

from support.profiles import launch, trace, workload

HOSTILE = '=</script><img src=x onerror="document.title=1"> & [bold]k'


@pytest.fixture
def run(tmp_path):
    names = ["_Z4gemmPf", "copy_a", "copy_b"] * 4
    return trace(
        tmp_path / "c", [9000, 2000, 1000] * 4, kernel=names, id=np.arange(12) + 10, device=[0] * 6 + [3] * 6
    )


@pytest.mark.parametrize(
    ("flags", "ranks", "count"),
    [
        ("-k 2 0", [0, 2], 8),
        ("-k gemm(float*)", [0], 4),
        ("-k _Z4gemmPf", [0], 4),
        ("-k copy", [1, 2], 8),
        ("-k *_b", [2], 4),
        ("-k py_(a|z)$", [1], 4),
        ("-d 12", [2], 1),
        ("-d 10-11 21", [0, 1, 2], 3),
        ("-d > 19", [1, 2], 2),
        ("-k 1 --gpu_id 3", [1], 2),
    ],
)
def test_filters_move_no_rank(run, cli, flags, ranks, count):
    found = cli("analyze", "-p", run, *flags.split(), "--json").json
    assert ([kernel["rank"] for kernel in found["kernels"]], found["dispatch_count"]) == (ranks, count)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-d 400", "no dispatch 400 (its ids are 10-21)"),
        ("-d x", "no dispatch id"),
        ("-k 3", "its ranks are 0-2"),
        ("-k absent(", "no kernel like"),
        ("-k 0 -d 11", "is kernel 1 (copy_a)"),
        ("--gpu-id 1", "ids are: 0, 3"),
        ("--gui", "--html FILE"),
        ("-b 99", "no panel or metric"),
        ("--specs-correction speed:3", "uses the spec speed"),
        ("--csv {}/dispatches.parquet", "would overwrite"),
    ],
)
def test_a_wrong_flag_is_explained(run, cli, flags, message):
    outcome = cli("analyze", run, *flags.format(run).split())
    assert outcome.code == 2
    assert message in outcome.err


def test_display_flags(run, cli):
    text = cli("analyze", run, "-k", 0, "-t", "ms", "--decimal", 4, "--cols", 1, 3).out
    assert ["Duration", "0.0090", "ms"] in [line.split() for line in text.splitlines()]
    assert "gemm(float*)" in text
    listing = cli("analyze", run, "--list-stats", "--max-stat-num", 2).out
    assert "1 more kernels" in listing
    assert "10 more dispatches" in listing
    assert "l2_hit_rate" in cli("analyze", "--list-metrics", "MI300X").out


@pytest.mark.parametrize("target", ["gfx950", "gfx1100", "sm_90"])
def test_the_tables_hold_together(target):
    catalog = catalog_for(target)
    shown = {name for panel in catalog.panels for name in panel.rows.values()}
    assert {name for box in catalog.chart for name in box.metrics} <= shown
    assert {"l2_hit_rate", "occupancy", "dram_bandwidth", "duration"} <= shown
    assert catalog.inputs_of(catalog.metrics) >= catalog.inputs_of(shown) > {"ns"}


def test_a_partial_capture_says_so(tmp_path, cli):
    trace(tmp_path / "c", [5], info=CaptureInfo(source="test", partial=True, dropped_records=12))
    assert "PARTIAL capture: 12 dropped records" in cli("analyze", tmp_path / "c").out
    found = cli("analyze", tmp_path / "c", "--json").json
    assert (found["partial"], found["dropped_records"]) == (True, 12)


def test_a_capture_with_no_dispatches(tmp_path, cli):
    files = [word for flag in ("html", "csv", "perfetto") for word in (f"--{flag}", tmp_path / flag)]
    assert "0 dispatches" in cli("analyze", trace(tmp_path / "c", []), *files).out
    assert json.loads((tmp_path / "perfetto").read_text())["traceEvents"] == []


def test_two_captures_are_compared(tmp_path, cli):
    noise = np.random.default_rng(0).normal(1, 0.01, (2, 40))
    a = trace(tmp_path / "a", noise[0] * ([9000, 5000] * 20), kernel=["f.kd", "g"] * 19 + ["f.kd", "old"])
    b = trace(tmp_path / "b", noise[1] * ([4500, 5000] * 20), kernel=["f", "g"] * 20)
    changes = cli("analyze", "-p", a, "-p", b, "--json").json["comparison"]
    first = changes["kernels"][0]
    assert (first["name"], first["verdict"], changes["only_in_a"]) == ("f", "better", ["old"])
    assert 0.49 < first["low"] < first["ratio"] < first["high"] < 0.51
    text = cli("analyze", a, b, "-k", 0, "--html", tmp_path / "p.html").out
    assert "0.50x" in text
    assert "Only in" not in text


def test_exports(tmp_path):
    trace(tmp_path / "c", [1, 1], kernel=[HOSTILE] * 2, start_ns=[1000, 2000], end_ns=[3000, 5000])
    analyze(tmp_path / "c", csv=tmp_path / "d.csv", perfetto=tmp_path / "t.json", tables=tmp_path / "tables")
    for name in ("d.csv", "tables/kernels.csv", "tables/metrics.csv"):
        assert next(csv.DictReader((tmp_path / name).open()))["kernel"] == f"'{HOSTILE}"
    events = [
        event for event in json.loads((tmp_path / "t.json").read_text())["traceEvents"] if event["ph"] == "X"
    ]
    assert [(event["name"], event["ts"], event["dur"]) for event in events] == [
        (HOSTILE, 0, 2),
        (HOSTILE, 1, 3),
    ]
    assert events[0]["tid"] != events[1]["tid"]


def test_the_tables_as_a_database(tmp_path, cli):
    trace(tmp_path / "c", [1, 3], kernel=[HOSTILE] * 2)
    for _ in range(2):
        assert (
            cli("analyze", tmp_path / "c", "--output-format", "db", "--output-name", tmp_path / "a").code == 0
        )
    with closing(sqlite3.connect(tmp_path / "a.db")) as database:
        assert database.execute("SELECT kernel, total_ns FROM kernels").fetchall() == [(HOSTILE, 4)]
        assert database.execute("SELECT mean FROM metrics WHERE metric = 'duration'").fetchall() == [(2,)]


def painted(page, canvas, colour):
    return page.evaluate(
        """([id, colour]) => {
            const canvas = document.getElementById(id);
            const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
            return data.some((_, at) => at % 4 == 0 && colour.every((part, i) => data[at + i] == part));
        }""",
        [canvas, colour],
    )


def test_the_page(tmp_path, open_page, monkeypatch):
    monkeypatch.setattr(series, "MAX_VALUES", 2000)
    rows = [
        launch(id, HOSTILE, TCC_HIT_sum=10 if id % 6 == 5 else 9000, TCC_MISS_sum=1000) for id in range(600)
    ]
    workload(tmp_path / "w", pmc_perf=[*rows, launch(600, "other", TCC_HIT_sum=1, TCC_MISS_sum=1)])
    analyze(tmp_path / "w", html=tmp_path / "p.html")
    page = open_page(tmp_path / "p.html")
    page.wait_for_selector("body[data-ready]")
    assert page.inner_text("#name") == HOSTILE
    assert page.locator("img").count() == 0
    assert "every sixth launch" in page.inner_text("#groups")
    assert "A sample of" in page.inner_text("#formula")
    assert painted(page, "scatter", [0xE8, 0x83, 0x3A])
    assert painted(page, "timeline", [0x3B, 0x7D, 0xD8])
    assert "L2 hit rate" in page.inner_text("#chart")
    for _ in range(2):
        page.click("#kernels th:has-text('dispatches')")
    assert page.locator("#kernels tbody code").all_inner_texts() == ["other", HOSTILE]
    page.click("#kernels tbody tr")
    assert page.inner_text("#name") == "other"
    page.fill("#filter", "oth")
    assert page.locator("#kernels tbody tr:visible").count() == 1


def test_the_roofline(shared_data, tmp_path, open_page):
    analysis = analyze(
        shared_data / "profiles/omniperf/mi200_v1_mixbench", kernel="<float", html=tmp_path / "p.html"
    )
    roofs = {roof.name: roof.value for roof in analysis.roofs}
    # mixbench walks along the roofline, so its kernels must come near it and not pass it.
    points = [(k.metrics["dram_intensity"].pooled, k.metrics["flop_rate"].pooled) for k in analysis.kernels]
    assert 0.9 < max(rate / min(roofs["f32"], roofs["dram"] * intensity) for intensity, rate in points) < 1.1
    page = open_page(tmp_path / "p.html")
    page.wait_for_selector("body[data-ready]")
    assert painted(page, "roofline", [0xB3, 0x26, 0x1E])
