"""llama-bench's Markdown, CSV, JSON and JSON lines. Columns differ between builds, so they go by name."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from itertools import pairwise
from typing import Any

import msgspec

from kernelscope.experiment.logs.values import json_objects, number
from kernelscope.experiment.outcome import Failure, Metric, Reading, RowDetails

_UNIT = "tokens/s"
_BUILD = re.compile(r"^[^\S\n]*build: (\w+) \((\d+)\)", re.MULTILINE)
_TABLE_HEAD = re.compile(r"^[^\S\n]*\|.*\|\s*test\s*\|\s*t/s\s*\|", re.MULTILINE)
_CSV_HEAD = re.compile(r'([,;\t])[" ]*avg[_ ]ts[" ]*(?:\1|$)', re.MULTILINE | re.IGNORECASE)
_OBJECT = msgspec.json.Decoder(dict[str, Any])
_SETTINGS = {
    "model_type": "model",
    "backends": "backend",
    "n_gpu_layers": "ngl",
    "flash_attn": "fa",
    "n_threads": "threads",
    **{name: name for name in ("n_batch", "n_ubatch", "type_k", "type_v")},
}
# Other keys of a record are settings too, under the names of the Markdown columns where those differ.
_RENAMED = {
    "build_commit": "commit",
    "gpu_info": "device",
    "use_mmap": "mmap",
    "devices": "dev",
    "split_mode": "sm",
}
_NO_SETTING = re.compile(
    r"(?:avg|stddev|samples)_\w+|n_(?:prompt|gen)|.*depth|model(?:_\w+)?|build_number|.*(?:time|date|stamp).*"
)


def read(text: str) -> Reading | None:
    """Read every whole row."""
    if _TABLE_HEAD.search(text):
        reading = _from_table(text)
    elif head := _CSV_HEAD.search(text):
        table = text[text.rfind("\n", 0, head.start()) + 1 :]
        if not re.search(r"(?i)n[_ ](prompt|gen)", table.partition("\n")[0]):
            return None  # Someone's summary, which does not say what was measured.
        reading = _from_csv(table, head[1])
    elif '"build_commit"' in text:
        reading = _from_json(text)
    else:
        return None
    if not reading.metrics:
        reading.fault = Failure("no_result", "llama-bench printed no row")
    return reading


def _from_table(text: str) -> Reading:
    reading, builds, is_open = Reading(), list(_BUILD.finditer(text)), False
    # A `build:` line closes its table, except where someone has pasted it above.
    is_above = bool(builds) and not _TABLE_HEAD.search(text, 0, builds[0].start())
    ends = [0, *(build.end() for build in builds), len(text)]
    columns: list[str] = []
    seen: set[tuple[tuple[str, str], ...]] = set()
    for at, (start, end) in enumerate(pairwise(ends)):
        build = builds[at - is_above] if 0 <= at - is_above < len(builds) else None
        rows = list(_table_rows(text[start:end], columns))
        # Scripts echo the rows that they care about.
        new = {key: row for row in rows if (key := tuple(row.items())) not in seen}
        seen |= new.keys()
        for row in new.values():
            _add_table_row(reading, row, build[1] if build else "")
        is_open = not build and bool(new or (not rows and _TABLE_HEAD.search(text, start, end)))
    if builds:
        reading.facts = {"commit": builds[-1][1], "build_number": builds[-1][2]}
    reading.finished = not is_open
    if is_open and reading.metrics and "tg" in reading.metrics[-1].test and _ends_in_row(text):
        # Generation is a model's last test, and people paste a table without the line below it.
        reading.finished = None
    elif is_open:
        reading.fault = Failure("no_result", "the log ends before llama-bench's closing `build:` line")
    if reading.metrics and all(row.settings.get("backend") in ("CPU", "BLAS") for row in reading.metrics):
        reading.on_cpu = "llama-bench has no GPU back end"
    return reading


def _ends_in_row(text: str) -> bool:
    return bool(re.search(r"\d[^\S\n]*\|[\s`]*$", text[-200:]))


def _table_rows(text: str, columns: list[str]) -> Iterator[dict[str, str]]:
    """Give the rows that hold a figure. `columns` are those of the last header, and follow the text."""
    for line in text.split("\n"):
        cells = [cell.strip() for cell in line.strip().split("|")[1:-1]]
        if "t/s" in cells and "test" in cells:
            columns[:] = cells
        elif (
            columns and len(cells) == len(columns) and _figures(row := dict(zip(columns, cells, strict=True)))
        ):
            yield row


def _figures(row: dict[str, str]) -> list[float]:
    # The sign between the mean and the spread survives few changes of encoding.
    found = [number(figure) for figure in re.findall(r"\d[\d.,]*", row["t/s"])[:2]]
    return [figure for figure in found if figure is not None] if found and found[0] is not None else []


def _add_table_row(reading: Reading, row: dict[str, str], commit: str) -> None:
    mean, *spread = _figures(row)
    test = re.sub(r"\b(pp|tg) (?=\d)", r"\1", row["test"])
    settings = {k: v for k, v in row.items() if k not in ("size", "params", "test", "t/s")}
    reading.metrics.append(Metric(test, mean, _UNIT, stddev=spread[0] if spread else None, settings=settings))
    columns = {key: row[key] for key in ("size", "params") if key in row} | (
        {"commit": commit} if commit else {}
    )
    reading.details.append(RowDetails(columns=columns))


def _from_csv(text: str, delimiter: str) -> Reading:
    def cells(line: str) -> list[str]:
        try:
            return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, strict=True), [])]
        except csv.Error:
            return []

    head, *lines = text.split("\n")
    columns = [name.lower().replace(" ", "_") for name in cells(head)]
    rows = (cells(line) for line in lines if line != head)
    records = [dict(zip(columns, row, strict=True)) for row in rows if len(row) == len(columns)]
    # A spreadsheet's row of totals, or of dashes, names no model.
    records = [
        each for each in records if re.search(r"\w", each.get("model_filename", each.get("model", "any")))
    ]
    for record in records if delimiter == ";" else ():
        # Semicolons come from a locale with the decimal comma, in which 14,691 is no thousand.
        record |= {
            k: v.replace(",", ".")
            for k, v in record.items()
            if k.endswith("_ts") and re.fullmatch(r"\d+,\d+", v)
        }
    reading = _from_records(records)
    if any(line.startswith('"') and len(cells(line)) != len(columns) for line in lines):
        reading.fault = Failure("no_result", "a row is cut short")
    return reading


def _from_json(text: str) -> Reading:
    lines, rest = _json_lines(text)
    wrapped, missing = _wrapped_records(lines)
    records = [record for record, _ in wrapped] or [each for each in lines if "avg_ts" in each]
    if '"avg_ts"' in rest or not records:
        records, wrapped, missing = [record for record in json_objects(text) if "avg_ts" in record], [], []
    reading = _from_records(records)
    if wrapped and len(wrapped) == len(reading.details):
        for details, (_, labels) in zip(reading.details, wrapped, strict=True):
            details.labels = labels
    if missing:
        reading.missing = missing
        said = f"{len(missing):,} of {len(missing) + len(wrapped):,} records hold no result"
        reading.fault = Failure("no_result", said)
        return reading
    is_array = re.search(r"^[^\S\n]*\[\s*(\{|$)", text, re.MULTILINE)
    if is_array and re.search(r"(^|\})[^\S\n]*\]\s*$", text[text.rfind('"avg_ts"') :], re.MULTILINE):
        reading.finished = True
    elif len(records) < text.count('"build_commit"'):
        reading.fault = Failure("no_result", "a record is cut short")
    elif is_array and re.fullmatch(r"tg\d+", reading.metrics[-1].test if reading.metrics else ""):
        # Generation is the last test of a model, and the next thing that llama-bench does is to load one.
        reading.fault = Failure(
            "model_load", "inferred, as stderr is missing: the array breaks off after a model's last test"
        )
    elif is_array:
        reading.fault = Failure("no_result", "the array breaks off")
    return reading


def _json_lines(text: str) -> tuple[list[dict[str, Any]], str]:
    """Part an array, or the lines that are whole objects, from the rest. A search is far slower."""
    # Python writes NaN and Infinity, which are no JSON.
    text = re.sub(r'": ?(?:NaN|-?Infinity)(?=[,}\s])', '": null', text)
    with suppress(msgspec.DecodeError, RecursionError, UnicodeError):
        return msgspec.json.decode(text, type=list[dict[str, Any]]), ""
    objects, rest = [], []
    for line in text.split("\n"):
        try:
            objects.append(_OBJECT.decode(line))
        except (msgspec.DecodeError, RecursionError, UnicodeError):
            rest.append(line)
    return objects, "\n".join(rest)


def _wrapped_records(
    outer: list[dict[str, Any]],
) -> tuple[list[tuple[dict[str, Any], dict[str, str]]], list[dict[str, str]]]:
    """Read JSON lines in which a script has put its own keys around each record, or around null if the run failed."""
    key = next((k for each in outer for k, v in each.items() if isinstance(v, dict) and "avg_ts" in v), "")
    wrapped, missing = [], []
    for each in (each for each in outer if key and key in each):
        # Its numbers are measurements, such as the peak memory.
        labels = {
            k: _word(v) for k, v in each.items() if isinstance(v, str | bool) and not _NO_SETTING.fullmatch(k)
        }
        if isinstance(record := each[key], dict) and "avg_ts" in record:
            wrapped.append((record, labels))
        else:
            missing.append(labels)
    return wrapped, missing


def _from_records(records: list[dict[str, Any]]) -> Reading:
    reading = Reading()
    for record in records:
        if (speed := number(record.get("avg_ts"))) is None:
            reading.fault = Failure("no_result", f"avg_ts is no number: {str(record.get('avg_ts'))[:40]}")
            continue
        settings = {ours: _word(record[theirs]) for theirs, ours in _SETTINGS.items() if theirs in record}
        spread = number(record.get("stddev_ts"))
        reading.metrics.append(Metric(_test(record), speed, _UNIT, stddev=spread, settings=settings))
        reading.details.append(_details(record))
        facts = {"commit": "build_commit", "build_number": "build_number", "device": "gpu_info"}
        reading.facts = {ours: _word(record[theirs]) for ours, theirs in facts.items() if record.get(theirs)}
        if not record.get("gpu_info") and "RPC" not in settings.get("backend", ""):
            reading.on_cpu = "llama-bench names no GPU: gpu_info is empty"
    return reading


def _details(record: dict[str, Any]) -> RowDetails:
    columns = {
        _RENAMED.get(key, key): _word(value)
        for key, value in record.items()
        if _is_setting(key) and not isinstance(value, list)
    }
    # As the Markdown table writes them, so that the two formats name a model alike.
    if size := number(record.get("model_size")):
        columns["size"] = f"{size / 2**20:.2f} MiB" if size < 2**30 else f"{size / 2**30:.2f} GiB"
    if params := number(record.get("model_n_params")):
        columns["params"] = f"{params / 1e6:.2f} M" if params < 1e9 else f"{params / 1e9:.2f} B"
    if file := str(record.get("model_filename") or record.get("model") or ""):
        columns["file"] = re.sub(r"(-\d{5}-of-\d{5})?(\.gguf)?$", "", re.split(r"[/\\]", file)[-1])
    listed = record.get("samples_ts")
    words = listed if isinstance(listed, list) else re.findall(r"\d+(?:\.\d+)?", str(listed or ""))
    details = RowDetails([sample for word in words if (sample := number(word))], columns)
    with suppress(ValueError):
        details.time = datetime.fromisoformat(str(record.get("test_time"))[:19]).replace(tzinfo=None)
    return details


@lru_cache(256)
def _is_setting(key: str) -> bool:
    return key not in _SETTINGS and not _NO_SETTING.fullmatch(key)


def _test(record: dict[str, Any]) -> str:
    # People's own summaries rename the depth.
    deep = "n_depth" if "n_depth" in record else next((key for key in record if key.endswith("depth")), "")
    prompt, generated, depth = (int(number(record.get(key)) or 0) for key in ("n_prompt", "n_gen", deep))
    parts = [f"{kind}{count}" for kind, count in (("pp", prompt), ("tg", generated)) if count]
    return "+".join(parts) + (f" @ d{depth}" if depth else "")


def _word(value: object) -> str:
    return str(int(value)) if isinstance(value, int) else _plain_number(str(value).strip())


@lru_cache(1024)
def _plain_number(text: str) -> str:
    # A spreadsheet writes the setting 2048 as 2048.0 or 2,048.
    return re.sub(r"\.0$|\D", "", text) if re.fullmatch(r"\d+\.0|\d{1,3}([,.\s]\d{3})+", text) else text
