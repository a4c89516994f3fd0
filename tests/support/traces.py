"""Small PyTorch traces, made for tests. Times are in microseconds."""

import json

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
