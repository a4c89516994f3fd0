"""An output folder of `optimize` that holds code."""

import shutil
from dataclasses import replace

import pyarrow as pa

from kernelscope.optimization.example import RECORDED
from kernelscope.profile.capture import DISPATCHES, read_capture, write_capture
from kernelscope.profile.summary import rank_kernels

from support.gpu_code import compile_cuda


def demo_run(folder):
    """The bundled run, with a kernel of ours in the place of its costliest."""
    shutil.copytree(RECORDED, folder, dirs_exist_ok=True)
    (folder / "ours.cubin").write_bytes(compile_cuda())
    capture = read_capture(RECORDED / "capture")
    costliest = rank_kernels(capture.dispatches)[0][0].name
    rows = [
        row | {"kernel": "rows", "code": "ours.cubin"} if row["kernel"] == costliest else row
        for row in capture.dispatches.to_pylist()
    ]
    code = {**capture.code, "ours.cubin": folder / "ours.cubin"}
    write_capture(
        replace(capture, dispatches=pa.Table.from_pylist(rows, DISPATCHES), code=code), folder / "capture"
    )
    return folder
