import pytest

from kernelscope.core.errors import InputError
from kernelscope.core.gemm import dense_gemm
from kernelscope.profile.busy import added_time, busy_time
from kernelscope.profile.capture import (
    DISPATCHES,
    GEMM_CALLS,
    Capture,
    CaptureInfo,
    make_table,
    read_capture,
    write_capture,
)


@pytest.fixture
def capture():
    dispatches = {
        "id": [0, 1, 2],
        "kernel": ["gemm", "reduce", "gemm"],
        "start_ns": [0, 80, 50],
        "end_ns": [100, 130, 200],
        "stream": [7, 7, 8],
        "gemm_call": [5, 5, None],
    }
    return Capture(
        CaptureInfo(source="test", gemms=(dense_gemm(8, 8, 8, "f32"),)),
        make_table(DISPATCHES, dispatches),
        make_table(GEMM_CALLS, {"id": [5], "gemm": [0]}),
    )


def test_round_trip(tmp_path, capture):
    write_capture(capture, tmp_path / "c")
    assert read_capture(tmp_path / "c") == capture


def test_overlap_is_counted_once(capture):
    assert list(added_time(capture.dispatches)) == [100, 30, 150]
    assert busy_time(capture.dispatches) == 200


def test_gemm_time_is_that_of_its_dispatches(tmp_path, capture, cli):
    write_capture(capture, tmp_path / "c")
    [gemm] = cli("gemm", "list", tmp_path / "c", "--json").json["gemms"]
    assert (gemm["calls"], gemm["total_ns"], gemm["measured"]) == (1, 130, True)


def test_analyze_ranks_kernels(tmp_path, capture, cli):
    write_capture(capture, tmp_path / "c")
    kernels = cli("analyze", tmp_path / "c", "--json").json["kernels"]
    assert [(kernel["name"], kernel["dispatch_count"]) for kernel in kernels] == [("gemm", 2), ("reduce", 1)]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("dispatches.parquet", "PAR1", "missing or damaged"),
        ("capture.json", "{", "damaged capture"),
        ("capture.json", '{"format": "kernelscope.capture", "version": 99}', "Upgrade"),
    ],
)
def test_damage_is_named(tmp_path, capture, name, content, message):
    write_capture(capture, tmp_path / "c")
    (tmp_path / "c" / name).write_text(content)
    with pytest.raises(InputError, match=message):
        read_capture(tmp_path / "c")
