import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import kernelscope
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


NEW_TABLE = """
    samples: pa.Table | None = field(default=None, metadata={"schema": pa.schema({"id": pa.int64()})})
"""
USES_IT = """
from dataclasses import replace
from pathlib import Path
import pyarrow as pa
from kernelscope import open_capture
from kernelscope.api.inputs import profile_files
from kernelscope.gemm.captured_calls import one_of_each
from kernelscope.gemm.hipblaslt.logged_calls import add_logged_calls
from kernelscope.profile.capture import write_capture

old, samples = open_capture("c"), pa.table({"id": [3, 4]})
assert old.samples is None
write_capture(add_logged_calls(one_of_each(replace(old, samples=samples))[0], []), Path("c"))
assert open_capture("c").samples == samples
assert Path("c/samples.parquet") in profile_files("c")
write_capture(old, Path("c"))
assert open_capture("c") == old
"""


def test_a_new_table_is_one_line(tmp_path, capture):
    write_capture(capture, tmp_path / "c")
    source = (
        shutil.copytree(Path(kernelscope.__file__).parent, tmp_path / "kernelscope") / "profile/capture.py"
    )
    source.write_text(
        source.read_text().replace("\n    @cached_property", f"{NEW_TABLE}\n    @cached_property", 1)
    )
    subprocess.run([sys.executable, "-c", USES_IT], cwd=tmp_path, check=True)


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
