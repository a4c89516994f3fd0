"""Time budgets, steps, causes of idle time, and the tables by operator, module and line."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelscope import analyze, open_capture
from kernelscope.profile.capture import make_table, write_capture
from kernelscope.profile.events import WHOLE_GRAPHS

from support.profiles import trace
from support.traces import call, copy, event, flow, frame, kernel, operator, write_trace


@pytest.fixture
def analyzed(tmp_path):
    return lambda events, **filters: analyze(write_trace(tmp_path / "t", events), **filters)


def idle(analysis):
    return {cause.cause: cause.total_ns / 1000 for cause in analysis.time_budget[0].idle_causes}


def test_every_sample_agrees_with_its_golden_budget(shared_data, cli):
    golden = json.loads((shared_data / "profiles/golden/time_budgets.json").read_text())
    assert len(golden) >= 9
    for name, expected in golden.items():
        found = cli("analyze", shared_data / "profiles" / name, "--json").json
        assert len(found["time_budget"]) == len(expected["time_budget"]), name
        for key, rows in expected.items():
            for ours, row in zip(found[key][: len(rows)], rows, strict=True):
                assert {k: ours[k] for k in row} == pytest.approx(row, abs=1000), name
        assert [budget["device"] for budget in found["time_budget"]] == [
            b["device"] for b in expected["time_budget"]
        ]
        for budget in found["time_budget"]:
            assert sum(cause["total_ns"] for cause in budget["idle_causes"]) == budget["idle_ns"], name


@given(
    st.lists(
        st.tuples(st.integers(0, 2), st.integers(1, 40), st.integers(1, 12), st.integers(0, 40)), max_size=12
    )
)
def test_each_microsecond_is_counted_once(analyzed, work):
    work = [(0, 20, 1, 0), *work]
    makers = (lambda *a: kernel("k", *a), lambda *a: kernel("ncclK", *a), lambda *a: copy("Memcpy HtoD", *a))
    events = [makers[kind](ts, dur, id) for id, (kind, ts, dur, _) in enumerate(work)]
    events += [
        call(ts, id, "cudaMemcpy" if kind == 2 else "cudaLaunchKernel")
        for id, (kind, *_, ts) in enumerate(work)
        if ts
    ]
    ticks = range(min(ts for _, ts, _, _ in work), max(ts + dur for _, ts, dur, _ in work))
    owners = [min((kind for kind, ts, dur, _ in work if ts <= tick < ts + dur), default=3) for tick in ticks]
    [budget] = analyzed(events).time_budget
    parts = [budget.compute_ns, budget.communication_ns, budget.copy_ns, budget.idle_ns]
    assert parts == [1000 * owners.count(kind) for kind in range(4)]
    assert sum(cause.total_ns for cause in budget.idle_causes) == budget.idle_ns


def test_what_was_not_recorded_is_not_zero(tmp_path, cli):
    folder = trace(tmp_path / "c", [5, 7])
    found = cli("analyze", folder, "--json").json
    assert [found["time_budget"][0][key] for key in ("compute_ns", "copy_ns", "copies")] == [12, None, None]
    assert [found[key] for key in ("operators", "unattributed_ns", "modules", "lines")] == [None] * 4
    assert "not recorded" in cli("analyze", folder).out
    assert analyze(trace(tmp_path / "d", [5, 7], counters={"SQ_WAVES": [1, 2]})).time_budget == []


FIRST = [call(1, 1), kernel("a", 10, 990, 1)]
SECOND = [call(1490, 2), kernel("b", 1500, 10, 2)]


@pytest.mark.parametrize(
    ("between", "causes"),
    [
        ([], {"launches": 500}),
        ([call(20, 3, "cudaStreamSynchronize", 985)], {"synchronization": 500}),
        # It waited for only 30 us, so without it the host would still be 470 us late.
        ([call(975, 3, "cudaStreamSynchronize", 30)], {"synchronization": 30, "launches": 470}),
        ([call(20, 3, "cudaEventSynchronize", 985, tid=5)], {"launches": 500}),
        (
            [event("user_annotation", "enumerate(DataLoader)#_Iter.__next__", 900, 500)],
            {"data": 400, "launches": 100},
        ),
        (
            [event("user_annotation", "gloo:all_reduce", 1100, 300, tid=3)],
            {"communication": 300, "launches": 200},
        ),
        ([event("overhead", "Activity Buffer Request", 1100, 50)], {"profiler": 50, "launches": 450}),
    ],
)
def test_a_gap_is_divided_by_what_the_host_did(analyzed, between, causes):
    assert idle(analyzed([*FIRST, *between, *SECOND])) == causes


def test_gaps_that_the_host_did_not_cause(analyzed):
    assert idle(analyzed([*FIRST, call(20, 2), SECOND[1]])) == {"queued": 500}
    assert idle(analyzed([*FIRST, SECOND[1]])) == {"unknown": 500}
    graph = [call(1, 1, "cudaGraphLaunch", 2000), FIRST[1], kernel("b", 1500, 10, 1)]
    assert idle(analyzed(graph)) == {"queued": 500}


def test_a_graph_without_its_kernels_is_not_blamed_on_the_host(tmp_path):
    capture = open_capture(write_trace(tmp_path / "t", [*FIRST, *SECOND]))
    graphs = make_table(WHOLE_GRAPHS, {"start_ns": [1_010_000], "end_ns": [1_490_000], "device": [0]})
    write_capture(replace(capture, whole_graphs=graphs), tmp_path / "c")
    assert idle(analyze(tmp_path / "c")) == {"graphs": 480, "launches": 20}


def loop(body, period=2000):
    return [
        frame("train.py(1): main", 0, 6 * period),
        *(one for at in range(5) for one in body(10 + at * period, 10 * at)),
    ]


def with_item(ts, id):
    yield from (call(ts, id), kernel("k", ts + 10, 900, id))
    yield from (frame("train.py(7): log", ts + 20, 920), frame("torch/_tensor.py(9): item", ts + 21, 918))
    yield from (
        call(ts + 30, id + 1, "cudaMemcpyAsync", 890),
        copy("Memcpy DtoH (Device -> Pageable)", ts + 910, 2, id + 1),
    )


def with_pageable_copy(ts, id):
    yield from (frame("train.py(7): send", ts, 1900), call(ts + 1, id, "cudaMemcpyAsync", 1800))
    yield copy("Memcpy HtoD (Pageable -> Device)", ts + 900, 900, id)
    yield from (call(ts + 1910, id + 1), kernel("k", ts + 1920, 50, id + 1))


def with_slow_loader(ts, id):
    yield from (
        frame("train.py(7): fetch", ts, 1900),
        event("user_annotation", "enumerate(DataLoader)#", ts + 1, 1890),
    )
    yield from (call(ts + 1910, id), kernel("k", ts + 1920, 50, id))


def with_tiny_launches(ts, id):
    yield from (frame("train.py(7): update", ts, 100), call(ts + 80, id), kernel("k", ts + 90, 2, id))


def with_a_pause(ts, id):
    yield from (
        frame("train.py(7): decode", ts, 40_000),
        call(ts + 41_000, id),
        kernel("k", ts + 41_010, 500, id),
    )


@pytest.mark.parametrize(
    ("events", "kind"),
    [
        (loop(with_item, 1850), "synchronization"),
        (loop(with_pageable_copy), "copies"),
        (loop(with_slow_loader), "data"),
        (loop(with_tiny_launches, 100), "launches"),
        (loop(with_a_pause, 42_000), "host"),
    ],
)
def test_a_planted_cause_is_the_first_advice_with_its_line(analyzed, events, kind):
    advice = analyzed(events).advice
    assert (advice[0].kind, advice[0].line.partition(" in ")[0]) == (kind, "train.py:7")


def test_hidden_work_saves_nothing(analyzed):
    hidden = [
        kernel("main", 1, 1000),
        kernel("ncclAllReduce", 5, 900, stream=8),
        kernel("side", 100, 300, stream=9),
    ]
    assert [(one.kind, one.rank, one.saves_ns) for one in analyzed(hidden).advice] == [("kernel", 0, 350_000)]
    exposed = analyzed([kernel("main", 1, 100), kernel("ncclAllReduce", 51, 900, stream=8)]).advice[0]
    assert (exposed.kind, exposed.saves_ns) == ("communication", 850_000)


def test_steps_by_ranges_hold_what_any_thread_launched(analyzed):
    events = []
    for step, (ts, cold) in enumerate([(10, 700), (1000, 0), (1100, 0), (1200, 0)]):
        events += [event("user_annotation", f"ProfilerStep#{step}", ts, 50), call(ts + 1, step)]
        events += [
            kernel("tune" if cold else "forward", ts + 10, 20 + cold, step),
            call(ts + 9, 9 + step, tid=2),
        ]
        events += [kernel("backward", ts + 60 + cold, 30, 9 + step)]
    analysis = analyzed(events)
    steps = analysis.time_budget[0].steps
    assert (steps.found_by, steps.durations_ns) == ("ranges", [780_000, 290_000, 100_000, 100_000])
    assert (steps.warm_up_count, steps.median_ns, steps.steady.compute_ns) == (2, 100_000, 100_000)
    assert analysis.kernels[0].name == "tune"
    assert 0 not in [one.rank for one in analysis.advice]


def test_steps_by_repetition_are_those_of_the_outer_loop(tmp_path):
    names = ["load", "load", *(["norm", "mm", "add"] * 4 + ["head"]) * 6, "save"]
    steps = analyze(trace(tmp_path / "c", [1000] * len(names), kernel=names)).time_budget[0].steps
    assert (steps.found_by, steps.durations_ns, steps.warm_up_count) == ("repetition", [13_000] * 6, 0)
    names = np.random.default_rng(0).choice(list("abcdef"), 300)
    assert analyze(trace(tmp_path / "d", [1000] * 300, kernel=names)).time_budget[0].steps is None


MODEL = [
    frame("model.py(3): forward", 1, 60),
    frame("nn.Module: Block_0", 2, 50),
    frame("nn.Module: Linear_4", 3, 40),
    frame("torch/nn/modules/linear.py(124): forward", 4, 30),
    operator("aten::linear", 5, 25),
    operator("aten::addmm", 6, 10, **{"Input Dims": [[4, 8]]}),
    call(8, 1),
    call(20, 2),
    operator("AddmmBackward0", 100, 30, tid=2),
    operator("aten::mm", 105, 20, tid=2),
    *flow(1, 6, 100, 2),
    call(110, 3, tid=2),
    *(kernel(f"k{id}", 200 * id, 10 * id, id) for id in (1, 2, 3, 4)),
]


def totals(shares):
    return [(share.name, share.total_ns // 1000) for share in shares]


def test_tables_by_operator_module_and_line(analyzed):
    analysis = analyzed(MODEL)
    assert totals(analysis.operators) == [("aten::mm", 30), ("aten::linear", 20), ("aten::addmm", 10)]
    assert [(shape.shapes, shape.calls) for shape in analysis.operators[2].shapes] == [("[[4,8]]", 1)]
    assert totals(analysis.modules) == [("Block/Linear", 60)]
    assert totals(analysis.lines) == [("model.py:3 in forward", 60)]
    assert analysis.unattributed_ns == analysis.outside_modules_ns == analysis.outside_lines_ns == 40_000
    chosen = analyzed(MODEL, kernel="k2")
    assert (totals(chosen.operators), chosen.unattributed_ns) == ([("aten::linear", 20)], 0)
    assert chosen.time_budget == analysis.time_budget


def test_the_terminal_opens_with_the_budget(tmp_path, cli):
    out = cli("analyze", write_trace(tmp_path / "t", MODEL)).out
    marks = ["exposed communication", "saves at most", "aten::mm", "(unattributed)", "Block/Linear", "rank"]
    assert sorted(marks, key=out.index) == marks


def test_idle_time_outside_the_steps_is_named(tmp_path, cli):
    steps = [kernel(name, 50_000 + 10 * at, 10) for at, name in enumerate("ab" * 5)]
    out = cli("analyze", write_trace(tmp_path / "t", [kernel("load", 1, 10), *steps])).out
    assert "A steady step takes 20.0 us. Outside those, it is idle for 50.0 ms" in out


def test_a_collectives_bandwidth(analyzed):
    facts = {"Collective name": "allreduce", "In msg nelems": 1_000_000, "dtype": "Float", "Group size": 8}
    [one] = analyzed([kernel("nccl", 1, 100, **facts), kernel("nccl", 500, 300, **facts)]).collectives
    assert (one.bytes, one.dispatch_count, one.algorithm_gb_per_s, one.bus_gb_per_s) == (4_000_000, 2, 20, 35)
