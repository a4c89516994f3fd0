"""An analysis as files for other programs: CSV, Parquet and SQLite."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq

from kernelscope.core.atomic import atomic_path
from kernelscope.core.csv_text import as_csv, as_text
from kernelscope.core.errors import KernelscopeError
from kernelscope.core.outputs import Folder
from kernelscope.profile.analysis import Analysis
from kernelscope.profile.metrics.aggregate import Figure
from kernelscope.profile.study import Study

_TABLE_FILES = ("kernels.csv", "metrics.csv")


def dispatch_table(study: Study, *, for_spreadsheet: bool = False) -> pa.Table:
    """Give a row a dispatch. `NAME.weight` holds the denominators with which metric NAME is pooled."""
    rows = np.sort(study.rows)
    table = study.capture.dispatches.take(rows)
    names = [as_text(kernel.name) if for_spreadsheet else kernel.name for kernel in study.all_kernels]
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
        columns[as_text(name)] = pa.array(values.value, from_pandas=True)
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
        Folder(folder).write(f"{name}.csv", as_csv(headings, rows))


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
