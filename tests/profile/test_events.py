"""What each reader takes from its format besides the kernels."""

import json
import sqlite3
import struct
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelscope import InputError, analyze, list_gemms, open_capture
from kernelscope.core.gemm import dense_gemm
from kernelscope.profile import events
from kernelscope.profile.capture import (
    DISPATCHES,
    gemm_of_dispatches,
    make_table,
    read_capture,
    write_capture,
)
from kernelscope.profile.nesting import Moments, enclosing, launch_calls

from support.profiles import launch, write_rows
from support.traces import (
    JAX,
    NSYS_CSV,
    ROCPROF_JSON,
    XPLANE,
    call,
    copy,
    event,
    flow,
    frame,
    kernel,
    operator,
    rank_trace,
    write_nccl_export,
    write_trace,
)


def rows(table, *columns):
    return [tuple(row.values()) for row in table.select(columns).to_pylist()]


@pytest.fixture
def whole_run(tmp_path):
    sizes = {"Collective name": "allgather", "In msg nelems": 5, "Out msg nelems": 20, "Group size": 4}
    trace = [
        event("user_annotation", "ProfilerStep#3", 1, 99),
        frame("a (1)/train.py(12): main", 2, 90),
        frame("<built-in function mm>", 3, 30),
        frame("nn.Module: Linear_7", 4, 20),
        operator("aten::relu", 5, 10, **{"Input Dims": [[2, 3]], "Input type": ["float"]}),
        operator("ReluBackward0", 50, 10, tid=2),
        *flow(1, 5, 50, 2),
        call(6, 1),
        call(70, 2, "hipMemcpyWithStream", size="2560"),
        kernel("ncclDevKernel", 30, 5, dtype="BFloat16", **sizes),
        kernel("relu", 12, 3, 1),
        copy("Memcpy HtoD (Host -> Device)", 75, 2, 2),
        copy("Memcpy DtoH (Device -> Pageable)", 80, 2, bytes=4),
        copy("Memset (Device)", 90, 1, bytes=8),
        event("overhead", "Activity Buffer Request", 40, 2),
        event("overhead", "Lazy Function Loading", 44, 2),
    ]
    return open_capture(write_trace(tmp_path / "t", trace, distributedInfo={"rank": 2, "world_size": 4}))


def test_a_pytorch_trace(whole_run):
    assert rows(whole_run.dispatches, "id", "kernel") == [(0, "relu"), (1, "ncclDevKernel")]
    assert rows(whole_run.copies, "kind", "bytes", "pageable") == [
        ("HtoD", 2560, None),
        ("DtoH", 4, True),
        ("memset", 8, False),
    ]
    assert rows(whole_run.api_calls, *events.API_CALLS.names)[0] == ("cudaLaunchKernel", 6000, 10000, 9, 1, 1)
    assert rows(whole_run.ranges, "name") == [("ProfilerStep#3",)]
    assert rows(whole_run.operators, "shapes", "types", "forward") == [
        ("[[2,3]]", '["float"]', None),
        (None, None, 0),
    ]
    assert rows(whole_run.modules, "name") == [("Linear",)]
    assert rows(whole_run.frames, "file", "line", "name") == [("a (1)/train.py", 12, "main")]
    assert rows(whole_run.collectives, *events.COLLECTIVES.names) == [(1, "allgather", 40, 4)]
    assert rows(whole_run.ranks, *events.RANKS.names) == [(2, 4, 9)]
    assert rows(whole_run.overhead, "name") == [("Activity Buffer Request",)]


def test_the_tables_are_stored(whole_run, tmp_path):
    write_capture(whole_run, tmp_path / "c")
    stored = read_capture(tmp_path / "c")
    for name in ("copies", "api_calls", "ranges", "operators", "modules", "frames", "collectives", "ranks"):
        assert getattr(stored, name).to_pylist() == getattr(whole_run, name).to_pylist()
    assert stored.whole_graphs is None


def test_none_happened_differs_from_not_recorded(tmp_path):
    capture = open_capture(write_trace(tmp_path / "t", [kernel("k", 1, 1)]))
    assert (len(capture.copies), capture.api_calls, capture.operators, capture.frames) == (
        0,
        None,
        None,
        None,
    )
    assert open_capture(write_rows(tmp_path / "1_kernel_trace.csv", [launch(1)])).copies is None


@pytest.mark.parametrize(("grids", "blocks"), [([8192, 512], [32, 2]), ([256, 3], [256, 3])])
def test_rocm_counts_the_grid_of_an_ext_launch_in_work_items(tmp_path, grids, blocks):
    calls = [
        call(at, at, "hipExtModuleLaunchKernel", grid=[x, 1, 1], block=[256, 1, 1])
        for at, x in enumerate(grids)
    ]
    capture = open_capture(write_trace(tmp_path / "t", [*calls, kernel("k", 9, 1, 0), kernel("k", 11, 1, 1)]))
    assert capture.dispatches["grid_x"].to_pylist() == blocks


def test_nsight_systems(shared_data):
    capture = open_capture(shared_data / "profiles/nsys/h100_2gpu.sqlite.gz")
    copies = rows(capture.copies, "device", "kind", "pageable", "bytes")
    assert sum(row[3] for row in copies if row[:3] == (0, "HtoD", False)) == 25_475_252_224
    assert (len(copies), len(capture.api_calls), capture.overhead) == (904 + 22, 5796, None)
    assert "cudaStreamSynchronize" in capture.api_calls["name"].to_pylist()
    assert capture.operators["name"].to_pylist().count("aten::copy_") == 1184


def test_rpd(shared_data):
    capture = open_capture(shared_data / "profiles/rpd/matmul.rpd")
    assert rows(capture.copies, "kind", "bytes")[0] == ("HtoD", 2_000_000_000)
    assert (len(capture.copies), len(capture.api_calls), len(capture.overhead)) == (56, 120, 4)


def test_rocprofv3_csv(tmp_path):
    times = {"Correlation_Id": 3, "Start_Timestamp": 10, "End_Timestamp": 20}
    host = {"Domain": "any", "Process_Id": 7, "Thread_Id": 8, **times}
    agents = {"Source_Agent_Id": "Agent 2", "Destination_Agent_Id": "Agent 0"}
    write_rows(tmp_path / "7_kernel_trace.csv", [launch(1)])
    write_rows(
        tmp_path / "7_memory_copy_trace.csv", [{"Direction": "MEMORY_COPY_DEVICE_TO_HOST", **agents, **times}]
    )
    write_rows(tmp_path / "7_hip_api_trace.csv", [{"Function": "hipMemcpy", **host}])
    write_rows(tmp_path / "7_marker_api_trace.csv", [{"Function": "step 1", **host}])
    for path in (tmp_path, tmp_path / "7_kernel_trace.csv"):
        capture = open_capture(path)
        assert rows(capture.copies, "kind", "device", "bytes", "correlation") == [("DtoH", 2, None, 3)]
        assert rows(capture.api_calls, "name", "process", "thread") == [("hipMemcpy", 7, 8)]
        assert rows(capture.ranges, "name", "start_ns") == [("step 1", 10)]


def test_rocpd(tmp_path):
    with closing(sqlite3.connect(tmp_path / "1_results.db")) as database:
        database.executescript("""
            CREATE VIEW kernels AS SELECT 1 dispatch_id, 'k' name, 30 start, 40 "end", 9 pid, 2 agent_abs_index;
            CREATE VIEW memory_copies AS SELECT 'MEMORY_COPY_HOST_TO_DEVICE' name, 10 start, 20 "end", 9 pid,
                64 size, 0 src_agent_abs_index, 2 dst_agent_abs_index, 5 stack_id;
            CREATE TABLE regions (category, name, start, "end", pid, tid, stack_id, extdata);
            INSERT INTO regions VALUES ('HIP_RUNTIME_API_EXT', 'hipMemcpy', 5, 25, 9, 9, 5, '{}'),
                ('MARKER_CORE_RANGE_API', 'roctxThreadRangeA', 1, 50, 9, 9, 4, '{"message": "step"}');
        """)
    for path in (tmp_path, tmp_path / "1_results.db"):
        capture = open_capture(path)
        assert rows(capture.copies, "kind", "device", "bytes", "correlation") == [("HtoD", 2, 64, 5)]
        assert rows(capture.api_calls, "name", "correlation") == [("hipMemcpy", 5)]
        assert rows(capture.ranges, "name") == [("step",)]


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 30), st.integers(0, 30)), max_size=25))
def test_the_innermost_event_is_the_last_to_start(spans):
    threads, starts, lengths = np.array(spans, np.int64).reshape(-1, 3).T
    table = make_table(events.RANGES, {"thread": threads, "start_ns": starts, "end_ns": starts + lengths})
    times = np.arange(62)
    found = enclosing(table, Moments(np.full(62, -1), np.ones(62, np.int64), times))[0]
    for time, row in zip(times, found, strict=True):
        around = [
            (start, -length) for thread, start, length in spans if thread and start <= time < start + length
        ]
        assert ((starts[row], -lengths[row]) if row >= 0 else None) == max(around, default=None)


def test_a_correlation_id_belongs_to_its_process():
    calls = make_table(events.API_CALLS, {"correlation": [5, 5, 6, None], "process": [1, 2, 2, 2]})
    work = {"correlation": [5, 6, None], "process": [2, 1, 2]}
    assert launch_calls(make_table(DISPATCHES, work), calls).tolist() == [1, -1, -1]
    del work["process"]
    assert launch_calls(make_table(DISPATCHES, work), calls).tolist() == [-1, 2, -1]


def test_rocprofv3_json(tmp_path):
    (tmp_path / "f").write_text(json.dumps(ROCPROF_JSON))
    capture = open_capture(tmp_path / "f")
    assert rows(capture.dispatches, "kernel", "device", "grid_x", "registers", "end_ns") == [
        ("k.kd", 2, 16, 8, 80)
    ]
    assert rows(capture.copies, "kind", "device", "bytes") == [("HtoD", 2, 64)]
    assert rows(capture.api_calls, "name", "process", "thread", "correlation") == [("hipMemcpy", 7, 8, 2)]
    assert (rows(capture.ranges, "name"), capture.info.environment.gpus[0].arch) == ([("step",)], "gfx950")


def test_jax(tmp_path):
    capture = open_capture(write_trace(tmp_path / "t", JAX))
    columns = ("kernel", "device", "stream", "correlation", "grid_x", "registers", "shared_bytes")
    assert rows(capture.dispatches, *columns) == [("fusion", 3, 13, 4, 64, 16, 5)]
    assert rows(capture.copies, "kind", "device", "bytes", "pageable") == [("HtoD", 3, 8, True)]


def test_jax_xplane(tmp_path):
    (folder := tmp_path / "plugins/profile/today").mkdir(parents=True)
    (folder / "host.xplane.pb").write_bytes(XPLANE)
    for path in (tmp_path, folder / "host.xplane.pb"):
        capture, analysis = open_capture(path), analyze(path)
        assert rows(capture.dispatches, "kernel", "device", "stream", "start_ns", "end_ns", "registers") == [
            ("fusion_1", 3, 13, 10_001, 18_001, 16),
            ("old", 3, 13, 40_000, 41_000, None),
        ]
        assert rows(capture.copies, "kind", "device", "bytes") == [("HtoD", 3, 64)]
        assert (rows(capture.ranges, "name"), len(capture.api_calls)) == ([("step 0",)], 2)
        assert [one.name for one in (*analysis.operators, *analysis.modules)] == ["dot", "jit_f"]
    (folder / "host.xplane.pb").write_bytes(XPLANE[:-9])
    with pytest.raises(InputError, match="truncated or damaged"):
        open_capture(tmp_path)
    (folder / "other.xplane.pb").write_bytes(XPLANE)
    with pytest.raises(InputError, match="2 profiles of JAX"):
        open_capture(tmp_path)


@given(place=st.integers(0, len(XPLANE) - 1), noise=st.binary(min_size=1, max_size=2))
def test_a_damaged_xplane_gets_a_message_or_a_result(tmp_path, place, noise):
    (tmp_path / "f").write_bytes(XPLANE[:place] + noise + XPLANE[place + len(noise) :])
    try:
        outcome = analyze(tmp_path / "f").dispatch_count > 0
    except InputError as error:
        outcome = str(tmp_path) in str(error)
    assert outcome


def test_nccls_message_sizes_from_nsys(tmp_path):
    path = write_nccl_export(tmp_path / "f")
    assert rows(open_capture(path).collectives, "dispatch", "name", "bytes", "group_size") == [
        (0, "allreduce", 1000, 4),
        (1, "allgather", 4 * 2000, 4),
        (2, "sendrecv", 3000, 4),
    ]
    assert [one.bus_gb_per_s for one in analyze(path).collectives] == [30, 120, 60]
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("DELETE FROM NVTX_EVENTS WHERE text = 'ncclCommInitRank'")
    assert rows(open_capture(path).collectives, "bytes", "group_size") == [
        (1000, None),
        (None, None),
        (3000, None),
    ]


def test_a_schema_with_a_stray_byte_is_called_damaged(tmp_path):
    path = write_nccl_export(tmp_path / "f")
    path.write_bytes(path.read_bytes().replace(b"CREATE TABLE", b"CREATE T\xbcBLE"))
    with pytest.raises(InputError, match="damaged SQLite file"):
        open_capture(path)


@settings(max_examples=25)
@given(payload=st.binary(max_size=20), size=st.integers(0, 2**64 - 1), schema=st.integers(1, 3))
def test_any_nvtx_payload_is_read(tmp_path, payload, size, schema):
    (tmp_path / "f").unlink(missing_ok=True)
    with closing(sqlite3.connect(write_nccl_export(tmp_path / "f"))) as database, database:
        data = struct.pack("<4Q", 1, schema, size, 0) + payload
        database.execute("UPDATE NVTX_EVENTS SET binaryData = ?", [data])
    assert [one.bytes is None or one.bytes >= 0 for one in analyze(tmp_path / "f").collectives] == [True] * 3


@pytest.mark.parametrize("datatype", ["9", "ncclBfloat16"])
def test_rccls_message_sizes_from_rocprofv3(tmp_path, datatype):
    whole = json.loads(json.dumps(ROCPROF_JSON).replace("k.kd", "rcclGenericKernel"))
    [process] = whole["rocprofiler-sdk-tool"]
    process["strings"]["buffer_records"].append({"operations": ["ncclAllReduce"]})
    arguments = [{"name": "count", "value": "500"}, {"name": "datatype", "value": datatype}]
    own = {"kind": 2, "correlation_id": {"internal": 3}, "args": arguments}
    process["buffer_records"]["rccl_api"] = [process["buffer_records"]["hip_api"][0] | own]
    (tmp_path / "f").write_text(json.dumps(whole))
    with closing(sqlite3.connect(tmp_path / "db")) as database:
        database.executescript(f"""
            CREATE VIEW kernels AS SELECT 1 dispatch_id, 'rccl' name, 30 start, 40 "end", 9 pid, 5 stack_id;
            CREATE TABLE regions (id, category, name, start, "end", pid, tid, stack_id);
            INSERT INTO regions VALUES (1, 'HIP_RUNTIME_API_EXT', 'hipExtLaunchKernel', 5, 25, 9, 9, 5),
                (2, 'RCCL_API_EXT', 'ncclAllReduce', 1, 28, 9, 9, 4);
            CREATE TABLE region_args (id, name, value);
            INSERT INTO region_args VALUES (2, 'count', '500'), (2, 'datatype', '{datatype}'), (1, 'count', '7');
        """)
    for name in ("f", "db"):
        assert rows(open_capture(tmp_path / name).collectives, "name", "bytes") == [("allreduce", 1000)]


@pytest.mark.parametrize(("unit", "scale", "separator"), [("ns", 1, ","), ("us", 1000, ","), ("ns", 1, ";")])
def test_nsys_stats(tmp_path, unit, scale, separator):
    text = NSYS_CSV.replace("(ns)", f"({unit})").replace(",", separator)
    (tmp_path / "f").write_text(text.replace("*; int", "*, int"))
    capture = open_capture(tmp_path / "f")
    assert rows(capture.dispatches, "id", "kernel", "device", "grid_x", "end_ns") == [
        (0, "scale(float *, int)", 1, 128, 12_000 * scale)
    ]
    assert rows(capture.copies, "kind", "bytes", "pageable") == [
        ("HtoD", 4_000_000, True),
        ("memset", 4000, False),
    ]


@pytest.mark.parametrize(
    "text",
    [NSYS_CSV, json.dumps(ROCPROF_JSON), json.dumps(JAX), json.dumps(rank_trace(0, 9))],
    ids=["nsys", "rocprofv3", "jax", "pytorch"],
)
@given(data=st.data())
def test_damage_gets_a_message_or_a_result(tmp_path, text, data):
    place = data.draw(st.integers(0, len(text)))
    noise = data.draw(st.text('-0123456789",[]{}e.', max_size=3) | st.just("9" * 20))
    (tmp_path / "f").write_text(text[:place] + noise + text[place + data.draw(st.integers(0, 2)) :])
    try:
        outcome = analyze(tmp_path / "f").dispatch_count > 0
    except InputError as error:
        outcome = str(tmp_path) in str(error)
    assert outcome


def test_a_folder_of_ranks(tmp_path, cli):
    for name, rank, waits in (("b", 0, 100), ("a", 1, 30)):
        (tmp_path / f"{name}.json").write_text(json.dumps(rank_trace(rank, waits)))
    capture, analysis = open_capture(tmp_path), analyze(tmp_path)
    assert rows(capture.dispatches, "id", "device", "start_ns")[::2] == [(0, 0, 10_000), (2, 1, 15_000)]
    assert [capture.info.gemms[index].m for index in gemm_of_dispatches(capture)[::2]] == [16, 17]
    assert [(one.device, one.communication_ns) for one in analysis.time_budget] == [(0, 100_000), (1, 30_000)]
    assert [(one.rank, one.last_count, one.waited_ns) for one in analysis.ranks] == [
        (0, 0, 70_000),
        (1, 1, 0),
    ]
    assert [(one.name, one.total_ns, one.calls) for one in analysis.operators] == [("aten::mm", 270_000, 2)]
    assert sorted(row.gemm.m for row in list_gemms(tmp_path).gemms) == [16, 17]
    assert "waited for the last" in cli("analyze", tmp_path).out
    (tmp_path / "c.json").write_text(json.dumps(rank_trace(1, 30)))
    with pytest.raises(InputError, match="both of rank 1"):
        open_capture(tmp_path)


def gemms_of(tmp_path, name, dims, types):
    product = operator(name, 1, 9, **{"Input Dims": dims, "Input type": types})
    return open_capture(write_trace(tmp_path / "t", [product, call(2, 1), kernel("k", 9, 1, 1)])).info.gemms


def test_gemms_with_a_bias_an_addend_or_scales(tmp_path):
    plain, factors = dense_gemm(16, 8, 4, "f32"), [[8, 4], [4, 16]]
    [biased], [added] = (
        gemms_of(tmp_path, "aten::addmm", [c, *factors], ["float"] * 3) for c in ([16], [8, 16])
    )
    assert (biased.label, added.label) == (f"{plain.label} +bias", f"{plain.label} +beta")
    types = ["c10::Float8_e5m2", "c10::Float8_e4m3fn", "float", "float", ""]
    [fp8] = gemms_of(tmp_path, "aten::_scaled_mm", [*factors, [8, 1], [], []], types)
    assert (fp8.a_type, fp8.b_type, fp8.scale_a, fp8.scale_b) == ("f8e4m3", "f8e5m2", "scalar", "vector")


def test_a_gemm_follows_the_launch_call_and_not_an_old_external_id(tmp_path):
    def named(id, **more):
        return {"External id": id, **more}

    shapes = {"Input Dims": [[8, 4], [4, 16]], "Input type": ["float"] * 2}
    trace = [operator("aten::mm", 1, 9, **named(5, **shapes)), operator("aten::relu", 20, 9, **named(6))]
    trace += [
        call(2, 4),
        kernel("mm", 9, 1, 4, **named(4)),
        call(22, 5),
        kernel("relu", 30, 1, 5, **named(5)),
    ]
    trace += [kernel("no call", 40, 1, **named(5))]
    assert gemm_of_dispatches(open_capture(write_trace(tmp_path / "t", trace))).tolist() == [0, -1, -1]
