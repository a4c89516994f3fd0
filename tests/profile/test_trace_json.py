"""Traces as PyTorch really writes them."""

import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelscope import InputError, analyze, open_capture
from kernelscope.profile.readers import trace_json

from support.traces import H100, frame, kernel, write_trace

KERNELS = [kernel(f"k{at}", 10 * at + 1, 5, grid=[at, 1, 1]) for at in range(6)]


@pytest.mark.parametrize("name", [b'{"size": "big"}(3): f', rb"a\model.py(1): f", b'f("a")\n(1): g', b"\x01"])
@pytest.mark.parametrize("place", [0, 3, 6])
def test_a_malformed_event_costs_only_itself(tmp_path, name, place):
    path = write_trace(
        tmp_path / "t", [*KERNELS[:place], frame("NAME", 1, 1), *KERNELS[place:]], traceName="NAME"
    )
    path.write_bytes(path.read_bytes().replace(b"NAME", name))
    analysis = analyze(path)
    assert (analysis.dispatch_count, analysis.gpus[0].arch) == (6, "sm_90")
    assert analysis.notes == ["Left out: 1 malformed event of the trace."]


def test_a_decimal_comma_or_a_stray_byte_costs_nothing(tmp_path):
    path = write_trace(tmp_path / "t", [kernel("NAME", 1.5, 2.25, grid=[1, 2, 3], share=0.5)] * 2)
    path.write_bytes(path.read_bytes().replace(b"NAME", b"k\xf0").replace(b".", b","))
    capture = open_capture(path)
    assert (
        capture.dispatches.select(["kernel", "end_ns", "grid_y"]).to_pylist()
        == [{"kernel": "k\ufffd", "end_ns": 3750, "grid_y": 2}] * 2
    )
    assert not capture.info.notes


def test_kernels_with_no_timestamps_are_counted_apart(tmp_path):
    analysis = analyze(
        write_trace(tmp_path / "t", [kernel("k", 0, 0), kernel("k", 900, 10), kernel("k", 950, 10)])
    )
    time = analysis.kernels[0].metrics["duration"]
    assert (analysis.dispatch_count, time.count, time.min) == (3, 2, 10_000)
    assert "1 dispatches have no valid duration" in analysis.notes[0]


@given(
    names=st.lists(
        st.text('{}[],:"\\ ph', max_size=12) | st.just('}, {"ph": "X"}], "'), min_size=1, max_size=6
    ),
    piece=st.integers(1, 400),
    layout=st.fixed_dictionaries({"indent": st.sampled_from([None, 1]), "sort_keys": st.booleans()}),
)
def test_pieces_may_end_anywhere(tmp_path, names, piece, layout):
    events = [kernel(name, at + 1, 1, nested=[{"a": 1}, {"b": [{}]}]) for at, name in enumerate(names)]
    (tmp_path / "t").write_text(json.dumps({"traceEvents": events, "deviceProperties": [H100] * 2}, **layout))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trace_json, "PIECE_BYTES", piece)
        capture = open_capture(tmp_path / "t")
    assert capture.dispatches["kernel"].to_pylist() == names
    assert (len(capture.info.environment.gpus), capture.info.notes) == (2, ())


def test_a_cut_trace_is_refused(tmp_path):
    content = write_trace(tmp_path / "t", KERNELS).read_bytes()
    for length in range(len(content) - 200, len(content) - 1):
        (tmp_path / "t").write_bytes(content[:length])
        with pytest.raises(InputError, match="truncated"):
            open_capture(tmp_path / "t")


def test_memory_follows_the_events_and_not_the_file(tmp_path):
    path = write_trace(tmp_path / "t", [*[frame("a.py(1): " + "f" * 4000, 1, 1)] * 8000, *KERNELS])
    open_capture(write_trace(tmp_path / "imports", KERNELS))
    tracemalloc.start()
    try:
        assert len(open_capture(path).frames) == 8000
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 3
    finally:
        tracemalloc.stop()
