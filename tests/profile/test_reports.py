"""Faults that users have reported against other analysers, each named by its report."""

import json

import pytest

from kernelscope import analyze

from support.profiles import SYSINFO, launch, long_rows, workload, write_rows


def l2(id, hits, misses, **others):
    return launch(id, TCC_HIT_sum=hits, TCC_MISS_sum=misses, **others)


def test_rocprofiler_compute_382_kernel_and_dispatch_disagree(tmp_path, cli):
    rows = [l2(id, *((1e5, 9e6) if id % 6 == 5 else (9e4, 1e4))) for id in range(180)]
    text = cli("analyze", workload(tmp_path, pmc_perf=rows), "-k", 0, "-d", 4).out
    assert "Its L2 hit rate is 90.00%" in text
    assert "5.73% pooled" in text
    assert "all but every sixth launch" in text


def test_rocprofiler_compute_84_the_last_dispatch(tmp_path):
    [kernel] = analyze(workload(tmp_path, pmc_perf=[l2(1, 1, 3), l2(2, 3, 1)]), dispatch=2).kernels
    assert kernel.metrics["l2_hit_rate"].pooled == 75


def test_rocprofiler_compute_183_launch_counts_differ(tmp_path):
    hits = [launch(0, "a", TCC_HIT_sum=1), launch(1, "b", TCC_HIT_sum=30), launch(2, "a", TCC_HIT_sum=2)]
    misses = [launch(0, "b", run=1, TCC_MISS_sum=10), launch(1, "a", run=1, TCC_MISS_sum=3)]
    folder = workload(tmp_path, pmc_perf_0=hits, pmc_perf_1=misses)
    assert [analyze(folder, dispatch=id).kernels[0].metrics["l2_hit_rate"].pooled for id in (0, 1)] == [
        25,
        75,
    ]
    analysis = analyze(folder, dispatch=2)
    assert "l2_hit_rate" not in analysis.kernels[0].metrics
    assert "pmc_perf_1.csv lacks 1 dispatch (first: id 2, a)" in analysis.notes[0]


def test_rocprofiler_compute_80_a_filtered_capture(tmp_path):
    """The timing run has all kernels. Paired by row, the short one's time makes 342% of the peak."""
    counted = launch(0, "big", run=1, TCC_EA0_WRREQ_sum=284_544, TCC_EA0_WRREQ_64B_sum=284_544)
    timed = [launch(0, "small", ns=1000), launch(1, "big", ns=10_000)]
    right = analyze(workload(tmp_path / "a", pmc_perf_0=[counted], timestamps=timed), kernel="big")
    assert right.kernels[0].metrics["dram_write_bandwidth"].pooled == pytest.approx(1821.08, abs=0.01)
    assert not any("passes its peak" in note for note in right.notes)
    wrong = analyze(workload(tmp_path / "b", pmc_perf=[counted]))
    assert any("passes its peak in dram_write_bandwidth (342%" in note for note in wrong.notes)


@pytest.mark.parametrize("content", ["", "Dispatch_ID,Kernel_Name,GPU_ID,TCC_HIT_sum\n"])
def test_rocprofiler_compute_625_a_filter_that_matched_nothing(tmp_path, cli, content):
    (workload(tmp_path) / "pmc_perf.csv").write_text(content)
    outcome = cli("analyze", tmp_path)
    assert outcome.code == 2
    assert "filter matched no" in outcome.err


def test_rocm_systems_4883_and_4628_unequal_dispatches(tmp_path):
    [kernel] = analyze(workload(tmp_path, pmc_perf=[l2(0, 771, 229), l2(1, 2619, 6381)])).kernels
    rate = kernel.metrics["l2_hit_rate"]
    assert (rate.mean, rate.pooled) == pytest.approx((53.1, 33.9))


@pytest.mark.parametrize("unit", ["per_kernel", "per_wave", "per_second"])
def test_rocm_systems_8348_an_average_above_the_maximum(tmp_path, unit):
    rows = [l2(id, 0.1 + id % 2, 100, SQ_WAVES=1 + id) for id in range(7)]
    [kernel] = analyze(workload(tmp_path, pmc_perf=rows), normal_unit=unit).kernels
    assert {"l2_hits", "l2_misses"} <= kernel.metrics.keys()
    assert all(f.min <= f.pooled <= f.max and f.min <= f.mean <= f.max for f in kernel.metrics.values())


def test_rocm_systems_3560_empty_columns(tmp_path):
    [kernel] = analyze(workload(tmp_path, pmc_perf=[l2(0, 1, 1, TCC_REQ_sum="", SQ_WAVES="")])).kernels
    assert kernel.metrics["l2_hit_rate"].pooled == 50
    assert "l2_requests" not in kernel.metrics


def test_rocm_systems_3257_agents_as_text_and_as_numbers(tmp_path):
    hits = [launch(1, gpu="Agent 4", TCC_HIT_sum=1), launch(2, gpu="Agent 5", TCC_HIT_sum=9)]
    misses = [launch(1, gpu=5, run=1, TCC_MISS_sum=1), launch(2, gpu=4, run=1, TCC_MISS_sum=3)]
    write_rows(tmp_path / "pass_1/1_counter_collection.csv", long_rows(hits))
    write_rows(tmp_path / "pass_2/2_counter_collection.csv", long_rows(misses))
    assert [analyze(tmp_path, gpu=gpu).kernels[0].metrics["l2_hit_rate"].pooled for gpu in (4, 5)] == [25, 90]


def test_rocm_systems_1963_an_mi350_without_clocks(tmp_path, cli):
    sysinfo = SYSINFO | {"gpu_model": "MI350", "gpu_arch": "gfx950", "max_sclk": 0, "max_mclk": ""}
    workload(tmp_path, sysinfo, pmc_perf=[l2(0, 1, 1, TCC_REQ_sum=1000)])
    outcome = cli("analyze", tmp_path, "--json")
    assert outcome.json["metrics"]["l2_bandwidth"]["peak"] is None
    assert "--specs-correction max_sclk:VALUE,max_mclk:VALUE" in outcome.err
    corrected = cli("analyze", tmp_path, "--specs-correction", "max_sclk:2000", "--json").json
    assert corrected["metrics"]["l2_bandwidth"]["peak"] == 2 * 128 * 128


def write_trace(path, *spans):
    event = {"ph": "X", "cat": "kernel", "name": "k", "args": {"device": 0, "stream": 0}}
    path.write_text(json.dumps({"traceEvents": [event | {"ts": ts, "dur": dur} for ts, dur in spans]}))
    return path


def test_tracelens_669_overlapping_durations(tmp_path):
    analysis = analyze(write_trace(tmp_path / "t", (0, 10), (6, 10)))
    assert (analysis.total_ns, analysis.busy_ns, analysis.kernels[0].exclusive_ns) == (20_000, 16_000, 16_000)
    assert "overlap" in analysis.notes[0]


def test_holistic_trace_analysis_104_and_219_no_rank_and_stream_0(tmp_path):
    [dispatch] = analyze(write_trace(tmp_path / "t", (1682725898079292, 1.5))).dispatches
    assert (dispatch.stream, dispatch.start_ns, dispatch.duration_ns) == (0, 1682725898079292000, 1500)


@pytest.mark.parametrize(
    "middle",
    [["Kernel Time", "Context", "Stream"], ["Context", "Stream", "Block Size", "Grid Size", "Device", "CC"]],
)
def test_gpudb_char_and_opt_1_twelve_or_fifteen_columns(tmp_path, middle):
    row = {
        "ID": 0,
        "Process ID": 1,
        "Process Name": "p",
        "Host Name": "h",
        "Kernel Name": "k",
    } | dict.fromkeys(middle, 7)
    row |= {
        "Section Name": "s",
        "Metric Name": "Duration",
        "Metric Unit": "usecond",
        "Metric Value": "1,234.5",
    }
    assert analyze(write_rows(tmp_path / "n.csv", [row])).total_ns == 1_234_500
