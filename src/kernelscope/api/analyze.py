"""The kernels and dispatches of a capture."""

from typing import Any

import msgspec
import pyarrow.compute as pc

from kernelscope.core.errors import InputError
from kernelscope.core.files import StrPath
from kernelscope.profile.readers import open_capture
from kernelscope.profile.summary import KernelSummary, summarise_kernels


class Analysis(msgspec.Struct, frozen=True, kw_only=True):
    """What `analyze` found. `dispatches` lists those of the chosen kernel."""

    dispatch_count: int
    kernels: list[KernelSummary]
    dispatches: list[dict[str, Any]]
    partial: bool
    dropped_records: int
    notes: tuple[str, ...]


def analyze(path: StrPath, *, kernel: str | None = None) -> Analysis:
    """Rank a capture's kernels by total time, or only those whose name holds `kernel`."""
    capture = open_capture(path)
    dispatches = capture.dispatches
    if kernel:
        dispatches = dispatches.filter(pc.match_substring(dispatches["kernel"].cast("string"), kernel))
        if not len(dispatches):
            raise InputError(
                f"{path} has no kernel like {kernel!r}. List them with: kernelscope analyze {path}"
            )
    return Analysis(
        dispatch_count=len(dispatches),
        kernels=summarise_kernels(dispatches),
        dispatches=dispatches.to_pylist() if kernel else [],
        partial=capture.info.partial,
        dropped_records=capture.info.dropped_records,
        notes=capture.info.notes,
    )
