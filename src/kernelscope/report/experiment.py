"""An experiment's files, and what the terminal shows of it."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from kernelscope.core.outputs import Folder
from kernelscope.core.stored import StoredFormat
from kernelscope.core.words import shorten
from kernelscope.experiment.findings.conclusion import rounded
from kernelscope.experiment.findings.model import Findings
from kernelscope.experiment.importing import Imported
from kernelscope.experiment.machine.environment import MachineFacts
from kernelscope.report.blocks import Block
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


def write_findings(folder: Path, findings: Findings) -> None:
    """Write FINDINGS.md and report.html."""
    # The method stays out of the outline, whose text tells whether an analyst's stored answer is current.
    blocks = outline(findings) + [Block("h2", "Method"), Block("text", _METHOD)] * bool(findings.comparisons)
    notes = write_markdown(folder, findings, blocks)
    Folder(folder).write(PAGE, render_page("experiment.html", findings=findings, blocks=blocks, notes=notes))


def print_findings(findings: Findings, folder: Path) -> None:
    """Print the first rankings and breakdowns, the failures and the conclusion."""
    blocks = [block for ranking in findings.rankings[:4] for block in ranking_table(ranking, 10)]
    blocks += [block for pairs in findings.broken_down()[:3] for block in short_breakdown(pairs)]
    for block in blocks:
        if block.rows:
            print_table(block.headings, ([entry.text for entry in row] for row in block.rows))
            print()
        else:
            say(block.text, {"h3": "bold", "faint": "dim"}.get(block.kind, ""))
    if findings.failures:
        rows = ((c.failure_class, len(c.cases), shorten(c.cases[0].line, 110)) for c in findings.failures)
        print_table(["failure", ">cells", "log line"], rows)
        print()
    for line in findings.conclusion:
        say(line)
    for note in findings.anomalies[:3]:
        say(f"Note: {note}", "yellow")
    if Folder(folder).is_writable():
        print_written(folder)


def print_imported(imported: Imported) -> None:
    """Print each log's verdict."""
    rows = []
    for result in imported.results:
        figures = [f"{metric.test} {rounded(metric.value)}" for metric in result.metrics]
        more = f" and {len(figures) - 3} more" if figures[3:] else ""
        detail = shorten(result.line, 90) if result.line else ", ".join(figures[:3]) + more
        rows.append((Path(result.log).name, result.status, result.failure_class or "", detail))
    if rows:
        print_table(["log", "status", "failure", "figures or log line"], rows)
    for machine in imported.machines:
        text = machine.environment.text() if machine.environment else "; ".join(map(str, machine.gpus))
        say(f"{machine.log}: {text}")


def print_written(folder: Path) -> None:
    """Say where the findings are."""
    say(f"Wrote {folder / FILE} and {PAGE}", "dim")
