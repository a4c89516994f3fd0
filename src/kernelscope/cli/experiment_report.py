"""`kernelscope experiment report`."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from kernelscope.cli.parsing import Parser, Subcommands, add_command, print_json

if TYPE_CHECKING:
    from kernelscope.experiment.findings.model import Findings


def register(commands: Subcommands) -> None:
    parser = add_command(commands, "report", "write FINDINGS.md and report.html", run)
    parser.add_argument("folder", metavar="DIR", help="the folder with experiment.toml")
    add_reporting(parser)


def add_analyst(parser: Parser) -> None:
    """Add --analyst."""
    parser.add_argument(
        "--analyst",
        metavar="CMD",
        help="pipe a brief to this language model's command line, and add its answer",
    )


def add_reporting(parser: Parser) -> None:
    """Add what `run` and `report` share."""
    add_analyst(parser)
    parser.add_argument(
        "--fail-on-regression", action="store_true", help="exit with 1 if a cell is worse than its baseline"
    )


def show(findings: "Findings", args: Namespace) -> int:
    """Print the findings, and give the exit code."""
    from kernelscope.report.experiment import print_findings
    from kernelscope.report.terminal import say

    folder = Path(args.folder)
    if args.json:
        print_json(findings)
    else:
        print_findings(findings, folder if folder.is_dir() else folder.parent)
    if not args.fail_on_regression or not findings.regressions:
        return 0
    sys.stdout.flush()
    say("\n".join(f"regression: {line}" for line in findings.regressions[:50]), stderr=True)
    return 1


def run(args: Namespace) -> int:
    from kernelscope.api.experiment import report_experiment

    return show(report_experiment(args.folder, analyst=args.analyst), args)
