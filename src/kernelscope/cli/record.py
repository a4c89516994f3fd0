"""`kernelscope record`."""

import sys
from argparse import ArgumentParser, Namespace

from kernelscope.cli.ending import like_the_program
from kernelscope.cli.parsing import Subcommands, add_command, positive_int, print_json, seconds


def register(commands: Subcommands) -> None:
    summary = "record the kernels, copies, operators and GEMM calls of an unmodified program"
    parser = add_command(commands, "record", summary, run, takes_program=True)
    parser.usage = "%(prog)s -o CAPTURE [options] -- PROGRAM [ARGUMENT ...]"
    parser.add_argument("-o", "--output", required=True, metavar="CAPTURE", help="the folder to write")
    add_window(parser)
    parser.add_argument("--keep-running", action="store_true", help="let the program run on after --duration")
    parser.add_argument(
        "--no-python",
        action="store_true",
        help="leave out PyTorch's operators, modules and lines, at less cost",
    )
    parser.add_argument(
        "--counters",
        nargs="*",
        metavar="NAME",
        help="collect hardware counters: the usual ones, or these counters, panels (AMD) or `full`",
    )
    parser.add_argument(
        "--sample", action="store_true", help="sample each instruction's stalls, for `asm` to show (NVIDIA)"
    )
    parser.add_argument(
        "-k", "--kernel", metavar="REGEX", help="collect counters or samples only for these kernels"
    )
    parser.add_argument(
        "--launch-count", type=positive_int, metavar="N", help="and only for N launches (AMD: of each kernel)"
    )


def add_window(parser: ArgumentParser) -> None:
    parser.add_argument("--skip", type=seconds, default=0, metavar="TIME", help="start recording this late")
    parser.add_argument(
        "--duration", type=seconds, metavar="TIME", help="record this long, then stop the program"
    )


def run(args: Namespace) -> int:
    return like_the_program(lambda: _record(args))


def _record(args: Namespace) -> int:
    from kernelscope.api.record import record
    from kernelscope.report.recording import print_recording, recording_json

    capture = record(
        args.program,
        args.output,
        skip=args.skip,
        duration=args.duration,
        keep_running=args.keep_running,
        counters=args.counters is not None and (",".join(args.counters).replace(",", " ").split() or True),
        sample=args.sample,
        kernel=args.kernel,
        launch_count=args.launch_count,
        python=not args.no_python,
        stdout=sys.stderr if args.json else None,
        progress=lambda doing, done=0, total=None: print(doing, file=sys.stderr),
    )
    if args.json:
        print_json(recording_json(capture, args.output))
    else:
        print_recording(capture, args.output)
    return capture.info.exit_code or 0
