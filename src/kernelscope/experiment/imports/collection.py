"""From files and folders to the findings of all their logs together."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import msgspec

from kernelscope.core.errors import InputError
from kernelscope.core.words import plural
from kernelscope.experiment.design import Design, Point
from kernelscope.experiment.failures import Signatures
from kernelscope.experiment.findings.across import UNKNOWN_TOOL
from kernelscope.experiment.findings.cells import report_cell
from kernelscope.experiment.findings.gather import gather
from kernelscope.experiment.findings.grids import LOG
from kernelscope.experiment.findings.model import CellReport, Findings
from kernelscope.experiment.findings.phrases import some
from kernelscope.experiment.history import History
from kernelscope.experiment.imports.arrangement import Arrangement, arrange
from kernelscope.experiment.imports.files import find_logs, softab_environment
from kernelscope.experiment.imports.rivals import Rivals
from kernelscope.experiment.imports.rows import Row, merge_lengths, name_models, rows_of, without_copies
from kernelscope.experiment.imports.verdicts import JudgedLog, MachineReport, judge_files
from kernelscope.experiment.journal import Machine, Result
from kernelscope.experiment.judge import IntendedDevice
from kernelscope.experiment.machine.environment import MachineFacts
from kernelscope.experiment.outcome import Metric, RunOutcome, Status

UNKNOWN_MACHINE = MachineFacts("unknown", "unknown", {})
_SOFTAB_NAME = re.compile(r"(.+)_([^_]+)_(simple|gemm|bench)(?:\.(\d+))?\.log(?:\.gz)?")


class LogReport(msgspec.Struct, kw_only=True):
    """The verdict on one log. `line` tells of its failure."""

    log: str
    tool: str | None
    status: Status
    failure_class: str | None
    line: str | None
    advice: str | None
    metrics: list[Metric]
    warnings: list[str]
    facts: dict[str, str]


class Imported(msgspec.Struct, kw_only=True):
    """Each file's verdict, and the findings of all together."""

    results: list[LogReport]
    machines: list[MachineReport]
    findings: Findings


def axes_pattern(text: str | None) -> re.Pattern[str] | None:
    """Compile the pattern whose named groups are the axes. `(?<name>..)` does as well as `(?P<name>..)`."""
    if text is None:
        return None
    try:
        pattern = re.compile(re.sub(r"(?<!\\)\(\?<(?![=!])", "(?P<", text))
    except (re.error, RecursionError, OverflowError) as error:
        raise InputError(f"--axes is no regular expression: {error}") from None
    if not pattern.groupindex:
        raise InputError("--axes has no named group. Write each axis as in (?P<backend>[^/]+)")
    return pattern


def import_all(
    paths: Sequence[Path], signatures: Signatures, device: IntendedDevice, axes: re.Pattern[str] | None = None
) -> Imported:
    """Judge files and folders. The logs of each SoftAb folder stay in its environment."""
    logs, machines = judge_files(find_logs(paths), signatures, device)
    rows, unmatched = _rows(logs, axes)
    arrangement, rivals = _arrange(rows), Rivals()
    history = _history(arrangement.cells, rivals, has_stages=not axes)
    name = paths[0].resolve().name if len(paths) == 1 else "Imported logs"
    points, design = [point for point, _ in arrangement.cells], Design(separate=arrangement.work)
    findings = gather(name, points, design, history, signatures, make_families=rivals)
    findings.anomalies += arrangement.notes
    findings.conclusion += _left_out([log for log in logs if log.outcome.status == "unknown"], unmatched)
    return Imported(results=[_report(log, signatures) for log in logs], machines=machines, findings=findings)


def import_sides(
    paths: Sequence[Path], signatures: Signatures, axes: re.Pattern[str] | None
) -> Iterator[tuple[list[MachineFacts], list[CellReport]]]:
    """Give the environments and cells of each path. They are arranged together, so that all name things alike."""
    files = [find_logs([path]) for path in paths]
    shared = {name for own in files for name, count in Counter(f.path.name for f in own).items() if count > 1}
    rows = []
    for side, (path, own) in enumerate(zip(paths, files, strict=True)):
        for file in own:
            file.name = str(file.path.relative_to(path)) if file.path.name in shared else file.path.name
        rows += [
            replace(row, side=side) for row in _rows(judge_files(own, signatures, "unknown")[0], axes)[0]
        ]
    cells: list[dict[str, tuple[Point, list[Row]]]] = [{} for _ in paths]
    for point, group in _arrange(rows).cells:
        for row in group:
            cells[row.side].setdefault(point.id, (point, []))[1].append(row)
    for found in cells:
        history, reports = _history(list(found.values()), Rivals(), has_stages=not axes), []
        for place in history.used():
            for point, group in found.values():
                reports.append(report := report_cell(point, place.id, history.runs(place.id, point.id), None))
                # So that `compare` can name a setting that has changed.
                machine = group[0].log.machine_columns()
                report.facts = {k: v for k, v in group[0].columns.items() if k not in machine} | report.facts
        yield history.used(), reports


def _arrange(rows: list[Row]) -> Arrangement:
    name_models(rows)
    merge_lengths(rows)
    return arrange(rows)


def _history(cells: Sequence[tuple[Point, list[Row]]], rivals: Rivals, *, has_stages: bool) -> History:
    """Enter the rows as results. With `has_stages`, SoftAb's names tell the simple runs."""
    history, machines = History(), [row.log.machine for _, rows in cells for row in rows]
    described = {machine.id if machine else None: machine for machine in machines}
    # Machines that differ may be what the author compares, so then they are facts of the runs, and may be an axis.
    common = (next(iter(described.values())) if len(described) == 1 else None) or UNKNOWN_MACHINE
    environment_of = cache(lambda folder: softab_environment(folder) or common)
    for point, own in cells:
        by_log = defaultdict(list)
        for row in own:
            by_log[id(row.log)].append(row)
        for group in by_log.values():
            history.add(Machine(environment=(environment := environment_of(group[0].log.file.path.parent))))
            _enter(
                point,
                group,
                environment.id,
                history,
                rivals,
                is_simple=has_stages and _is_simple(group[0].log),
            )
    return history


def _rows(logs: Sequence[JudgedLog], axes: re.Pattern[str] | None) -> tuple[list[Row], list[JudgedLog]]:
    """Give the rows of the logs, and the logs whose paths the pattern does not match."""
    rows, unmatched = list[Row](), []
    tools = Counter(log.tool for log in logs if log.tool)
    for log in (log for log in logs if log.tool or log.outcome.failure):
        if axes and (found := _search(axes, log)):
            # A run that failed before its first row does not show which tool it was.
            tool = log.tool or (tools.most_common(1)[0][0] if tools else UNKNOWN_TOOL)
            rows += rows_of(log, tool, found.groupdict(""))
        elif axes:
            unmatched.append(log)
        elif parts := _SOFTAB_NAME.fullmatch(log.file.path.name):
            # SoftAb's scripts turn a colon into one underscore, and its manual into two.
            rows += rows_of(log, parts[2], {"image": re.sub("_+", "_", parts[1])})
        else:
            rows += rows_of(log, log.tool or UNKNOWN_TOOL, {LOG: log.file.name})
    if axes and unmatched and not rows:
        raise InputError(f"--axes matches the path of no log, such as {unmatched[0].file.path}")
    return without_copies(rows), unmatched


def _search(axes: re.Pattern[str], log: JudgedLog) -> re.Match[str] | None:
    """Try ever longer ends of a path, so that `.+` in a pattern for names does not take in the folders."""
    parts = log.file.path.absolute().parts
    ends = (os.path.join(*parts[start:]) for start in reversed(range(len(parts))))  # noqa: PTH118 (text, not a path)
    best, most = None, -1
    for found in filter(None, map(axes.search, ends)):
        # An optional group may stand for a folder.
        if (count := sum(value is not None for value in found.groupdict().values())) > most:
            best, most = found, count
        if most == len(axes.groupindex):
            break
    return best


def _is_simple(log: JudgedLog) -> bool:
    return bool((parts := _SOFTAB_NAME.fullmatch(log.file.path.name)) and parts[3] == "simple")


def _enter(
    point: Point, rows: Sequence[Row], place: str, history: History, rivals: Rivals, *, is_simple: bool
) -> None:
    """Enter one log's rows of a cell. A test that the log repeats gives a further run."""
    log, runs, seen = rows[0].log, defaultdict(list), Counter[str]()
    for row in rows:
        if row.metric:
            runs[seen[row.metric.test]].append(row.metric)
            seen[row.metric.test] += 1
            if not is_simple:
                rivals.add(place, point.id, row)
    facts = log.facts()
    facts |= {"commit": commit} if (commit := rows[0].columns.get("commit")) else {}
    outcomes = [RunOutcome("ok", None, metrics, log.outcome.warnings, facts) for metrics in runs.values()]
    if log.outcome.failure and _bears_failure(rows):
        last = outcomes.pop().metrics if outcomes else []
        outcomes.append(
            RunOutcome(
                "partial" if last else "failed", log.outcome.failure, last, log.outcome.warnings, facts
            )
        )
    step, path = "simple" if is_simple else "bench", str(log.file.path.absolute())
    start = sum(run.step == step for run in history.runs(place, point.id).values())
    for repeat, outcome in enumerate(outcomes or [RunOutcome("ok", facts=facts)], start):
        history.add(
            Result(
                cell=point.id,
                environment=place,
                stage="simple" if is_simple else "bench",
                step=step,
                repeat=repeat,
                outcome=outcome,
                log=path,
            )
        )


def _bears_failure(rows: Sequence[Row]) -> bool:
    """A log's failure is that of its records without a result, or else of the cell that it ran last."""
    return any(not row.metric or (row.is_last and not row.log.reading.missing) for row in rows)


def _left_out(unknown: Sequence[JudgedLog], unmatched: Sequence[JudgedLog]) -> Iterator[str]:
    for logs, why in (
        (unknown, "in a format that we do not know, with no sign of failure"),
        (unmatched, "whose path --axes does not match"),
    ):
        if logs:
            yield f"Left out: {plural(len(logs), 'file')} {why} ({some([log.file.name for log in logs])})."


def _report(log: JudgedLog, signatures: Signatures) -> LogReport:
    outcome, failure = log.outcome, log.outcome.failure
    return LogReport(
        log=str(log.file.path),
        tool=log.tool,
        status=outcome.status,
        failure_class=failure.name if failure else None,
        line=failure.line if failure else None,
        advice=signatures.explain(failure.name).advice if failure else None,
        metrics=outcome.metrics,
        warnings=outcome.warnings,
        facts=log.facts(),
    )
