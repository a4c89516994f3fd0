"""Small PyTorch traces, made for tests. Times are in microseconds."""

import json
import sqlite3
import struct
from contextlib import closing

H100 = {"name": "NVIDIA H100 80GB HBM3", "numSms": 132}


def event(cat, name, ts, dur, tid=1, **args):
    return {"ph": "X", "cat": cat, "name": name, "pid": 9, "tid": tid, "ts": ts, "dur": dur, "args": args}


def kernel(name, ts, dur, correlation=None, **args):
    return event("kernel", name, ts, dur, **{"device": 0, "stream": 7, "correlation": correlation} | args)


def copy(name, ts, dur, correlation=None, **args):
    return kernel(name, ts, dur, correlation, **args) | {"cat": "gpu_memcpy"}


def call(ts, correlation, name="cudaLaunchKernel", dur=4, tid=1, **args):
    return event("cuda_runtime", name, ts, dur, tid, correlation=correlation, **args)


def operator(name, ts, dur, tid=1, **args):
    return event("cpu_op", name, ts, dur, tid, **args)


def frame(name, ts, dur):
    return event("python_function", name, ts, dur)


def flow(id, forward_ts, backward_ts, backward_tid):
    ends = (("s", forward_ts, 1), ("f", backward_ts, backward_tid))
    return [{"ph": ph, "cat": "fwdbwd", "id": id, "pid": 9, "tid": tid, "ts": ts} for ph, ts, tid in ends]


def write_trace(path, events, **keys):
    path.write_text(json.dumps({"deviceProperties": [H100], "traceEvents": events} | keys))
    return path


def rank_trace(rank, waits):
    """A GEMM of the rank's own size, then an all-reduce. All ranks have the same pid, ids and GPU number."""
    facts = {"Collective name": "allreduce", "In msg nelems": 8, "dtype": "Float", "Group size": 2}
    shapes = {"Input Dims": [[8, 4], [4, 16 + rank]], "Input type": ["float"] * 2}
    events = [operator("aten::mm", 1, 9, **shapes), call(2, 1), kernel("mm", 10, 200 - waits, 1)]
    events += [call(20, 2), kernel("ncclKernel", 210 - waits, waits, 2, **facts)]
    keys = {"distributedInfo": {"rank": rank, "world_size": 2}, "baseTimeNanoseconds": 10**18 + 5000 * rank}
    return {"traceEvents": events, **keys}


def _of_jax(name, ts, **args):
    return {"ph": "X", "pid": 1, "tid": 13, "name": name, "ts": ts, "dur": 8, "args": args}


JAX = [
    _of_jax(
        "fusion",
        10,
        correlation_id="4",
        kernel_details="regs:16 static_shared:2 dynamic_shared:3 grid:64,1,1",
    ),
    _of_jax("MemcpyH2D", 20, memcpy_details="kind_src:pageable kind_dst:device size:8 dest:0 async:1"),
    _of_jax("jit_step", 5, hlo_module="jit_step"),
    {"ph": "M", "pid": 1, "name": "process_name", "args": {"name": "/device:GPU:3"}},
    {},
]


def _message(*fields):
    """Encode protobuf fields, each a number and its value."""

    def varint(number):
        return bytes([number & 127 | 128]) + varint(number >> 7) if number > 127 else bytes([number])

    return b"".join(
        varint(number << 3) + varint(value)
        if isinstance(value, int)
        else varint(number << 3 | 2) + varint(len(value)) + value
        for number, value in fields
    )


def _plane(name, line, events):
    """An event is a name, its start and length in ps, and its stats. A stat's text is stored by reference."""
    texts = sorted(
        {one for *_, stats in events for pair in stats.items() for one in pair if isinstance(one, str)}
    )

    def stat(key, value):
        own = (7, 1 + texts.index(value)) if isinstance(value, str) else (3, value)
        return 4, _message((1, 1 + texts.index(key)), own)

    def names(field, names):
        entries = enumerate((name.encode() for name in names), 1)
        return [(field, _message((1, id), (2, _message((1, id), (2, name))))) for id, name in entries]

    encoded = (
        (4, _message((1, id), (2, start), (3, length), *(stat(*pair) for pair in stats.items())))
        for id, (_, start, length, stats) in enumerate(events, 1)
    )
    lines = (3, _message((1, line), (3, 17 * 10**17), *encoded))
    return 1, _message((2, name), lines, *names(4, (one[0] for one in events)), *names(5, texts))


_COPY = {"correlation_id": 5, "memcpy_details": "kind:Unknown size:64 dest:2 async:1"}
XPLANE = _message(
    _plane(
        b"/device:GPU:3",
        13,
        [
            (
                "fusion_1",
                10_001_000,
                8_000_000,
                {"correlation_id": 4, "kernel_details": "regs:16 grid:64,1,1"},
            ),
            ("CopyHostToDevice", 30_000_000, 2_000_000, _COPY),
            (
                "old",
                40_000_000,
                1_000_000,
                {"kernel_details": "regs:2191500840 static_shared:32462 grid:2,1,1"},
            ),
        ],
    ),
    _plane(
        b"/host:CPU",
        7,
        [
            ("train", 1_000_000, 50_000_000, {"step_num": 0}),
            (
                "hipLaunch",
                2_000_000,
                3_000_000,
                {"correlation_id": 4, "hlo_op": "dot.1", "hlo_module": "jit_f"},
            ),
            ("CopyHostToDevice", 25_000_000, 3_000_000, _COPY),
        ],
    ),
)


def write_nccl_export(path):
    """An export of nsys: an all-reduce, then an all-gather and a send with its receive, each in a group."""

    def payload(schema, form, *values):
        size = struct.calcsize(form)
        return struct.pack("<4Q", 1, schema, size, 32 + size) + struct.pack(form, *values)

    ranges = [("ncclCommInitRank", 1, payload(1, "<Qi", 2**63 + 5, 4))]
    for start, names in (
        (100, ["AllReduce"]),
        (200, ["(", "AllGather", ")"]),
        (300, ["(", "Send", "Recv", ")"]),
    ):
        for at, name in enumerate(names):
            word = {"(": "GroupStart", ")": "GroupEnd"}.get(name)
            data = None if word else payload(2, "<QQ", 2**63 + 5, 10 * start)
            ranges.append((f"nccl{word or name}", start + 10 * at, data))
    process = 9 << 24
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript(f"""
            CREATE TABLE StringIds AS SELECT 1 id, 'ncclDevKernel_Generic' value UNION SELECT 2, 'cuLaunchKernelEx';
            CREATE TABLE NVTX_PAYLOAD_SCHEMA_ENTRIES (schemaId, name, "offset");
            INSERT INTO NVTX_PAYLOAD_SCHEMA_ENTRIES VALUES (1, 'NCCL communicator ID', NULL), (1, 'No. of ranks', 8),
                (2, 'NCCL communicator ID', NULL), (2, 'Message size [bytes]', 8);
            CREATE TABLE NVTX_EVENTS (text, start, binaryData, "end", textId, eventType, globalTid);
            CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME AS SELECT column1 start, column1 + 2 "end", 2 nameId,
                {process + 3} globalTid, column1 correlationId FROM (VALUES (102), (222), (332), (400));
            CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL AS SELECT start + 20 start, start + 70 "end", 1 shortName,
                0 deviceId, {process} globalPid, correlationId FROM CUPTI_ACTIVITY_KIND_RUNTIME;
        """)
        rows = ((name, start, data, start + 8, None, 59, process + 3) for name, start, data in ranges)
        database.executemany("INSERT INTO NVTX_EVENTS VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
    return path


def training_trace(relu="relu"):
    """Four steps. In each, `.item()` at train.py:30 waits for a long kernel, and the GPU then runs dry."""
    events = []
    for step in range(4):
        at, id = 1000 + 2000 * step, 10 * step
        events += [
            event("user_annotation", f"ProfilerStep#{step}", at, 1990),
            frame("train.py(10): step", at, 1990),
        ]
        events += [frame("nn.Module: Net_0", at + 1, 90), frame("model.py(5): forward", at + 2, 85)]
        events += [
            frame("nn.Module: Linear_0", at + 3, 30),
            operator("aten::mm", at + 5, 20),
            call(at + 10, id),
        ]
        events += [kernel("gemm", at + 20, 1200, id), frame("train.py(30): log_loss", at + 100, 1200)]
        events += [operator("aten::item", at + 101, 1150), call(at + 105, id + 1, "cudaMemcpyAsync")]
        events += [copy("Memcpy DtoH (Device -> Pinned)", at + 1220, 2, id + 1, bytes=4)]
        events += [call(at + 110, id + 2, "cudaStreamSynchronize", 1120)]
        events += [frame("nn.Module: ReLU_0", at + 1590, 30), operator("aten::relu", at + 1595, 20)]
        events += [call(at + 1600, id + 3), kernel(relu, at + 1610, 400, id + 3)]
    return events


NSYS_CSV = """Processing [report.sqlite] with [cuda_gpu_trace.py]...
Start (ns),Duration (ns),CorrId,GrdX,GrdY,GrdZ,BlkX,BlkY,BlkZ,Reg/Trd,Bytes (MB),SrcMemKd,DstMemKd,Device,Strm,Name
500,900,1,,,,,,,,4.000,Pageable,Device,NVIDIA A100 (1),7,[CUDA memcpy Host-to-Device]
1500,100,2,,,,,,,,0.004,Device,,NVIDIA A100 (1),7,[CUDA memset]
2000,10000,3,128,1,1,256,1,1,32,,,,NVIDIA A100 (1),7,"scale(float *, int)"
"""


def _record(kind, operation, id, start, end, **more):
    times = {"start_timestamp": start, "end_timestamp": end}
    return {
        "kind": kind,
        "operation": operation,
        "thread_id": 8,
        "correlation_id": {"internal": id},
        **times,
        **more,
    }


_DISPATCH = {"agent_id": {"handle": 71}, "kernel_id": 5, "dispatch_id": 1}
_SIZES = {"workgroup_size": {"x": 256, "y": 1, "z": 1}, "grid_size": {"x": 4096, "y": 1, "z": 1}}
_AGENTS = {"src_agent_id": {"handle": 70}, "dst_agent_id": {"handle": 71}}
ROCPROF_JSON = {
    "rocprofiler-sdk-tool": [
        {
            "metadata": {"pid": 7},
            "agents": [
                {"id": {"handle": 70}, "type": 1, "name": "CPU", "logical_node_id": 0},
                {"id": {"handle": 71}, "type": 2, "name": "gfx950", "logical_node_id": 2},
            ],
            "kernel_symbols": [{"kernel_id": 5, "kernel_name": "k.kd", "arch_vgpr_count": 8}],
            "strings": {
                "buffer_records": [
                    {"operations": ["hipMemcpy"]},
                    {"operations": ["", "MEMORY_COPY_HOST_TO_DEVICE"]},
                ],
                "marker_api": [{"key": 1, "value": "step"}],
            },
            "buffer_records": {
                "kernel_dispatch": [_record(2, 0, 3, 50, 80, dispatch_info=_DISPATCH | _SIZES)],
                "memory_copy": [_record(1, 1, 2, 20, 30, bytes=64, **_AGENTS)],
                "hip_api": [_record(0, 0, 2, 10, 35)],
                "marker_api": [_record(3, 0, 1, 5, 90)],
            },
        }
    ]
}
