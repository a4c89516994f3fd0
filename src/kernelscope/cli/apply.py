"""`kernelscope apply`."""

import sys
from argparse import ArgumentParser, Namespace

from kernelscope.cli.ending import like_the_program
from kernelscope.cli.parsing import Subcommands, add_command, print_json


def register(commands: Subcommands) -> None:
    parser = add_command(
        commands, "apply", "run an unmodified program with a tuning and settings", run, takes_program=True
    )
    parser.usage = "%(prog)s [TUNING] [options] -- PROGRAM [ARGUMENT ...]"
    parser.add_argument(
        "tuning", nargs="?", metavar="TUNING", help="the folder of `optimize`, or a GEMM tuning alone"
    )
    add_kernel(parser)
    parser.add_argument(
        "--verify",
        action="store_true",
        help="compare each winner's first live call with cuBLAS's result, and drop a winner that differs",
    )


def add_kernel(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--kernel",
        action="append",
        default=[],
        metavar="CUBIN",
        help="load this cubin of `isa assemble` in place of its original",
    )


def run(args: Namespace) -> int:
    return like_the_program(lambda: _apply(args))


def _apply(args: Namespace) -> int:
    from kernelscope.api.apply import apply
    from kernelscope.report.tuning import print_effects

    applied = apply(
        args.tuning,
        args.program,
        verify=args.verify,
        kernel=args.kernel,
        stdout=sys.stderr if args.json else None,
    )
    if args.json:
        print_json(applied)
    else:
        print_effects(applied.took_effect)
    return applied.exit_code
