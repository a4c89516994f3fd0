"""The findings as headings, sentences and tables. FINDINGS.md, report.html and the analyst's brief all show these."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from kernelscope.core.words import plural
from kernelscope.experiment.axes import Label, describe, name_cell, text_of
from kernelscope.experiment.findings.cells import NOT_NEEDED
from kernelscope.experiment.findings.model import Cause, CellReport, Figure, Findings, Ranking, StepReport
from kernelscope.experiment.findings.phrases import rounded, some
from kernelscope.experiment.machine.environment import NONE
from kernelscope.report import units
from kernelscope.report.blocks import Block, Entry, table
from kernelscope.report.experiment_changes import comparison_entries, first_bad, references, upgrades
from kernelscope.report.experiment_grids import grid_section
from kernelscope.report.experiment_kernels import breakdowns, captures

_MAX_COLUMNS = 10
_LIBRARY = re.compile(r"\.so[\d.]* of ")
_MAX_CONCLUSION = 200
# Beside grids, which hold the same figures.
_FEW_RANKINGS = 12


def outline(findings: Findings, most: int = 100, matrix_rows: int = 2000) -> list[Block]:
    """Lay the findings out, with at most `most` rows in a table."""
    blocks = conclusion(findings.conclusion)
    rankings = findings.rankings[
        : min(most, _FEW_RANKINGS) if findings.rankings[most:] and findings.grids else most
    ]
    sections = {
        "First bad versions": first_bad(findings, most),
        "Since the last change": upgrades(findings, most),
        "Reference values": references(findings, most),
        "Grids": grid_section(findings, most),
        "Compatibility": _compatibility(findings, matrix_rows),
        "Working configurations": _rankings(rankings, len(findings.rankings), most),
        "Kernels behind the differences": breakdowns(findings, most),
        "Effect of each axis": _effects(findings, rankings, most),
        "Extended runs": _extended(findings.cells, most),
        "Captures and tunings": captures(findings.cells, most),
        "Failures": (block for cause in findings.failures for block in _cause(cause, most // 5)),
        "Anomalies": (Block("item", note) for note in findings.anomalies),
        "Analysis (model-written)": _analysis(findings.analysis),
        "Environment": _environments(findings),
        "What ran": _software(findings.cells, most),
    }
    for title, section in sections.items():
        if content := list(section):
            blocks += [Block("h2", title), *content]
    return blocks


def conclusion(lines: Sequence[str]) -> list[Block]:
    """Lay a conclusion out."""
    blocks = [Block("h2", "Conclusion"), *(Block("item", line) for line in lines[:_MAX_CONCLUSION])]
    more = len(lines) - _MAX_CONCLUSION
    return blocks + [Block("faint", f"There are {more:,} more lines. `--json` has them all.")] * (more > 0)


def ranking_table(ranking: Ranking, most: int) -> Iterator[Block]:
    """Lay one ranking out."""
    best, top = ranking.places[0], max(p.figure.high or p.figure.mean for p in ranking.places[:most])
    top = min(top, 1.25 * max(place.figure.mean for place in ranking.places[:most]))
    rows = []
    for place in ranking.places[:most]:
        figure = place.figure
        ends = (figure.mean, figure.low or figure.mean, figure.high or figure.mean)
        mean, low, high = (min(1, max(0, end / top)) if top > 0 else 0 for end in ends)
        rows.append(
            [
                *(Entry(text_of(place.axes.get(axis, ""))) for axis in best.axes),
                Entry(rounded(figure.mean), bar=(mean, low, high)),
                Entry(_interval(figure)),
                Entry(str(len(figure.samples))),
                *comparison_entries(place.against_best),
            ]
        )
    if len(rows) > 1:
        rows[0][-1] = Entry("leads")
    unit, verdict = (
        best.figure.unit or ranking.metric,
        "within-run verdict" if ranking.within_run else "verdict",
    )
    yield Block("h3", f"{ranking.title}: {ranking.metric} ({best.figure.better} is better)")
    headings = [*best.axes, f">{unit}", ">95% interval", ">runs", ">over the first", ">interval", verdict]
    yield from table(headings, rows, most, len(ranking.places))
    if left_out := [f"{name} ({why})" for name, why in ranking.left_out.items() if NOT_NEEDED not in why]:
        yield Block("faint", f"Not ranked: {some(left_out)}.")


def _interval(figure: Figure) -> str:
    if figure.low is None or figure.high is None:
        return units.UNKNOWN
    return f"{rounded(figure.low)} to {rounded(figure.high)}"


def _compatibility(findings: Findings, most: int) -> Iterator[Block]:
    groups = defaultdict(list)
    for cell in findings.cells:
        place = f" in environment {cell.environment}" if findings.environments[1:] else ""
        groups[cell.workload + place].append(cell)
    for title, cells in groups.items():
        values: dict[str, dict[Label, None]] = defaultdict(dict)
        excluded = [each for each in findings.excluded if each.workload == cells[0].workload]
        for cell in cells:
            for axis, label in cell.axes.items():
                values[axis][label] = None
        is_grid = len(values) > 1 and "log" not in values
        across = next((a for a in reversed(values) if is_grid and 1 < len(values[a]) <= _MAX_COLUMNS), "")
        down, columns = [axis for axis in values if axis != across], list(values[across]) if across else [""]
        grid: dict[tuple[Label, ...], dict[Label, Entry]] = defaultdict(dict)
        for cell in cells:
            word = {"partial": f"partial: {cell.failure_class}", "skipped": "to run"}.get(cell.status)
            word = "not needed" if cell.reason == NOT_NEEDED else word
            entry = Entry(word or cell.failure_class or "ok", f"status {cell.status}", cell.log)
            grid[tuple(cell.axes.get(axis, "") for axis in down)][cell.axes.get(across, "")] = entry
        for each in excluded:
            if (row := grid.get(tuple(each.axes[axis] for axis in down))) is not None:
                row[each.axes.get(across, "")] = Entry("excluded", "faint")
        rows = [
            [
                *(Entry(text_of(label)) for label in labels),
                *(row.get(c) or Entry("-", "faint") for c in columns),
            ]
            for labels, row in grid.items()
        ]
        yield Block("h3", title)
        yield from table(
            [*down, *(describe({across: c}) if across else "status" for c in columns)], rows, most
        )
    by_reason = defaultdict(list)
    for each in findings.excluded:
        by_reason[each.reason].append(name_cell(each.workload, each.axes))
    yield from (Block("item", f"Excluded: {some(names)}. Why: {why}") for why, names in by_reason.items())


def _rankings(rankings: Sequence[Ranking], count: int, most: int) -> Iterator[Block]:
    for ranking in rankings:
        yield from ranking_table(ranking, most)
    if count > len(rankings):
        yield Block("faint", f"These are {len(rankings):,} of {count:,} rankings. `--json` has them all.")
    if rankings and not any(ranking.within_run for ranking in rankings):
        yield Block(
            "faint",
            "A figure is the geometric mean of its runs. Ratios pair the runs of one round, and their intervals "
            "allow for the number of comparisons: all of them hold together with at least 95% confidence. "
            "Same means within 1%, and unclear that more repeats are needed to tell.",
        )


def _effects(findings: Findings, rankings: Sequence[Ranking], most: int) -> Iterator[Block]:
    headings = ["axis", "from", "to", ">ratio", ">interval", "verdict", ">pairs of cells", ">their ratios"]
    for ranking in rankings:
        rows = [
            [
                Entry(effect.axis + (f", with {describe(effect.given)}" if effect.given else "")),
                *(Entry(text_of(each)) for each in (effect.a, effect.b)),
                *comparison_entries(effect.comparison),
                Entry(str(effect.pairs)),
                Entry(f"{effect.least:.3f} to {effect.most:.3f}" if effect.pairs > 1 else units.UNKNOWN),
            ]
            for effect in ranking.effects
            if effect.axis != "log"
        ]
        if rows:
            yield Block("h3", f"{ranking.title}: {ranking.metric}")
            yield from table(headings, rows, most)
    if any(tally.working < tally.ran > 1 for tally in findings.tallies):
        rows = [
            [
                *map(
                    Entry,
                    (tally.workload, tally.axis, text_of(tally.value), f"{tally.working} of {tally.ran}"),
                )
            ]
            for tally in findings.tallies
            if tally.axis != "log"
        ]
        yield Block("h3", "On whether a cell works")
        yield from table(["workload", "axis", "value", ">cells that work"], rows, most)


def _extended(cells: Sequence[CellReport], most: int) -> Iterator[Block]:
    def row(cell: CellReport, step: StepReport) -> list[Entry]:
        figures = "; ".join(f"{name}: {rounded(f.mean)} {f.unit}".strip() for name, f in step.metrics.items())
        peaks = [
            f"{value:.0f} {unit}"
            for value, unit in ((step.peak_celsius, "C"), (step.peak_watts, "W"))
            if value
        ]
        status = Entry(step.failure_class or "ok", f"status {step.status}", step.log)
        details = (figures, ", ".join(peaks), ", ".join(step.throttled))
        return [
            Entry(str(cell)),
            Entry(step.name),
            status,
            *(Entry(text or units.UNKNOWN) for text in details),
        ]

    rows = [row(cell, step) for cell in cells for step in cell.extended]
    yield from table(["cell", "step", "status", "figures, from one run", "peak", "throttled by"], rows, most)


def _cause(cause: Cause, most: int) -> Iterator[Block]:
    count = len(cause.cases)
    yield Block("h3", f"{cause.failure_class}: {plural(count, 'cell')}")
    shared = f"All of these have {describe(cause.shared)}." if cause.shared else ""
    if text := f"{cause.cause} {shared}".strip():
        yield Block("text", text)
    if cause.advice:
        yield Block("text", f"What to try: {cause.advice}")
    rows = [[Entry(c.cell), Entry(c.stage, link=c.log), Entry(c.line, "code")] for c in cause.cases[:most]]
    yield from table(["cell", "stage", "log line"], rows, most, count)


def _analysis(text: str | None) -> Iterator[Block]:
    if text:
        yield Block(
            "faint", "A language model wrote this from a brief of the evidence. Nothing has checked it."
        )
        yield Block("quote", text)


def _environments(findings: Findings) -> Iterator[Block]:
    for environment in findings.environments:
        facts = {name: value for name, value in environment.facts().items() if value != NONE}
        rows = [
            [Entry(name), Entry(value)] for name, value in {"Recorded": environment.recorded, **facts}.items()
        ]
        yield Block("table", headings=["Environment", environment.id], rows=rows)


def _software(cells: Sequence[CellReport], most: int) -> Iterator[Block]:
    users: dict[tuple[str, str], list[CellReport]] = defaultdict(list)
    for cell in cells:
        for name, value in (cell.made_of | cell.facts).items():
            # A program's libraries are many, and a change of one is named when it happens.
            if name not in ("text", "audio_s", "build_number") and not _LIBRARY.search(name):
                users[name, value].append(cell)

    workloads = {cell.workload for cell in cells}

    def who(group: list[CellReport]) -> str:
        first = ({"workload": group[0].workload} if len(workloads) > 1 else {}) | group[0].axes
        shared = {k: v for k, v in first.items() if all(c.axes.get(k, c.workload) == v for c in group)}
        return f"{len(group):,} of {len(cells):,}" + (f", with {describe(shared)}" if shared else "")

    rows = [
        [Entry(name), Entry(value, "code"), Entry(who(group))]
        for (name, value), group in sorted(users.items())
    ]
    yield from table(["image, file or fact", "id, SHA-256 or value", "cells"], rows, most)
