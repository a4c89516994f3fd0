"""Each figure of each log, with the work that it measures and the settings that it ran under."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from kernelscope.experiment.imports.verdicts import JudgedLog
from kernelscope.experiment.outcome import Metric, RowDetails

MODEL = "model"
# Runs that differ in one of these did different work, and are no rivals.
WORK = (MODEL, "concurrency", "request_rate", "prompts", "input_tokens", "output_tokens", "audio_s")
# The columns that tell which model it is, besides its type.
IDENTITY = ("size", "params", "file")
# Builds differ in whether they know a model's size class, as in `qwen3moe ?B` and `qwen3moe 30B.A3B`.
_SIZE_CLASS = re.compile(r" (?:\?B|[\d.x]+[BM](?:[.-]A[\d.]+B)?)(?= |$)")
# A serving benchmark may give only the mean length of its requests, which differs a little from run to run.
_LENGTHS, _LENGTH_TOLERANCE = ("input_tokens", "output_tokens"), 0.03
_FACTS_AS_COLUMNS = ("commit", "torch", "device", "gfx")


@dataclass
class Row:
    """One figure. Without a `metric` it is a run that gave none. `path` holds the axes from its log's path."""

    log: JudgedLog
    workload: str
    path: Mapping[str, str]
    metric: Metric | None = None
    samples: Sequence[float] = ()
    work: dict[str, str] = field(default_factory=dict)
    columns: dict[str, str] = field(default_factory=dict)
    identity: dict[str, str] = field(default_factory=dict)
    # The names of the columns that its author's script has added. Rows that agree in them are repeats.
    labels: Collection[str] = ()
    time: datetime | None = None
    is_last: bool = False
    # Which of the folders that are being compared it is from.
    side: int = 0


def rows_of(log: JudgedLog, workload: str, path: Mapping[str, str]) -> Iterator[Row]:
    """List a log's rows, or one row that stands for a log without figures."""
    reading, facts = log.reading, log.outcome.facts
    metrics = [] if log.outcome.status == "failed" else log.outcome.metrics
    shared = {name: facts[name] for name in _FACTS_AS_COLUMNS if name in facts}
    shared |= log.machine_columns()
    sections = defaultdict(set)
    for metric in metrics:
        sections[metric.test].add(metric.settings.get("section"))
    for metric, details in zip(metrics, reading.details or [RowDetails()] * len(metrics), strict=False):
        # The labels come first, since the first of two columns that say the same becomes the axis.
        columns = details.labels | metric.settings | shared | details.columns | details.labels
        section = columns.pop("section", None)
        name = f"{metric.test}, section={section}" if len(sections[metric.test]) > 1 else metric.test
        work = {key: columns.pop(key, facts.get(key, "")) for key in WORK}
        yield Row(
            log,
            workload,
            path,
            Metric(name, metric.value, metric.unit, metric.better, metric.stddev),
            details.samples,
            {key: value for key, value in work.items() if value},
            identity={key: columns.pop(key) for key in IDENTITY if key in columns},
            columns=columns,
            labels=[name for name in details.labels if name in columns],
            time=details.time,
            is_last=metric is metrics[-1],
        )
    for labels in reading.missing if metrics else ():
        own = {name: value for name, value in labels.items() if name not in (*WORK, *IDENTITY, "section")}
        yield Row(log, workload, path, columns=own, labels=own)
    if not metrics:
        yield Row(log, workload, path)


def without_copies(rows: Sequence[Row]) -> list[Row]:
    """Leave out the rows of a summary that repeat, sample for sample, a fuller row of another file."""

    def key(row: Row) -> tuple[object, ...]:
        assert row.metric
        return row.metric.test, row.metric.value, *row.samples

    fullest: dict[tuple[object, ...], int] = defaultdict(int)
    for row in (row for row in rows if row.samples[1:]):
        fullest[key(row)] = max(fullest[key(row)], len(row.columns))
    return [row for row in rows if not row.samples[1:] or len(row.columns) == fullest[key(row)]]


def merge_lengths(rows: Sequence[Row]) -> None:
    """Give requests of nearly the same length the shortest of those lengths, so that their runs are rivals."""
    for key in _LENGTHS:
        having = [row for row in rows if re.fullmatch(r"[0-9]{1,15}", row.work.get(key, ""))]
        shortest = -1
        for row in sorted(having, key=lambda row: int(row.work[key])):
            if (length := int(row.work[key])) > shortest * (1 + _LENGTH_TOLERANCE):
                shortest = length
            row.work[key] = str(shortest)


def name_models(rows: Sequence[Row]) -> None:
    """Give each model one name, and no two models the same. A name from the path goes before the log's."""
    measured = [row for row in rows if row.metric and (MODEL in row.work or MODEL in row.path)]

    def kind(row: Row) -> tuple[str, ...]:
        named, size = row.work.get(MODEL, ""), row.identity.get("size", "")
        return (
            row.path.get(MODEL, ""),
            _SIZE_CLASS.sub("", named) if size else named,
            size,
            row.identity.get("params", ""),
        )

    # A Markdown table names no file. It means the one file of its kind, if there is only one.
    files = defaultdict(set)
    for row in (row for row in measured if "file" in row.identity):
        files[kind(row)].add(row.identity["file"])
    models: dict[tuple[str, ...], list[Row]] = defaultdict(list)
    for row in measured:
        known = files.get(found := kind(row), set())
        models[(*found, row.identity.get("file") or (min(known) if len(known) == 1 else ""))].append(row)
    names = {key: key[0] or group[0].work[MODEL] for key, group in models.items()}
    for part in (slice(2, 4), slice(4, 5), slice(1, 2)):
        uses, variants = Counter(names.values()), defaultdict(set)
        for key, name in names.items():
            variants[name].add(key[part])
        for key, name in names.items():
            if uses[name] > 1 and len(variants[name]) > 1 and any(key[part]):
                names[key] = f"{name} ({', '.join(filter(None, key[part]))})"
    by_log = defaultdict(set)
    for key, group in models.items():
        for row in group:
            row.work[MODEL] = names[key]
            by_log[id(row.log)].add(names[key])
    for row in (row for row in rows if not row.metric and len(by_log[id(row.log)]) == 1):
        row.work[MODEL] = min(by_log[id(row.log)])
