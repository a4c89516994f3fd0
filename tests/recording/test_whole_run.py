"""Copies, calls, ranges and PyTorch's context, on the stand-in driver. tests/gpu/test_planted_causes.py uses a GPU."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelscope import analyze, open_capture
from kernelscope.core.programs import package_folders
from kernelscope.profile.attribution import lines_at, modules_at, operator_names, operator_rows, origins
from kernelscope.profile.nesting import enclosing, launch_calls, middles
from kernelscope.recording import spool_files
from kernelscope.recording.stacks import frame_spans

from support.amd_tools import ROCPROFV3
from support.source_lines import marked_line

PROGRAMS = Path(__file__).parent / "programs"
TRAINING = PROGRAMS / "training.py"


@pytest.fixture
def record(on_standin, tmp_path):
    def run(*command, options=(), **variables):
        words = ["record", "-o", "capture", *options, "--", *map(str, command)]
        outcome = on_standin(words, STANDIN_REAL_TIME="1", GLOO_SOCKET_IFNAME="lo", **variables)
        assert outcome.code == 0, outcome.err
        return outcome, open_capture(tmp_path / "capture")

    return run


def test_copies_and_waits_of_any_program(record, tmp_path):
    _, capture = record("program", *["copy", 20_000_000, "launch", "k", "synchronize"] * 3)
    copy = capture.copies.to_pylist()[0]
    wanted = {"kind": "HtoD", "bytes": 20_000_000, "pageable": True, "start_ns": 0, "device": 0}
    assert {name: copy[name] for name in wanted} == wanted
    names = capture.api_calls["name"].to_pylist()
    assert names == ["cuMemcpyHtoDAsync", "cuLaunchKernel", "cuStreamSynchronize"] * 3
    assert launch_calls(capture.copies, capture.api_calls).tolist() == [0, 3, 6]
    assert (len(capture.ranges), capture.operators, capture.frames, capture.ranks) == (0, None, None, None)
    assert analyze(tmp_path / "capture").time_budget[0].copy_ns == 60_000_000


def test_a_window_takes_copies_and_kernels_alike_from_a_deep_queue(record, tmp_path):
    _, capture = record(
        "program",
        *["copy", 50_000_000, "launch", "k", "sleep", 20] * 80,
        options=["--skip=0.5", "--duration=0.5"],
    )
    assert len(capture.copies) == pytest.approx(len(capture.dispatches), abs=1)
    [budget] = analyze(tmp_path / "capture").time_budget
    assert budget.idle_ns < 0.01 * budget.span_ns


def test_each_form_of_nvtx_range(record, link, standin, tmp_path):
    [headers] = {
        path.parents[1] for root in package_folders("nvidia") for path in root.glob("*/include/nvtx3/*.h")
    }
    libraries = [standin / "libcupti.so.13", f"-Wl,-rpath,{standin}", "-lpthread", "-ldl"]
    _, capture = record(link(tmp_path / "ranges", f"-I{headers}", PROGRAMS / "ranges.c", *libraries))
    names = capture.ranges["name"].to_pylist()
    assert sorted(names) == ["before CUDA", "registered", "two\tthreads\n", "wide π"]
    launched = middles(capture.api_calls, launch_calls(capture.dispatches, capture.api_calls))
    held = {
        name: (enclosing(capture.ranges.take([row]), launched)[0] == 0).tolist()
        for row, name in enumerate(names)
    }
    assert held == {
        "before CUDA": [True, True, True],
        "wide π": [True, False, False],
        "registered": [True, True, False],
        "two\tthreads\n": [False, True, False],
    }


def test_a_launchers_variables_name_the_ranks(record):
    script = "RANK=1 program launch a launch b; RANK=1 program launch c; RANK=0 program launch d"
    _, capture = record("sh", "-c", script, WORLD_SIZE="2")
    process = dict(
        zip(*(capture.dispatches[name].to_pylist() for name in ("kernel", "process")), strict=True)
    )
    assert [tuple(row.values()) for row in capture.ranks.to_pylist()] == [
        (0, 2, process["d"]),
        (1, 2, process["a"]),
    ]


def places(capture):
    """Give each kernel's operators, modules and lines."""
    moments = origins(capture)
    labels = (
        operator_names(capture, operator_rows(capture)),
        modules_at(capture, moments),
        lines_at(capture, moments),
    )
    found = {}
    for row, kernel in enumerate(capture.dispatches["kernel"].to_pylist()):
        operator, module, line = (one and one.text(row) for one in labels)
        found.setdefault(kernel, set()).add((operator, module, line and line.partition(" in ")[0]))
    return found


def test_each_kernel_has_its_operator_module_and_line(record, torch_python, tmp_path):
    outcome, capture = record(torch_python, TRAINING)
    assert (outcome.out, [note for note in capture.info.notes if "code" not in note]) == ("trained\n", [])
    found, launch = places(capture), marked_line(TRAINING, "launching")
    # The forward operator's middle lies in its own Python code, or in the line that called it.
    assert found.pop("backward") <= {
        ("made::scale", "Outer/Inner", at) for at in (launch, marked_line(TRAINING, "inner"))
    }
    assert found == {
        "forward": {("GeneratedBackwardFor_made_scale_default", "Outer/Inner", launch)},
        "bare": {(None, None, marked_line(TRAINING, "bare"))},
        "captured": {("made::scale", None, launch)},
    }
    backward = capture.dispatches["kernel"].to_pylist().index("backward")
    [row] = capture.operators.take(operator_rows(capture)[[backward]]).to_pylist()
    assert [json.loads(row[name]) for name in ("shapes", "strides", "types", "scalars")] == [
        [[1, 5], [], []],
        [[5, 1], [], []],
        ["float", "ScalarList", ""],
        ["", "[2, 3]", ""],
    ]
    advice = {one.kind: one.line for one in analyze(tmp_path / "capture").advice}
    assert advice["data"].startswith(marked_line(TRAINING, "loading"))
    assert advice["host"].startswith(marked_line(TRAINING, "pausing"))


def test_spawned_ranks_keep_their_own_operators(record, torch_python, tmp_path):
    _, capture = record(torch_python, TRAINING, tmp_path / "store")
    assert capture.ranks["rank"].to_pylist() == [0, 1]
    assert set(capture.ranks["process"].to_pylist()) == set(capture.dispatches["process"].to_pylist())
    assert {module for _, module, _ in places(capture)["backward"]} == {"Outer/Inner"}
    assert (origins(capture).process == capture.dispatches["process"].to_numpy()).all()
    assert capture.ranges["name"].to_pylist().count("gloo:all_reduce") == 2


def test_a_pause_has_its_line_in_a_forked_workers_thread(record, torch_python, tmp_path):
    # PyTorch lies outside site-packages here, as after `pip install --target`.
    (tmp_path / "torch").symlink_to(next(torch_python.parents[1].glob("lib/*/site-packages/torch")))
    _, capture = record(torch_python, PROGRAMS / "worker.py", PYTHONPATH=str(tmp_path))
    first = analyze(tmp_path / "capture").advice[0]
    assert (first.kind, first.line.partition(" in ")[0]) == (
        "host",
        marked_line(PROGRAMS / "worker.py", "holding"),
    )
    assert set(capture.frames["file"].to_pylist()) == {str(PROGRAMS / "worker.py")}


def test_the_users_line_is_preferred_to_a_packages(record, torch_python, tmp_path):
    (package := tmp_path / "env/site-packages").mkdir(parents=True)
    (package / "models.py").write_text("def run(cuda):\n    cuda.standin_launch(b'k')\n")
    script = "import ctypes, models, torch\nc = ctypes.CDLL('libcupti.so.13'); c.cuInit(0)\nmodels.run(c)\n"
    (tmp_path / "trace.py").write_text(script)
    _, capture = record(torch_python, "trace.py", PYTHONPATH=str(package))
    assert places(capture) == {"k": {(None, None, "./trace.py:3")}}
    assert "site-packages/models.py" in capture.frames["file"].to_pylist()


SHORT = "import ctypes, torch; c = ctypes.CDLL('libcupti.so.13'); c.cuInit(0); c.standin_launch(b'_ZN2at6native1kEv')"


@pytest.mark.parametrize(
    ("flags", "options", "variables", "note"),
    [
        (["-I"], [], {}, "runs with -I"),
        ([], [], {"CXX": "false", "KERNELSCOPE_CACHE": "empty"}, "operators.cpp did not compile"),
        ([], ["--no-python"], {}, None),
    ],
)
def test_without_operators_the_rest_is_recorded(record, torch_python, flags, options, variables, note):
    _, capture = record(torch_python, *flags, "-c", SHORT, options=options, **variables)
    assert (len(capture.dispatches), len(capture.api_calls), capture.operators) == (1, 1, None)
    notes = [one for one in capture.info.notes if "the code of" not in one]
    assert [note in one for one in notes] == [True] * bool(note)


ON_AMD = """
import csv, os, time, torch
[call() for call, _ in torch.cuda._queued_calls if "ks_" in call.__name__]  # as CUDA or HIP starts
x = torch.ones(1000, 1000)
before = time.clock_gettime_ns(time.CLOCK_BOOTTIME)
torch.mm(x, x)  # product
middle = (before + time.clock_gettime_ns(time.CLOCK_BOOTTIME)) // 2
os.makedirs(folder := os.environ["STANDIN_TRACES"])
common = {"Correlation_Id": 1, "Start_Timestamp": middle, "End_Timestamp": middle + 10}
for name, row in {
    "kernel": {"Agent_Id": 2, "Queue_Id": 1, "Dispatch_Id": 1, "Kernel_Name": "k.kd", **common},
    "hip_api": {"Function": "hipLaunchKernel", "Process_Id": os.getpid(), "Thread_Id": os.getpid(), **common},
}.items():
    with open(f"{folder}/{os.getpid()}_{name}_trace.csv", "w") as file:
        csv.writer(file).writerows([row.keys(), row.values()])
"""


def test_operators_join_rocprofv3s_trace(cli, install, torch_python, tmp_path):
    (script := tmp_path / "product.py").write_text(ON_AMD)
    install("rocprofv3", ROCPROFV3)
    assert cli("record", "-o", tmp_path / "capture", "--", torch_python, script).code == 0
    assert places(open_capture(tmp_path / "capture")) == {
        "k": {("aten::mm", None, marked_line(script, "product"))}
    }


@given(st.data())
def test_a_moment_lies_in_the_spans_of_its_stack(data):
    parents = [data.draw(st.integers(0, number)) for number in range(data.draw(st.integers(1, 8)))]
    kept = np.array([data.draw(st.booleans()) for _ in parents])
    frames = np.array([[row + 1, parent, 0, 0, 0, 0] for row, parent in enumerate(parents)])
    calls = data.draw(st.lists(st.tuples(st.integers(0, 1), st.integers(0, len(parents))), max_size=12))
    moments = [(thread, 10 * at + edge, stack) for at, (thread, stack) in enumerate(calls) for edge in (0, 4)]
    spans = frame_spans(frames, kept, *np.array(moments, np.int64).reshape(-1, 3).T).T.tolist()
    for at, (thread, stack) in enumerate(calls):
        wanted = []
        while stack:
            wanted, stack = [stack - 1] * int(kept[stack - 1]) + wanted, parents[stack - 1]
        assert [
            row for row, own, start, end in spans if own == thread and start <= 10 * at + 2 < end
        ] == wanted


@given(st.lists(st.text(max_size=5), max_size=5), st.integers(0, 40))
def test_texts_that_were_cut_short(tmp_path_factory, texts, lost):
    encoded = [text.encode("utf-32-le") for text in texts]
    records = [np.array([id << 3 | 4, len(data)]).tobytes() + data for id, data in enumerate(encoded)]
    path = tmp_path_factory.getbasetemp() / f"texts-{os.getpid()}"
    size = max(sum(map(len, records)) - lost, 0)
    path.write_bytes(b"".join(records)[:size])
    whole = int((np.cumsum([*map(len, records)]) <= size).sum())
    assert [*spool_files.texts(path).values()] == texts[:whole]
