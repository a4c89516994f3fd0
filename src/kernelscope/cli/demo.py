"""`kernelscope demo`."""

from argparse import Namespace
from pathlib import Path

from kernelscope.cli.parsing import Subcommands, add_command, print_json


def register(commands: Subcommands) -> None:
    parser = add_command(
        commands, "demo", "optimize a bundled example; with no GPU, show a recorded run of it", run
    )
    parser.add_argument(
        "-o", "--output", default="kernelscope-demo", metavar="DIR", help="default: %(default)s"
    )


def run(args: Namespace) -> None:
    from kernelscope.api.optimize import demo
    from kernelscope.report.optimization import print_optimization
    from kernelscope.report.terminal import show_progress

    with show_progress() as progress:
        result = demo(args.output, progress=progress)
    if args.json:
        print_json(result)
    else:
        print_optimization(result, Path(args.output))
