"""Adds a report's code and samples to the Capture of its metrics."""

import hashlib
from collections import defaultdict, deque
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa

from kernelscope.core.atomic import write_atomic
from kernelscope.core.errors import KernelscopeError
from kernelscope.core.files import cache_folder
from kernelscope.profile.capture import DISPATCHES, Capture, make_table, with_notes
from kernelscope.profile.events import SAMPLES
from kernelscope.profile.readers.ncu_blocks import IDENTITY, read_launches

_DROPPED = "smsp__pcsamp_dropped_bytes"


def with_code_and_samples(capture: Capture, report: Path, folder: Path | None = None) -> Capture:
    """Add them, or a note on why not. The cubins go into `folder`, by default one of the cache."""
    try:
        return _joined(capture, report, folder or cache_folder("reports"))
    except (KernelscopeError, OverflowError) as why:
        return with_notes(capture, [f"The report's code and samples were not read: {why}."])


def _joined(capture: Capture, report: Path, folder: Path) -> Capture:
    @cache
    def stored(cubin: bytes) -> Path:
        path = folder / f"{hashlib.sha256(cubin).hexdigest()[:16]}.cubin"
        if not path.is_file():
            write_atomic(path, cubin)
        return path

    count, kernels = len(capture.dispatches), capture.dispatches["kernel"].to_pylist()
    values = capture.counters.read(
        [name for name in (*IDENTITY, _DROPPED) if name in capture.counters.replay]
    )
    columns = [np.nan_to_num(values.get(name, np.zeros(count))).tolist() for name in IDENTITY]
    rows: dict[tuple[float, ...], deque[int]] = defaultdict(deque)
    for row, identity in enumerate(zip(*columns, strict=True)):
        rows[identity].append(row)
    names: list[str | None] = [None] * count
    code, symbols, tables, unmatched = {}, {}, [], 0
    for launch in read_launches(report):
        if not rows[launch.identity]:
            unmatched += 1
            continue
        row = rows[launch.identity].popleft()
        if launch.cubin:
            path = stored(launch.cubin)
            names[row], code[path.name], symbols[path.name, kernels[row]] = path.name, path, launch.symbol
        if launch.samples is not None:
            found = dict(zip(("address", "reason", "count"), zip(*launch.samples, strict=True), strict=False))
            tables.append(make_table(SAMPLES, {"row": [row] * len(launch.samples), **found}))
    notes = [f"The code and samples of {unmatched:,} launches fit no dispatch."] if unmatched else []
    if dropped := np.count_nonzero(np.nan_to_num(values.get(_DROPPED, 0))):
        notes.append(f"Nsight Compute's buffer overflowed in {dropped:,} launches, which lack some samples.")
    column = pa.array(names, pa.string()).dictionary_encode()
    return replace(
        with_notes(capture, notes),
        dispatches=capture.dispatches.set_column(DISPATCHES.get_field_index("code"), "code", column),
        code=code,
        symbols=symbols,
        samples=pa.concat_tables(tables).unify_dictionaries().combine_chunks() if tables else None,
    )
