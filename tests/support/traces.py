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
