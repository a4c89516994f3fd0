"""Real captures against values that were computed by other means."""

import csv
import gzip
import json
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from kernelscope import analyze, list_metrics, open_capture
from kernelscope.profile.metrics.catalog import catalog_for

# Where rocprof-compute 3.3.0 is wrong. docs/metrics.md says why.
PEER_IS_WRONG = {"gfx950": {"L2-Fabric Read BW"}}
PEER_PEAK_IS_WRONG = {"gfx90a": {"L2 Cache BW"}, "gfx950": {"MFMA FLOPs (F6F4)"}}


@pytest.fixture(scope="module")
def profiles(shared_data):
    return shared_data / "profiles"


def test_every_capture_agrees_with_its_summary(profiles, cli):
    summaries = json.loads((profiles / "golden/summaries.json").read_text())
    assert len(summaries) >= 30
    for name, expected in summaries.items():
        found = cli("analyze", profiles / name, "-b", "l2_hit_rate", "--json").json
        kernels, top = found["kernels"], found["kernels"][0]
        close = 1e-3 if "note" in expected else 1e-9
        assert (found["dispatch_count"], len(kernels)) == (
            expected["dispatch_count"],
            expected["kernel_count"],
        ), name
        assert top["name"] == expected.get("top_kernel", expected.get("most_dispatched")), name
        if "total_kernel_ns" in expected:
            assert sum(k["total_ns"] for k in kernels) == pytest.approx(expected["total_kernel_ns"], close), (
                name
            )
            assert top["total_ns"] == pytest.approx(expected["top_kernel_total_ns"], close), name
            assert top["dispatch_count"] == expected["top_kernel_dispatches"], name
        if rates := expected.get("l2_hit_pct_top_kernel"):
            ours = top["metrics"]["l2_hit_rate"]
            assert ours["mean"] == pytest.approx(rates["mean_of_dispatches"], close), name
            pooled = rates.get("ratio_of_sums")
            assert ours["pooled"] == (pooled and pytest.approx(pooled, close)), name
        for id, rate in list(expected.get("l2_hit_pct_by_dispatch_id", {}).items())[-2:]:
            [kernel] = analyze(profiles / name, dispatch=id, block="l2_hit_rate").kernels
            assert kernel.metrics["l2_hit_rate"].pooled == pytest.approx(rate), (name, id)


def test_each_dispatch_agrees_with_the_peer(profiles, tmp_path):
    files = sorted(profiles.glob("golden/mi*.json"))
    assert len(files) >= 7
    for file in files:
        golden = json.loads(file.read_text())
        analysis = analyze(profiles / "omniperf" / file.stem, csv=tmp_path / "d.csv")
        rows = list(csv.DictReader((tmp_path / "d.csv").open()))
        arch = analysis.gpus[0].arch
        names = {id: name for panel in catalog_for(arch).panels for id, name in panel.rows.items()}
        compared = 0
        for id, metrics in golden["dispatch"].items():
            # The peer renumbers the dispatches of a long file.
            row = rows[golden["dispatch_ids"].index(int(id))]
            for number, theirs in metrics.items():
                value, where = (
                    theirs.get("Avg", theirs.get("Median")),
                    (file.stem, id, number, theirs["Metric"]),
                )
                if isinstance(value, int | float) and theirs["Metric"] not in PEER_IS_WRONG.get(arch, ()):
                    assert float(row[names[number]]) == pytest.approx(value, rel=1e-6), where
                    compared += 1
                    if theirs.get("Peak") and theirs["Metric"] not in PEER_PEAK_IS_WRONG.get(arch, ()):
                        assert analysis.metrics[names[number]].peak == pytest.approx(float(theirs["Peak"])), (
                            where
                        )
        assert compared > 100 * len(golden["dispatch"])


@pytest.mark.parametrize("page", ["details", "raw", "raw_base_units"])
def test_the_sweep_is_explained(profiles, cli, page):
    path = profiles / f"ncu/h100_sweep180_{page}.csv"
    kernel = cli("analyze", path, "--json").json["kernels"][0]
    rate = kernel["metrics"]["l2_hit_rate"]
    assert (round(rate["pooled"], 2), round(rate["mean"], 2)) == (15.78, 69.24)
    assert [group["dispatch_count"] for group in kernel["groups"]] == [150, 30]
    assert kernel["groups"][1]["causes"] == ["period"]
    assert (
        "group 2 of 2, with 30 of the launches: every sixth launch"
        in cli("analyze", path, "-k", "sweep", "-d", 6).out
    )


def test_our_rates_are_those_of_nsight_compute(profiles):
    raw, details = (analyze(profiles / f"ncu/h100_full_set_{page}.csv") for page in ("raw", "details"))
    ours, theirs = raw.kernels[0].metrics, details.kernels[0].metrics
    assert len(ours.keys() & theirs.keys()) > 25
    for name in ours.keys() & theirs.keys():
        assert ours[name].mean == pytest.approx(theirs[name].mean, rel=5e-3, abs=0.01), name
    assert theirs["l2_hit_rate"].pooled is None
    assert any("l2_hit_rate" in note and "cannot be pooled" in note for note in details.notes)
    assert [group.dispatch_count for group in raw.kernels[0].groups] == [6, 1]
    assert {roof.name for roof in raw.roofs} >= {"dram", "f32"}
    assert ours["flops"].min > 0


def test_the_four_traps(profiles):
    def rate(name, **filters):
        kernel = analyze(profiles / "synthetic" / name, **filters).kernels[0]
        return kernel, kernel.metrics["l2_hit_rate"]

    kernel, figure = rate("weights")
    assert (round(figure.pooled, 2), round(figure.mean, 2)) == (89.44, 27.78)
    assert [group.dispatch_count for group in kernel.groups] == [160, 20]
    for block in ("2", "3", "17.1", "17.3"):
        figure = rate("zero", block=block)[1]
        assert (figure.pooled, figure.mean, figure.min, figure.idle) == (80, 80, 80, 90)
    kernel, figure = rate("offset", dispatch=1)
    assert (kernel.name, figure.pooled) == ("matmul_transpose_b", 90)
    assert rate("offset", dispatch=2)[0].rank == 1
    assert rate("offset", kernel=0, dispatch=201)[1].pooled == 90
    groups = rate("gpus")[0].groups
    assert [(g.description, g.metrics["l2_hit_rate"].pooled) for g in groups] == [
        ("GPU 0", 90),
        ("GPU 1", 10),
    ]
    assert rate("gpus", gpu=1)[1].pooled == 10


@pytest.mark.parametrize(
    ("name", "mixed"), [("mi350_vcopy", True), ("mi300x_long_form", True), ("mi300x_vcopy", False)]
)
def test_hits_and_misses_of_different_replays_are_flagged(profiles, name, mixed):
    analysis = analyze(profiles / "omniperf" / name, block="17.1.2")
    assert analysis.metrics["l2_hit_rate"].mixed_replays == mixed
    assert any("l2_hit_rate" in note and "different replays" in note for note in analysis.notes) == mixed


def test_the_files_of_each_pass_give_what_the_merged_file_gives(profiles, tmp_path):
    source = profiles / "omniperf/mi350_vcopy"
    for file in source.glob("*.csv"):
        if file.name != "pmc_perf.csv":
            (tmp_path / file.name).symlink_to(file)
    merged, joined = (analyze(path, block="17.3").kernels[0].metrics for path in (source, tmp_path))
    assert (joined["l2_hit_rate"], joined["l2_requests"]) == (merged["l2_hit_rate"], merged["l2_requests"])


@pytest.mark.parametrize("unit", ["per_kernel", "per_wave", "per_cycle", "per_second"])
def test_a_kernel_is_rebuilt_from_its_dispatches(profiles, tmp_path, unit):
    import pyarrow.parquet as pq

    [kernel] = analyze(profiles / "omniperf/mi200_vcopy", normal_unit=unit, parquet=tmp_path / "d").kernels
    table = pq.read_table(tmp_path / "d").to_pydict()
    for name, figure in kernel.metrics.items():
        if figure.count == 3:
            assert np.average(table[name], weights=table.get(f"{name}.weight")) == pytest.approx(
                figure.pooled
            ), name
            assert np.std(table[name], ddof=1) == pytest.approx(figure.std, abs=1e-9 * abs(figure.max)), name
    if unit == "per_wave":
        assert kernel.metrics["wave_count"].pooled == 1


def test_zero_durations_give_no_rates(profiles, cli):
    outcome = cli("analyze", profiles / "omniperf/mi300x_zero_duration")
    assert outcome.code == 0
    assert "Every duration is 0" in outcome.err
    assert not {"inf", "nan"} & set(outcome.out.split())


@pytest.mark.parametrize("gpu", ["h100", "mi300"])
def test_a_trace_gives_the_gemm_shapes(profiles, gpu):
    capture = open_capture(profiles / f"kineto/{gpu}_bert.json.gz")
    assert "TN 512x141x2048 bf16 +bias" in [gemm.label for gemm in capture.info.gemms]
    assert set(capture.dispatches["gemm_call"].drop_null().to_pylist()) == set(
        capture.gemm_calls["id"].to_pylist()
    )


def correlations(path):
    return open_capture(path).dispatches["correlation"].to_pylist()


def test_a_pytorch_trace_keeps_its_correlation_ids(profiles):
    for name in ("h100_llama_generate", "mi300_bert", "mi210_gpu_only"):
        path = profiles / f"kineto/{name}.json.gz"
        events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
        kernels = sorted((e for e in events if e.get("cat") == "kernel"), key=lambda e: e["ts"])
        assert correlations(path) == [event["args"]["correlation"] for event in kernels]


@pytest.mark.parametrize(
    ("name", "query"),
    [
        ("nsys/h100_2gpu.sqlite.gz", "SELECT start, correlationId FROM CUPTI_ACTIVITY_KIND_KERNEL"),
        ("rpd/matmul.rpd", "SELECT start, api_id FROM rocpd_op op JOIN rocpd_api_ops ON op_id = op.id"),
    ],
)
def test_a_database_keeps_its_correlation_ids(profiles, tmp_path, name, query):
    content = (profiles / name).read_bytes()
    (tmp_path / "db").write_bytes(gzip.decompress(content) if name.endswith(".gz") else content)
    with closing(sqlite3.connect(tmp_path / "db")) as database:
        stored = set(database.execute(query))
    rows = open_capture(tmp_path / "db").dispatches.to_pylist()
    assert {(row["start_ns"], row["correlation"]) for row in rows} <= stored


def test_rocprof_keeps_its_correlation_ids_where_it_has_them(profiles):
    assert correlations(profiles / "rocprofv3/llama_decode_kernel_trace.csv")[:3] == [40054, 40071, 40252]
    assert correlations(profiles / "rocprofv3/gfx950_gemm_counter_collection.csv")[:2] == [1, 2]
    assert correlations(profiles / "omniperf/mi350_vcopy") == [1, 2, 3]
    assert correlations(profiles / "omniperf/mi300x_vcopy/SQ_INST_LEVEL_SMEM.csv") == [None] * 3


def test_graph_launches_without_kernels_are_reported(profiles):
    assert "2 CUDA graph launches" in analyze(profiles / "nsys/cuda_graph.sqlite.gz").notes[0]


@pytest.mark.parametrize(
    ("arch", "peer"),
    [("gfx908", 322), ("gfx90a", 368), ("gfx940", 369), ("gfx941", 369), ("gfx942", 370), ("gfx950", 440)],
)
def test_no_fewer_metrics_than_the_peer(arch, peer):
    rows = list_metrics(arch).metrics
    assert len(rows) >= peer
    assert next(row.name for row in rows if row.id == "17.1.2") == "l2_hit_rate"
