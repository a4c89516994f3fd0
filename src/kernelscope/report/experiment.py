"""An experiment's files, and what the terminal shows of it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

from kernelscope.core.outputs import Folder
from kernelscope.core.stored import StoredFormat
from kernelscope.core.words import shorten
from kernelscope.experiment.findings.model import Findings
from kernelscope.experiment.findings.phrases import rounded
from kernelscope.experiment.imports.collection import Imported
from kernelscope.experiment.machine.environment import MachineFacts
from kernelscope.report.blocks import Block
from kernelscope.report.experiment_changes import upgrades
from kernelscope.report.experiment_grids import grid_table, wins_table
from kernelscope.report.experiment_kernels import short_breakdown
from kernelscope.report.experiment_markdown import FILE, write_markdown
from kernelscope.report.experiment_outline import outline, ranking_table
from kernelscope.report.page import PAGE_MARK, render_page
from kernelscope.report.terminal import print_table, say

PAGE = "report.html"
_METHOD = (
    "Ratios come from paired t-tests on log ratios, paired by round, with a weighted Bonferroni correction. "
    "Three or more rivals pool their variance unless Bartlett's test rejects that. Same is an equivalence test."
)
_UNPAIRED_METHOD = (
    "Imported runs were not interleaved, so ratios come from Welch's t-test on logarithms, with a Bonferroni "
    "correction within each ranking. With fewer than three logs of a cell, the verdict is within-run: it rests on "
    "a log's own samples."
)
# What a terminal shows. Past the last, only the imported logs that are not ok are listed.
_MAX_LINES, _MAX_COLUMNS, _MAX_LOGS = 40, 6, 30


class _Environments(msgspec.Struct):
    environments: list[MachineFacts]


_ENVIRONMENTS = StoredFormat("environment", 1, _Environments)


def check_findings(folder: Path) -> None:
    """Refuse, before any work, a folder whose findings are not ours to replace."""
    Folder(folder).check_writable()
    Folder(folder).place(FILE)
    Folder(folder).check(PAGE, PAGE_MARK)


def check_environments(folder: Path) -> None:
    """Do the same for its record of the environments."""
    Folder(folder).check("ENVIRONMENT.txt", rb"=== Environment \w+ ===\s+Recorded: ")
    Folder(folder).check("ENVIRONMENT.json", _ENVIRONMENTS.mark)


def write_environments(folder: Path, environments: Sequence[MachineFacts]) -> None:
    """Write ENVIRONMENT.txt and ENVIRONMENT.json."""
    if environments:
        Folder(folder).write("ENVIRONMENT.txt", "\n".join(each.text() for each in environments))
        Folder(folder).write("ENVIRONMENT.json", _ENVIRONMENTS.encode(_Environments(list(environments))))


def write_findings(folder: Path, findings: Findings, *, imported: bool = False) -> None:
    """Write FINDINGS.md and report.html."""
    method = [Block("h2", "Method"), Block("text", _UNPAIRED_METHOD if imported else _METHOD)]
    blocks = outline(findings) + method * bool(findings.comparisons)
    notes = write_markdown(folder, findings, blocks)
    titles = {"name": findings.name, "heading": findings.question or findings.name}
    Folder(folder).write(PAGE, render_page("experiment.html", blocks=blocks, notes=notes, **titles))


def print_findings(findings: Findings, folder: Path) -> None:
    """Print the first rankings and breakdowns, the failures and the conclusion."""
    _print_summary(findings)
    if Folder(folder).is_writable():
        print_written(folder)


def print_imported(imported: Imported) -> None:
    """Print each log's verdict, or of many logs those that failed, and then how they rank."""
    rows, is_many = [], len(imported.results) > _MAX_LOGS
    listed = [result for result in imported.results if not is_many or result.failure_class]
    for result in listed[:_MAX_LOGS]:
        figures = [f"{metric.test} {rounded(metric.value)}" for metric in result.metrics]
        more = f" and {len(figures) - 3} more" if figures[3:] else ""
        detail = shorten(result.line, 90) if result.line else ", ".join(figures[:3]) + more
        rows.append((Path(result.log).name, result.status, result.failure_class or "", detail))
    if rows:
        print_table(["log", "status", "failure", "figures or log line"], rows)
    if is_many:
        counts = Counter(result.status for result in imported.results)
        say(
            f"{len(imported.results):,} logs: {', '.join(f'{n:,} {status}' for status, n in counts.most_common())}."
        )
    for machine in imported.machines[:_MAX_LOGS]:
        facts = machine.environment.facts().items() if machine.environment else ()
        text = "; ".join([*map(str, machine.gpus), *(f"{name}: {value}" for name, value in facts)])
        say(f"{machine.log}: {shorten(text, 160) if is_many else text}")
    if imported.findings.comparisons:
        print()
        _print_summary(imported.findings, with_failures=len(listed) > _MAX_LOGS)


def print_blocks(blocks: Iterable[Block]) -> None:
    """Print headings, sentences and tables."""
    for block in blocks:
        if block.rows:
            print_table(block.headings, ([entry.text for entry in row] for row in block.rows))
            print()
        else:
            say(block.text, {"h3": "bold", "faint": "dim"}.get(block.kind, ""))


def print_conclusion(lines: Sequence[str]) -> None:
    """Print a conclusion, or the start of a long one."""
    for line in lines[:_MAX_LINES]:
        say(line)
    if more := lines[_MAX_LINES:]:
        say(f"There are {len(more):,} more lines, in the page and under --json.", "dim")


def _print_summary(findings: Findings, *, with_failures: bool = True) -> None:
    if findings.has_grid_of_several_rows:
        print_blocks(
            block
            for grid in findings.grids[:2]
            for block in grid_table(grid, 25, _MAX_COLUMNS, or_winners=True)
        )
        print_blocks(wins_table(findings.wins, 10))
    else:
        print_blocks(block for ranking in findings.rankings[:4] for block in ranking_table(ranking, 10))
    print_blocks(block for pairs in findings.broken_down()[:3] for block in short_breakdown(pairs))
    print_blocks(upgrades(findings, 10))
    if findings.failures and with_failures:
        rows = ((c.failure_class, len(c.cases), shorten(c.cases[0].line, 110)) for c in findings.failures)
        print_table(["failure", ">cells", "log line"], rows)
        print()
    print_conclusion(findings.conclusion)
    for note in findings.anomalies[:3]:
        say(f"Note: {note}", "yellow")


def print_written(folder: Path) -> None:
    """Say where the findings are."""
    say(f"Wrote {folder / FILE} and {PAGE}", "dim")
