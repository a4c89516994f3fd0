"""The difference between two captures, on captures that are written for each case."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelscope.core.gemm import CublasCall, dense_gemm
from kernelscope.experiment.findings.breakdown import break_down, summarise
from kernelscope.experiment.loading import load_experiment
from kernelscope.profile.capture import (
    DISPATCHES,
    GEMM_CALLS,
    Capture,
    CaptureInfo,
    make_table,
    write_capture,
)
from kernelscope.report import experiment_kernels

SMALL, LARGE = dense_gemm(8, 8, 8, "f16"), dense_gemm(16, 16, 16, "f16")


def capture(*calls, **info):
    """Each call is a Gemm or None, how often it is made, and its kernels' times."""
    gemms = list(dict.fromkeys(gemm for gemm, _, _ in calls if gemm))
    rows, made, clock = [], [], 0
    for gemm, count, kernels in calls:
        for _ in range(count):
            for kernel, ns in kernels.items():
                rows.append((kernel, clock, clock + ns, len(made) if gemm else None))
                clock += ns + 5
            made += [gemms.index(gemm)] if gemm else []
    columns = dict(zip(("kernel", "start_ns", "end_ns", "gemm_call"), zip(*rows, strict=True), strict=True))
    return Capture(
        CaptureInfo(source="test", gemms=tuple(gemms), **info),
        make_table(DISPATCHES, {"id": range(len(rows)), **columns}),
        make_table(GEMM_CALLS, {"id": range(len(made)), "gemm": made}),
    )


def compared(a, b, fixed_time=False):
    return break_down(summarise(a), summarise(b), fixed_time=fixed_time)


def parts(found):
    return [(part.name, part.change, pytest.approx(part.difference_ns)) for part in found.parts]


def test_gemms_are_matched_by_their_calls_and_other_kernels_by_name():
    direct = msgspec.structs.replace(LARGE, ldc=32, cublas=CublasCall(api="cublaslt", workspace_bytes=64))
    found = compared(
        capture(
            (LARGE, 2, {"tile": 900, "sum": 100}),
            (SMALL, 3, {"tile": 50}),
            (None, 1, {"_Z3oldv": 70, "norm": 10}),
        ),
        capture((direct, 2, {"new": 400}), (SMALL, 3, {"tile": 50}), (None, 1, {"fused": 30, "norm": 15})),
    )
    assert parts(found) == [
        (LARGE.label, "replaced", -1200),
        ("old()", "only_a", -70),
        ("fused", "only_b", 30),
        ("norm", "same_kernel", 5),
        (SMALL.label, "same_kernel", 0),
    ]
    gemm = found.parts[0]
    assert (gemm.a.kernels, gemm.a.calls, gemm.b.kernels, gemm.b.calls) == (["tile", "sum"], 2, ["new"], 2)
    assert (found.a_ns, found.b_ns, found.notes) == (2230, 995, [])


def test_a_gemm_of_another_type_is_still_matched():
    single = dense_gemm(8, 8, 8, "f32")
    found = compared(capture((SMALL, 1, {"half": 10})), capture((single, 1, {"single": 30})))
    assert parts(found) == [(f"{SMALL.label} / {single.label}", "replaced", 20)]


def test_a_kernel_whose_calls_only_one_side_knows_has_not_come_or_gone():
    found = compared(
        capture((SMALL, 2, {"tile": 50}), (LARGE, 1, {"tile": 90})), capture((None, 3, {"tile": 60}))
    )
    assert parts(found) == [("tile", "same_kernel", -10)]


def test_more_calls_are_told_from_slower_calls():
    found = compared(capture((None, 10, {"k": 100})), capture((None, 20, {"k": 110})))
    assert (found.scale, found.parts[0].difference_ns, found.parts[0].from_calls_ns) == (1, 1200, 1000)
    assert "2 times as often" in found.notes[0]


@pytest.mark.parametrize("gemm", [SMALL, None])
def test_runs_of_a_fixed_time_are_compared_for_equal_work_but_their_set_up_is_not_scaled(gemm):
    fill = (None, 1, {"fill": 40})
    found = compared(
        capture(fill, (gemm, 10, {"k": 100})), capture(fill, (gemm, 20, {"k": 50})), fixed_time=True
    )
    assert [(part.difference_ns, part.from_calls_ns) for part in found.parts] == [(-500, 0), (0, 0)]
    assert (found.scale, found.b_ns, found.notes) == (0.5, 540, [])


def test_equal_work_of_other_sizes_is_equally_many_operations():
    found = compared(capture((SMALL, 16, {"k": 100})), capture((LARGE, 4, {"k": 400})), fixed_time=True)
    assert (found.a_ns, found.b_ns) == (1600, 800)
    assert "share no kernel" in compared(capture((None, 1, {"a": 1})), capture((None, 1, {"b": 1})), True)


def test_kernels_side_by_side_share_that_time_and_one_that_waits_on_its_stream_takes_none():
    columns = {"id": range(4), "kernel": [*"abcd"], "start_ns": [0, 60, 90, 0], "end_ns": [100, 200, 120, 7]}
    table = make_table(DISPATCHES, columns | {"stream": [1, 2, 1, 1], "device": [0, 0, 0, 1]})
    found = compared(capture((None, 1, {"k": 1})), Capture(CaptureInfo(source="test"), table))
    assert {part.name: part.b.ns for part in found.parts if part.b} == {"a": 80, "b": 110, "c": 10, "d": 7}
    assert "summed over the GPUs" in found.notes[0]


CALLS = st.lists(
    st.tuples(
        st.sampled_from([None, SMALL, LARGE, dense_gemm(8, 8, 8, "f32")]),
        st.integers(1, 3),
        st.dictionaries(
            st.text("abcdef", min_size=1, max_size=2), st.integers(1, 999), min_size=1, max_size=6
        ),
    ),
    min_size=1,
    max_size=8,
)


@given(CALLS, CALLS)
def test_the_parts_add_up_to_the_whole(a, b):
    found = compared(capture(*a), capture(*b))
    totals = [sum(count * sum(kernels.values()) for _, count, kernels in calls) for calls in (a, b)]
    assert [found.a_ns, found.b_ns] == totals
    assert sum(part.difference_ns for part in found.parts) + found.other_ns == totals[1] - totals[0]


TOML = """
repeats = 2
record = true
[axes]
side = [100, 50]
[run]
gpu = "cuda"
[[workload]]
name = "mine"
bench = ["echo", "time:", "{side}"]
"""
TIME = """{ name = "time", pattern = 'time: (\\d+)', better = "lower" }"""
RATE = """{ name = "rate", pattern = 'time: (\\d+)' }"""


@pytest.fixture
def explain(lab):
    """Explain runs that take 100 and 50 ms, by captures whose one kernel takes the given milliseconds."""

    def run(metrics, *kernel_ms, **info):
        lab.write(f"{TOML}metrics = [{metrics}]").run()
        cells, lines = load_experiment(lab.folder).cells, []
        for line in map(msgspec.json.decode, lab.read("journal/runner.jsonl").splitlines()):
            at = next((at for at, cell in enumerate(cells) if cell.id == line.get("cell")), None)
            if line.get("stage") == "record":
                line["outcome"] = {"status": "ok"}
                made = capture((None, 1, {"k": kernel_ms[at] * 10**6}), **info)
                write_capture(made, lab.folder / cells[at].capture(line["environment"]))
            elif at is not None:
                line["seconds"] = 0.1 / (1 + at)
                if not metrics:
                    line["outcome"]["metrics"][0]["value"] = line["seconds"]
            lines.append(line)
        (lab.folder / "journal/runner.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(lines))
        return lab("report", "--json").json["comparisons"][0]

    return run


@pytest.mark.parametrize(
    ("metrics", "kernel_ms", "shares", "words"),
    [
        ("", (40, 20), (0.4, None), "explain 40% of that difference."),
        (
            TIME,
            (40, 30),
            (0.2, 0.5),
            "explain 50% of that difference if the metric times all of them and nothing else, and 20% if",
        ),
        (TIME, (100, 50), (1, 1), "explain all of that difference."),
        (RATE, (40, 80), (0.4, 1), "b takes 2.000 times as long as a. The kernels explain all"),
        (TIME, (40, 50), (-0.2, -0.5), "the cause lies elsewhere"),
    ],
)
def test_the_share_that_kernels_explain(explain, metrics, kernel_ms, shares, words):
    pair = explain(metrics, *kernel_ms)
    assert tuple(pair["explained"].values()) == pytest.approx(shares)
    assert words in pair["explanation"]


@pytest.mark.parametrize(
    ("metrics", "info", "words"),
    [(f"{TIME}, {RATE}", {}, "all metrics of a run"), (TIME, {"dropped_records": 3}, "lacks kernels")],
)
def test_no_share_is_given_where_it_could_be_wrong(explain, metrics, info, words):
    pair = explain(metrics, 40, 20, **info)
    assert (pair["explained"], pair["breakdown"]["b_ns"], words in pair["explanation"]) == (None, 2e7, True)


def test_a_kernel_without_code_is_only_said_to_have_the_same_name():
    [part] = compared(capture((None, 1, {"k": 70})), capture((None, 1, {"k": 90}))).parts
    assert experiment_kernels._change(part, 70) == "same name"
