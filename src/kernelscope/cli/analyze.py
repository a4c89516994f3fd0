"""`kernelscope analyze`."""

from argparse import Namespace

from kernelscope.cli.parsing import Subcommands, add_command, print_json


def register(commands: Subcommands) -> None:
    parser = add_command(commands, "analyze", "show the kernels and dispatches of a capture", run)
    parser.add_argument("path", metavar="PATH", help="a capture")
    parser.add_argument("-k", "--kernel", help="list the dispatches of the kernels whose name holds this")


def run(args: Namespace) -> None:
    from kernelscope.api.analyze import analyze
    from kernelscope.report.kernels_by_time import print_dispatches, print_kernels
    from kernelscope.report.terminal import say

    analysis = analyze(args.path, kernel=args.kernel)
    if args.json:
        print_json(analysis)
        return
    print_kernels(analysis.kernels)
    if analysis.dispatches:
        print_dispatches(analysis.dispatches)
    for note in analysis.notes:
        say(note, "yellow")
