"""Nsight Compute's CSV: the details page (a row a metric) and the raw page (a column a metric)."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import takewhile

import pyarrow as pa

from kernelscope.core.errors import InputError
from kernelscope.core.stored import load_table
from kernelscope.profile.capture import Capture
from kernelscope.profile.readers.delimited import Header, clean_cell, find_header, read_rows
from kernelscope.profile.readers.ncu_launches import NcuLaunch, ncu_capture, unit_scale
from kernelscope.profile.readers.numbers import parse_number, uses_decimal_comma
from kernelscope.profile.readers.source import Source

Row = dict[str, str]
Lines = list[tuple[int, list[str]]]

_WHOLE_NUMBERS = {"id": "id", "process id": "process", "stream": "stream", "device": "device"}
_HAS_UNIT = re.compile("time_duration|bytes", re.IGNORECASE)
_scale = cache(unit_scale)


def read(source: Source) -> Capture | None:
    """Read either page."""
    header = find_header(source.path, "Kernel Name")
    if header is None:
        said = re.search(rb"==(?:ERROR|WARNING)== ([^\r\n]+)", source.start)
        if said or re.search(rb"==PROF==|\n +Section: ", source.start):
            cause = said[1].decode(errors="replace") if said else "Run ncu with --csv"
            raise InputError(f"{source.path} is a log of Nsight Compute with no table in it. {cause}")
        return None
    if not header.find("ID"):
        raise InputError(
            f"{source.path} has no ID column. From ncu, export without --print-summary. "
            "From another profiler, keep the names that it gave the columns"
        )
    launches = []
    for own, lines in _tables(header):
        launches += _details(own, lines) if own.find("Metric Name") else _raw(own, lines)
    try:
        return ncu_capture(launches)
    except pa.ArrowInvalid as error:
        raise InputError(f"{source.path} is damaged: {error}") from None


def _tables(header: Header) -> list[tuple[Header, Lines]]:
    """Under mpirun, or after `cat`, a file has several tables, each with its own columns and units."""
    tables: list[tuple[Header, Lines]] = [(header, [])]
    position, id_column = header.names.index(header.find("ID") or ""), header.find("ID")
    for line, row in read_rows(header):
        if len(row) > position and row[position].strip('\ufeff" ') == id_column:
            again = replace(header, names=tuple(name.strip('\ufeff" ') for name in row))
            if again.find("Kernel Name"):
                tables.append((again, []))
                continue
        tables[-1][1].append((line, row))
    return tables


def _rows(header: Header, lines: Lines, width: int) -> list[list[str]]:
    """Keep the table's rows. Lines of the program and of the profiler may stand among them."""
    position = header.names.index(header.find("ID") or "")
    rows, foreign = [], False
    for line, row in lines:
        # `--print-details all` puts narrow tables, such as one headed `GPU ID`, among the rows.
        foreign = len(row) < width and (foreign or (len(row) > 1 and row[0][:1].isalpha()))
        if foreign:
            continue
        key = row[position].strip().removesuffix(".0") if len(row) > position else "-"
        if key.isdecimal() and 1 < len(row) < width:
            raise InputError(f"{header.path} is truncated: line {line} has {len(row)} of {width} columns")
        if len(row) >= width and (key.isdecimal() or not key):
            rows.append(list(map(clean_cell, row)))
    return rows


def _details(header: Header, lines: Lines) -> list[NcuLaunch]:
    names = [name.lower() for name in header.names]
    if "metric value" not in names:
        raise InputError(f"{header.path} is truncated: its header has no Metric Value")
    width = 1 + max(map(names.index, ("id", "kernel name", "metric name", "metric value")))
    rows = [dict(zip(names, row, strict=False)) for row in _rows(header, lines, width)]
    grouped = any(
        _is_grouped(row["metric value"], row["metric name"], row.get("metric unit", "")) for row in rows
    )
    comma = uses_decimal_comma((row["metric value"] for row in rows), grouped)
    launches: dict[tuple[str, str], NcuLaunch] = {}
    for row in rows:
        if row["id"] and row["metric name"]:
            key, unit = (row["id"], row.get("process id", "")), row.get("metric unit", "")
            if key not in launches:
                launches[key] = _launch(row)
            value = _value(row["metric value"], comma) * _scale(unit)
            launches[key].metrics.setdefault(_metric_name(row["metric name"], unit), value)
    _check_last(header, list(launches.values()))
    return list(launches.values())


def _check_last(header: Header, launches: Sequence[NcuLaunch]) -> None:
    """A file cut between two lines shows only in its last launch having too few metrics."""
    sizes = Counter(len(launch.metrics) for launch in launches[:-1])
    if len(launches) > 2 and len(sizes) == 1 and len(launches[-1].metrics) < min(sizes) * 0.9:
        raise InputError(
            f"{header.path} is truncated: launch {launches[-1].columns.get('id')} has "
            f"{len(launches[-1].metrics)} of {min(sizes)} metrics. Export it again, or remove that launch"
        )


def _raw(header: Header, lines: Lines) -> list[NcuLaunch]:
    rows = _rows(header, lines, len(header.names))
    position = header.names.index(header.find("ID") or "")
    above = list(takewhile(lambda row: not row[position], rows))
    rows = [row for row in rows if row[position]]
    # Without the units, 8 us would be read as 8 ns.
    if len(above) > 1 or (rows and not above and any(map(_HAS_UNIT.search, header.names))):
        raise InputError(
            f"{header.path} has {len(above)} rows of units under its header. Keep just the one that ncu wrote"
        )
    metrics = [
        (index, name.lower() if name.isupper() or name.istitle() else name, _scale(unit))
        for units in above or [[""] * len(header.names)]
        for index, (name, unit) in enumerate(zip(header.names, units, strict=False))
        if "__" in name
    ]
    if rows and not metrics:
        raise InputError(f"{header.path} has no column named like a metric, such as gpu__time_duration.sum")
    grouped = any(
        _is_grouped(row[index], name, units[index])
        for units in above
        for row in rows
        for index, name, _ in metrics
    )
    comma = uses_decimal_comma((row[index] for row in rows for index, _, _ in metrics), grouped)
    names = [name.lower() for name in header.names]
    launches = []
    for row in rows:
        launch = _launch(dict(zip(names, row, strict=False)))
        launch.metrics = {name: _value(row[index], comma) * scale for index, name, scale in metrics}
        launches.append(launch)
    return launches


def _launch(row: Row) -> NcuLaunch:
    columns: dict[str, int | str | None] = {"kernel": row["kernel name"]}
    for theirs, ours in _WHOLE_NUMBERS.items():
        # pandas writes 7.0, since the row of units leaves these columns a gap.
        if number := re.fullmatch(r"(\d{1,18})(\.0)?", row.get(theirs, "")):
            columns[ours] = int(number[1])
    for part in ("grid", "block"):
        sizes = re.findall(r"\d{1,10}", row.get(f"{part} size", ""))
        if len(sizes) == 3:
            columns.update({f"{part}_{axis}": int(size) for axis, size in zip("xyz", sizes, strict=True)})
    version = parse_number(row.get("cc", "").replace(",", "."))
    arch = f"sm_{version * 10:.0f}" if version > 0 else ""
    return NcuLaunch(columns, gpu_name=row.get("device__attribute_display_name", ""), arch=arch)


def _is_grouped(text: str, metric: str, unit: str) -> bool:
    """A sum of nanoseconds or of events is whole, so the dot in its 12.512 groups thousands."""
    whole = unit in ("ns", "nsecond", "sector", "inst", "request", "byte") and metric.endswith(
        (".sum", "Duration")
    )
    return whole and bool(re.fullmatch(r"[1-9]\d{0,2}\.(?!000)\d{3}", text))


def _value(text: str, comma: bool) -> float:
    # A metric with instances is written `total (first; second; ...)` or `total {count}`.
    return parse_number(text.partition(" (")[0].partition(" {")[0], comma)


@cache
def _metric_name(label: str, unit: str) -> str:
    """Find the metric behind a label of the details page. Two labels differ only in their unit."""
    if both := re.fullmatch(r".* \(((?=\w+__[\w.])[\w.]+)\)", label):
        return both[1]  # --print-metric-name label-name
    labels = _labels()
    return labels.get(f"{label} [{unit}]") or labels.get(label, label)


@cache
def _labels() -> dict[str, str]:
    return load_table("kernelscope.profile.readers", "ncu_labels.toml", dict[str, str])
