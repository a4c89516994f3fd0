"""`kernelscope record`."""

import sys
from argparse import ArgumentParser, Namespace

from kernelscope.cli.parsing import Subcommands, add_command, print_json, seconds


def register(commands: Subcommands) -> None:
    summary = "record the kernels and GEMM calls of an unmodified program"
    parser = add_command(commands, "record", summary, run, takes_program=True)
    parser.usage = "%(prog)s -o CAPTURE [options] -- PROGRAM [ARGUMENT ...]"
    parser.add_argument("-o", "--output", required=True, metavar="CAPTURE", help="the folder to write")
    add_window(parser)
    parser.add_argument("--keep-running", action="store_true", help="let the program run on after --duration")


def add_window(parser: ArgumentParser) -> None:
    parser.add_argument("--skip", type=seconds, default=0, metavar="TIME", help="start recording this late")
    parser.add_argument(
        "--duration", type=seconds, metavar="TIME", help="record this long, then stop the program"
    )


def run(args: Namespace) -> int:
    from kernelscope.api.record import record
    from kernelscope.report.recording import print_recording, recording_json

    capture = record(
        args.program,
        args.output,
        skip=args.skip,
        duration=args.duration,
        keep_running=args.keep_running,
        stdout=sys.stderr if args.json else None,
    )
    if args.json:
        print_json(recording_json(capture, args.output))
    else:
        print_recording(capture, args.output)
    return capture.info.exit_code or 0
