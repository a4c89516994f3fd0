"""llama-bench's Markdown, CSV, JSON and JSON lines. Columns differ between builds, so they go by name."""

import csv
import re
from collections.abc import Iterator
from typing import Any

from kernelscope.experiment.logs.values import json_objects, number
from kernelscope.experiment.outcome import Failure, Metric, Reading

_UNIT = "tokens/s"
_BUILD = re.compile(r"^build: (\w+) \((\d+)\)", re.MULTILINE)
_TABLE_HEAD = re.compile(r"^[^\S\n]*\|.*\|\s*test\s*\|\s*t/s\s*\|", re.MULTILINE)
_CSV_HEAD = re.compile(r'([,;\t])[" ]*avg[_ ]ts[" ]*(?:\1|$)', re.MULTILINE | re.IGNORECASE)
_SETTINGS = {
    "model_type": "model",
    "backends": "backend",
    "n_gpu_layers": "ngl",
    "flash_attn": "fa",
    "n_threads": "threads",
    **{name: name for name in ("n_batch", "n_ubatch", "type_k", "type_v")},
}


def read(text: str) -> Reading | None:
    """Read every whole row."""
    if _TABLE_HEAD.search(text):
        reading = _from_table(text)
    elif head := _CSV_HEAD.search(text):
        reading = _from_csv(text[text.rfind("\n", 0, head.start()) + 1 :], head[1])
    elif '"build_commit"' in text:
        reading = _from_json(text)
    else:
        return None
    if not reading.metrics:
        reading.fault = Failure("no_result", "llama-bench printed no row")
    return reading


def _from_table(text: str) -> Reading:
    reading = Reading(list(_table_rows(text)), finished=False)
    builds = list(_BUILD.finditer(text))
    if builds and not _TABLE_HEAD.search(text, builds[-1].end()):
        reading.finished, reading.facts = True, {"commit": builds[-1][1], "build_number": builds[-1][2]}
    else:
        reading.fault = Failure("no_result", "the log ends before llama-bench's closing `build:` line")
    if reading.metrics and all(row.settings.get("backend") in ("CPU", "BLAS") for row in reading.metrics):
        reading.on_cpu = "llama-bench has no GPU back end"
    return reading


def _table_rows(text: str) -> Iterator[Metric]:
    columns: list[str] = []
    for line in text.split("\n"):
        cells = [cell.strip() for cell in line.strip().split("|")[1:-1]]
        if "t/s" in cells and "test" in cells:
            columns = cells
        elif columns and len(cells) == len(columns):
            row = dict(zip(columns, cells, strict=True))
            # The sign between the mean and the spread survives few changes of encoding.
            figures = [number(figure) for figure in re.findall(r"\d[\d.,]*", row["t/s"])]
            if figures and figures[0] is not None:
                test = re.sub(r"\b(pp|tg) (?=\d)", r"\1", row["test"])
                settings = {k: v for k, v in row.items() if k not in ("size", "params", "test", "t/s")}
                yield Metric(test, figures[0], _UNIT, stddev=[*figures, None][1], settings=settings)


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
    # A spreadsheet's row of totals names no model.
    reading = _from_records([record for record in records if record.get("model_filename", "any")])
    if any(line.startswith('"') and len(cells(line)) != len(columns) for line in lines):
        reading.fault = Failure("no_result", "a row is cut short")
    return reading


def _from_json(text: str) -> Reading:
    records = [record for record in json_objects(text) if "avg_ts" in record]
    reading = _from_records(records)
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


def _from_records(records: list[dict[str, Any]]) -> Reading:
    reading = Reading()
    for record in records:
        if (speed := number(record.get("avg_ts"))) is None:
            reading.fault = Failure("no_result", f"avg_ts is no number: {str(record.get('avg_ts'))[:40]}")
            continue
        settings = {ours: _word(record[theirs]) for theirs, ours in _SETTINGS.items() if theirs in record}
        spread = number(record.get("stddev_ts"))
        reading.metrics.append(Metric(_test(record), speed, _UNIT, stddev=spread, settings=settings))
        facts = {"commit": "build_commit", "build_number": "build_number", "device": "gpu_info"}
        reading.facts = {ours: _word(record[theirs]) for ours, theirs in facts.items() if record.get(theirs)}
        if not record.get("gpu_info") and "RPC" not in settings.get("backend", ""):
            reading.on_cpu = "llama-bench names no GPU: gpu_info is empty"
    return reading


def _test(record: dict[str, Any]) -> str:
    prompt, generated, depth = (
        int(number(record.get(f"n_{key}")) or 0) for key in ("prompt", "gen", "depth")
    )
    parts = [f"{kind}{count}" for kind, count in (("pp", prompt), ("tg", generated)) if count]
    return "+".join(parts) + (f" @ d{depth}" if depth else "")


def _word(value: object) -> str:
    # A spreadsheet writes the setting 2048 as 2048.0 or 2,048.
    text = str(int(value) if isinstance(value, bool) else value).strip()
    return re.sub(r"\.0$|\D", "", text) if re.fullmatch(r"\d+\.0|\d{1,3}([,.\s]\d{3})+", text) else text
