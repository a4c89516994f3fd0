"""An analysis as files for other programs: CSV, Parquet, SQLite and a Perfetto trace."""

import csv
import io
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq

from kernelscope.binary.demangle import display_name
from kernelscope.core.atomic import atomic_path
from kernelscope.core.errors import KernelscopeError
from kernelscope.core.outputs import Folder
from kernelscope.profile.analysis import Analysis
from kernelscope.profile.arrays import Array, integers
from kernelscope.profile.groups.signals import SIGNAL_METRICS
from kernelscope.profile.metrics.aggregate import Figure
from kernelscope.profile.study import Study

_EVENTS_A_WRITE = 50_000
_TABLE_FILES = ("kernels.csv", "metrics.csv")


def dispatch_table(study: Study, *, for_spreadsheet: bool = False) -> pa.Table:
    """Give a row a dispatch. `NAME.weight` holds the denominators with which metric NAME is pooled."""
    rows = np.sort(study.rows)
    table = study.capture.dispatches.take(rows)
    names = [_as_text(kernel.name) if for_spreadsheet else kernel.name for kernel in study.all_kernels]
    columns = {name: table[name] for name in table.column_names if table[name].null_count < len(table)}
    columns.update(
        id=table["id"],
        kernel=pa.DictionaryArray.from_arrays(
            study.ranks[rows].astype(np.int32), pa.array(names, pa.string())
        ),
        duration_ns=pa.array(study.evaluator.durations[rows], from_pandas=True),
        rank=study.ranks[rows],
        launch=study.launches[rows] + 1,
        group=study.groups[rows],
    )
    for name in study.metrics:
        values = study.evaluator.values(name, rows)
        columns[_as_text(name)] = pa.array(values.value, from_pandas=True)
        if values.weight is not None and (values.weight != 1).any():
            columns[f"{name}.weight"] = pa.array(values.weight, from_pandas=True)
    return pa.table(columns)


def write_csv(study: Study, path: Path) -> None:
    """Write the dispatches as CSV."""
    with atomic_path(path) as draft, draft.open("wb") as out:
        arrow_csv.write_csv(dispatch_table(study, for_spreadsheet=True), out)


def write_parquet(study: Study, path: Path) -> None:
    """Write the dispatches as Parquet."""
    with atomic_path(path) as draft, draft.open("wb") as out:
        pq.write_table(dispatch_table(study), out, compression="zstd")


def check_tables(folder: Path) -> list[Path]:
    """Refuse a folder whose tables are not ours to replace. Gives their paths."""
    Folder(folder).check_writable()
    for name in _TABLE_FILES:
        Folder(folder).check(name, rb"rank,kernel,(dispatch_count|group),")
    return [folder / name for name in _TABLE_FILES]


def write_tables(analysis: Analysis, folder: Path) -> None:
    """Write kernels.csv and metrics.csv."""
    for name, headings, rows in _tables(analysis):
        Folder(folder).write(f"{name}.csv", _as_csv(headings, rows))


def write_database(analysis: Analysis, path: Path) -> None:
    """Write the same two tables as SQLite."""
    with atomic_path(path) as draft:
        try:
            with closing(sqlite3.connect(draft)) as database, database:
                for name, headings, rows in _tables(analysis):
                    columns = ", ".join(f'"{heading}"' for heading in headings)
                    database.execute(f"CREATE TABLE {name} ({columns})")
                    database.executemany(
                        f"INSERT INTO {name} VALUES ({', '.join('?' * len(headings))})", rows
                    )
        except sqlite3.Error as error:
            raise KernelscopeError(f"cannot write {path}: {error}") from None


def _tables(analysis: Analysis) -> Iterator[tuple[str, list[str], Iterable[Sequence[object]]]]:
    """Give a table of kernels, and one of metrics with a row for each kernel, group and metric."""
    kernels = analysis.kernels
    yield (
        "kernels",
        ["rank", "kernel", "dispatch_count", "total_ns", "exclusive_ns", "groups"],
        ([k.rank, k.name, k.dispatch_count, k.total_ns, k.exclusive_ns, len(k.groups)] for k in kernels),
    )
    rows = (
        [
            kernel.rank,
            kernel.name,
            group,
            id,
            name,
            analysis.metrics[name].unit,
            *msgspec.structs.astuple(figure),
        ]
        for kernel in kernels
        for group, figures in [
            ("all", kernel.metrics),
            *((group.number, group.metrics) for group in kernel.groups if len(kernel.groups) > 1),
        ]
        for panel in analysis.panels
        for id, name in panel.rows.items()
        if (figure := figures.get(name))
    )
    headings = ["rank", "kernel", "group", "id", "metric", "unit", *Figure.__struct_fields__]
    yield "metrics", headings, rows


def timeline(study: Study, rows: Array) -> tuple[Array, Array]:
    """Give starts from 0 and durations, in nanoseconds. Without a clock, dispatches are laid end to end."""
    times = np.nan_to_num(study.evaluator.durations)
    starts = study.capture.dispatches["start_ns"]
    if starts.null_count or not len(times):
        return (np.cumsum(times) - times)[rows], times[rows]
    clock = integers(starts)
    return (clock[rows] - clock.min()).astype(np.float64), times[rows]


def write_perfetto(study: Study, path: Path) -> None:
    """Write the dispatches as a JSON trace for Perfetto: a process a GPU, a track a stream."""
    rows = np.sort(study.rows)
    table = study.capture.dispatches
    ids, devices, streams = (integers(table[name], 0)[rows] for name in ("id", "device", "stream"))
    starts, times = timeline(study, rows)
    names = {kernel.rank: display_name(kernel.name) for kernel in study.kernels}
    arguments = {"id": ids, "group": study.groups[rows], "device": devices, "stream": streams}
    for name in SIGNAL_METRICS:
        if name != "duration" and study.evaluator.metric(name):
            arguments[name] = study.evaluator.values(name, rows).value
    tracks, track = _tracks(devices, streams, starts, times)
    with atomic_path(path) as draft, draft.open("wb") as out:
        out.write(b'{"displayTimeUnit":"ns","traceEvents":' + msgspec.json.encode(tracks)[:-1])
        for first in range(0, len(rows), _EVENTS_A_WRITE):
            part = slice(first, first + _EVENTS_A_WRITE)
            columns = (
                study.ranks[rows[part]],
                starts[part] / 1e3,
                times[part] / 1e3,
                devices[part] + 1,
                track[part],
            )
            own = zip(*(column[part].tolist() for column in arguments.values()), strict=True)
            events = [
                {
                    "ph": "X",
                    "cat": "kernel",
                    "name": names[rank],
                    "ts": ts,
                    "dur": dur,
                    "pid": pid,
                    "tid": tid,
                }
                | {"args": dict(zip(arguments, values, strict=True))}
                for rank, ts, dur, pid, tid, values in zip(*(c.tolist() for c in columns), own, strict=True)
            ]
            out.write(b"," + msgspec.json.encode(events)[1:-1])
        out.write(b"]}\n")


def _tracks(
    devices: Array, streams: Array, starts: Array, times: Array
) -> tuple[list[dict[str, object]], Array]:
    """Perfetto drops a slice that partly overlaps another on its track, so such a stream gets more tracks."""
    events: list[dict[str, object]] = [
        {"ph": "M", "name": "process_name", "pid": device + 1, "args": {"name": f"GPU {device}"}}
        for device in np.unique(devices).tolist()
    ]
    lanes: dict[tuple[int, int], list[list[float]]] = {}
    track = np.zeros(len(starts), np.int64)
    order = np.argsort(starts, kind="stable")
    columns = (order, devices[order], streams[order], starts[order], (starts + times)[order])
    for row, device, stream, start, end in zip(*(column.tolist() for column in columns), strict=True):
        own = lanes.setdefault((device, stream), [])
        free = next((lane for lane in own if lane[0] <= start), None)
        if free is None:
            own.append(free := [end, len(events) + 1_000_000])
            name = f"stream {stream}" + (" (overlapping)" if len(own) > 1 else "")
            events.append(
                {"ph": "M", "name": "thread_name", "pid": device + 1, "tid": free[1], "args": {"name": name}}
            )
        free[0], track[row] = end, free[1]
    return events, track


def _as_csv(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(headings)
    writer.writerows([_as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    return text.getvalue()


def _as_text(text: str) -> str:
    """Keep a spreadsheet from running a name as a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text
