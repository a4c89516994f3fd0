"""Small profiles in other tools' formats, made for tests."""

import csv

import numpy as np

from kernelscope.core.environment import Environment
from kernelscope.core.gemm import dense_gemm
from kernelscope.profile.capture import (
    DISPATCHES,
    GEMM_CALLS,
    Capture,
    CaptureInfo,
    make_table,
    write_capture,
)
from kernelscope.profile.counters import counters_in_memory

SYSINFO = {
    "gpu_model": "MI300X",
    "gpu_arch": "gfx942",
    "cu_per_gpu": 304,
    "max_sclk": 2100,
    "max_mclk": 1300,
    "num_xcd": 8,
    "num_hbm_channels": 128,
    "total_l2_chan": 128,
}


def write_rows(path, rows, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as out:
        writer = csv.DictWriter(out, list(rows[0]), **options)
        writer.writeheader()
        writer.writerows(rows)
    return path


def launch(id, kernel="k", *, gpu=0, grid=1024, ns=1000, run=0, **counters):
    """A row of a wide table."""
    start = 13386742234691895 + run * 10**9 + id * 10**6
    identity = {"Dispatch_ID": id, "Kernel_Name": kernel, "GPU_ID": gpu, "Grid_Size": grid}
    return {
        **identity,
        "Workgroup_Size": 256,
        **counters,
        "Start_Timestamp": start,
        "End_Timestamp": start + ns,
    }


def long_rows(rows):
    """The same launches with a row a counter."""
    identity = launch(0).keys()
    return [
        {**{key: row[key] for key in identity}, "Counter_Name": name, "Counter_Value": value}
        for row in rows
        for name, value in row.items()
        if name not in identity
    ]


def workload(folder, sysinfo=SYSINFO, **files):
    write_rows(folder / "sysinfo.csv", [sysinfo])
    for name, rows in files.items():
        write_rows(folder / f"{name}.csv", rows)
    return folder


def trace(folder, times, *, info=None, counters=None, gemm_calls=None, **columns):
    """A capture of ours, with the launches end to end."""
    times = np.asarray(times).astype(np.int64)
    ends = np.cumsum(times)
    made = {
        "id": np.arange(len(times)),
        "kernel": ["k"] * len(times),
        "start_ns": ends - times,
        "end_ns": ends,
    }
    capture = Capture(
        info or CaptureInfo(source="test"),
        make_table(DISPATCHES, made | columns),
        counters=counters_in_memory({name: np.asarray(v, float) for name, v in (counters or {}).items()}),
        **({} if gemm_calls is None else {"gemm_calls": gemm_calls}),
    )
    write_capture(capture, folder)
    return folder


def store_capture(folder, dispatches, gpu, code=None, calls=0):
    info = CaptureInfo(
        source="test", environment=Environment(gpus=(gpu,)), gemms=(dense_gemm(8, 8, 8, "f16"),)
    )
    gemm_calls = make_table(GEMM_CALLS, {"id": list(range(calls)), "gemm": [0] * calls})
    write_capture(Capture(info, make_table(DISPATCHES, dispatches), gemm_calls, code or {}), folder)
    return folder
