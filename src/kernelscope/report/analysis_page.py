"""An analysis as one HTML file that works offline."""

import base64
import zlib
from pathlib import Path

import msgspec
import numpy as np

from kernelscope.profile.analysis import Analysis
from kernelscope.profile.arrays import Array
from kernelscope.profile.series import Series
from kernelscope.report.page import write_page

MAX_TABLE_ROWS = 2000


def write_analysis_page(path: Path, analysis: Analysis, series: Series) -> None:
    """Write the page. Its data is packed, so that no text of the user's ever stands in a script."""
    kernels = analysis.kernels[:MAX_TABLE_ROWS]
    columns = {**series.columns, "sample": series.sample}
    data = {
        "analysis": msgspec.structs.replace(analysis, kernels=kernels, dispatches=[], comparison=None),
        "names": {kernel.rank: kernel.display_name[:200] for kernel in analysis.kernels},
        "lanes": series.lanes,
        "columns": {
            name: _pack(values, rising=name in ("id", "start", "sample")) for name, values in columns.items()
        },
        "values": {name: _pack(values) for name, values in series.metrics.items()},
    }
    write_page(
        path,
        "analysis.html",
        analysis=analysis,
        kernels=kernels,
        has_clock=series.has_clock,
        plotted=len(series.columns["id"]),
        data=_deflate(msgspec.json.encode(data)),
    )


def _pack(values: Array, *, rising: bool = False) -> dict[str, object]:
    """Steps between rising values, and the bytes of each place together, deflate far better."""
    numbers = np.diff(values.astype("<f8"), prepend=0) if rising else values.astype("<f4")
    planes = np.ascontiguousarray(numbers).view(np.uint8).reshape(-1, numbers.itemsize).T
    return {"rising": rising, "bytes": _deflate(planes.tobytes())}


def _deflate(content: bytes) -> str:
    return base64.b64encode(zlib.compress(content, 3)).decode()
