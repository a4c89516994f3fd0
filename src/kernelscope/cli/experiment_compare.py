"""`kernelscope experiment compare`."""

from argparse import ArgumentTypeError, Namespace

from kernelscope.cli.experiment_import import add_axes
from kernelscope.cli.experiment_report import add_gate, gate
from kernelscope.cli.parsing import Subcommands, add_command, print_json


def register(commands: Subcommands) -> None:
    summary = "find what got slower or broke between two folders or environments"
    parser = add_command(commands, "compare", summary, run, writes=("html", "csv"))
    parser.add_argument(
        "folders",
        nargs="+",
        metavar="DIR",
        help="OLD NEW, or more from the oldest: experiments, DIR@ENVIRONMENT or folders of logs. "
        "One experiment stands for its environments",
    )
    parser.add_argument(
        "--drift",
        type=_share,
        metavar="SHARE",
        help="the standard deviation of a figure between days, as 0.03 or 3%% (default: NEW's `drift`, or 3%%)",
    )
    add_axes(parser)
    parser.add_argument(
        "--html", metavar="FILE", help="write a page, which plots the history of more than two"
    )
    parser.add_argument("--csv", metavar="FILE", help="write the ratios as CSV")
    add_gate(parser, "a cell got worse or broke")


def _share(text: str) -> float:
    try:
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a share such as 0.03 or 3%") from None


def run(args: Namespace) -> int:
    from kernelscope.api.experiment_compare import compare_experiments
    from kernelscope.report.experiment_compare import print_comparison
    from kernelscope.report.terminal import say

    compared = compare_experiments(
        args.folders,
        drift=args.drift,
        axes=args.axes,
        accept_regressions=args.accept_regressions,
        html=args.html,
        csv=args.csv,
    )
    if args.json:
        print_json(compared)
    else:
        print_comparison(compared)
        if args.html or compared.history:
            say(f"Wrote {args.html}" if args.html else "Plot the history with --html FILE", "dim")
    return gate(compared.regressions, args)
