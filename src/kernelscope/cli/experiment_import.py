"""`kernelscope experiment import`."""

from argparse import Namespace
from pathlib import Path

from kernelscope.cli.experiment_report import add_outputs
from kernelscope.cli.parsing import Parser, Subcommands, add_command, print_json


def register(commands: Subcommands) -> None:
    parser = add_command(
        commands, "import", "judge logs and SoftAb folders that were made elsewhere", run, writes=("csv",)
    )
    parser.add_argument("logs", nargs="+", metavar="LOG", help="a log, or a folder of them")
    parser.add_argument("-o", "--output", metavar="DIR", help="write FINDINGS.md and report.html there")
    parser.add_argument(
        "--device",
        choices=["gpu", "cpu"],
        help="what the runs were meant for (default: a GPU only where the log looks for one in vain)",
    )
    parser.add_argument(
        "--signatures", action="append", default=[], metavar="TOML", help="more failure signatures"
    )
    add_axes(parser)
    add_outputs(parser)


def add_axes(parser: Parser) -> None:
    """Add --axes."""
    parser.add_argument(
        "--axes",
        metavar="REGEX",
        help="named groups over the logs' paths become axes, as in '(?P<model>.+?)__(?P<backend>.+?)__'",
    )


def run(args: Namespace) -> None:
    from kernelscope.api.experiment import import_logs
    from kernelscope.report.experiment import print_imported, print_written

    imported = import_logs(
        args.logs,
        args.output,
        device=args.device,
        signatures=args.signatures,
        analyst=args.analyst,
        axes=args.axes,
        csv=args.csv,
    )
    if args.json:
        print_json(imported)
        return
    print_imported(imported)
    if args.output:
        print_written(Path(args.output))
