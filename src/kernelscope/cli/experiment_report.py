"""`kernelscope experiment report`."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from kernelscope.cli.parsing import Parser, Subcommands, add_command, print_json

if TYPE_CHECKING:
    from kernelscope.experiment.findings.model import Findings


def register(commands: Subcommands) -> None:
    parser = add_command(commands, "report", "write FINDINGS.md and report.html", run, writes=("csv",))
    parser.add_argument("folder", metavar="DIR", help="the folder with experiment.toml")
    add_reporting(parser)


def add_outputs(parser: Parser) -> None:
    """Add --analyst and --csv."""
    parser.add_argument(
        "--analyst",
        metavar="CMD",
        help="pipe a brief to this language model's command line, and add its answer",
    )
    parser.add_argument("--csv", metavar="FILE", help="write each cell's figures as CSV")


def add_gate(parser: Parser, regression: str) -> None:
    """Add the flags for CI."""
    parser.add_argument("--fail-on-regression", action="store_true", help=f"exit with 1 if {regression}")
    parser.add_argument(
        "--accept-regressions",
        action="store_true",
        help="note the present regressions as accepted, so that they fail only if they grow",
    )


def add_reporting(parser: Parser) -> None:
    """Add what `run` and `report` share."""
    add_outputs(parser)
    add_gate(
        parser,
        "a cell is worse than its baseline, its reference, an earlier version or an earlier environment",
    )


def show(findings: "Findings", args: Namespace) -> int:
    """Print the findings, and give the exit code."""
    from kernelscope.report.experiment import print_findings

    folder = Path(args.folder)
    if args.json:
        print_json(findings)
    else:
        print_findings(findings, folder if folder.is_dir() else folder.parent)
    return gate(findings.regressions, args)


def gate(regressions: list[str], args: Namespace) -> int:
    """Give the exit code, and say why it is 1."""
    from kernelscope.report.terminal import say

    if not args.fail_on_regression or not regressions:
        return 0
    sys.stdout.flush()
    say("\n".join(f"regression: {line}" for line in regressions[:50]), stderr=True)
    say("If that is as intended, pass --accept-regressions once", "dim", stderr=True)
    return 1


def run(args: Namespace) -> int:
    from kernelscope.api.experiment import report_experiment

    findings = report_experiment(
        args.folder, analyst=args.analyst, accept_regressions=args.accept_regressions, csv=args.csv
    )
    return show(findings, args)
