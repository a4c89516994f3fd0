"""`kernelscope which`."""

import os
from argparse import ArgumentTypeError, Namespace
from pathlib import Path

from kernelscope.cli.parsing import (
    Subcommands,
    add_command,
    positive_int,
    print_json,
)
from kernelscope.core.errors import InputError, KernelscopeError

_ONLY_OURS = ("--arch", "--asm", "--cus", "--html", "--json", "--library")


def register(commands: Subcommands) -> None:
    parser = add_command(
        commands,
        "which",
        "find the kernel and file behind each GEMM call, and why that one",
        run,
        takes_program=True,
        writes=["html"],
    )
    parser.usage = "%(prog)s [options] (LOG | CAPTURE | --index N | -- BENCH-LINE)"
    parser.add_argument(
        "log",
        nargs="?",
        metavar="LOG",
        help="a capture, or a log of bench lines, TENSILE_DB or AMD_LOG_LEVEL; - reads stdin",
    )
    parser.add_argument(
        "--index", "--solution-index", type=int, metavar="N", help="explain this solution index"
    )
    parser.add_argument(
        "--library",
        action="append",
        default=[],
        metavar="DIR",
        help="the folder of rocBLAS or hipBLASLt, or a prefix such as /opt/rocm (default: search)",
    )
    parser.add_argument(
        "--arch", help="the target or GPU, such as gfx90a or MI250X (default: the log's, or this machine's)"
    )
    parser.add_argument(
        "--cus", type=positive_int, metavar="N", help="the GPU's compute units, as HIP counts them"
    )
    parser.add_argument(
        "--workspace",
        type=_mebibytes,
        metavar="MIB",
        help="the library's workspace (default: 32, or rocBLAS's own 128 on gfx942 and gfx950)",
    )
    parser.add_argument("--asm", action="store_true", help="go on to each kernel's assembly")
    parser.add_argument("--html", type=Path, metavar="FILE", help="write the one kernel's linked listing")


def run(args: Namespace) -> None:
    from kernelscope.api.inputs import code_files, profile_files
    from kernelscope.api.which import which
    from kernelscope.core.atomic import write_atomic
    from kernelscope.core.outputs import check_outputs
    from kernelscope.report import assembly, calls
    from kernelscope.report.lines import print_lines

    # A bench line's unknown flags are passed over, so one of ours would be lost without a word.
    if late := next((word for word in args.program if word.partition("=")[0] in _ONLY_OURS), None):
        raise InputError(f"{late} is no flag of the bench line. Put it before the `--`")
    log, line = args.log, " ".join(args.program) or None
    if log and not line and "-bench " in log and not os.access(log, os.F_OK):
        log, line = None, log
    log = "/dev/stdin" if log == "-" else log
    if args.html:
        # A library's file stands for the folder that it lies in.
        homes = [path if path.is_dir() else path.parent for path in map(Path, args.library)]
        check_outputs([args.html], [*code_files(homes, [args.html]), *(profile_files(log) if log else ())])
    found = which(
        log,
        line=line,
        index=args.index,
        library=args.library,
        arch=args.arch,
        cus=args.cus,
        workspace_bytes=args.workspace,
    )
    if not any(call.kernel for call in found.calls):
        raise KernelscopeError(found.calls[0].doubts[0].removesuffix("."))
    listings = []
    if args.asm or args.html:
        from kernelscope.api.asm import asm

        firsts = {call.code: call for call in reversed(found.calls) if call.code}
        if not firsts:
            raise InputError(
                "no file at hand holds the kernel's code. Name the library that ran with --library"
            )
        if args.html and len(firsts) > 1:
            raise InputError(
                f"--html takes one kernel, and these calls run {len(firsts)}. Use: kernelscope asm"
            )
        for code in dict.fromkeys(call.code for call in found.calls if call.code):
            dispatch = firsts[code].dispatch
            listings.append(asm(code) if dispatch is None else asm(log, dispatch=dispatch, library=code.file))
    if args.html:
        from kernelscope.report.assembly_page import assembly_page

        # Without --library, we know only now where the library lies.
        code_file = Path(listings[0].kernel.file)
        check_outputs([args.html], code_files([code_file, code_file.parent], [args.html]))
        write_atomic(args.html, assembly_page(listings[0]))
    if args.json:
        print_json({**calls.calls_json(found), "listings": [assembly.listing_json(one) for one in listings]})
        return
    calls.print_calls(found)
    for listing in listings:
        print()
        assembly.print_listing(listing, lines=args.asm)
    if args.html:
        print_lines([(f"Wrote {args.html}", "")])


def _mebibytes(text: str) -> int:
    if not text.isdecimal() or len(text) > 9:
        raise ArgumentTypeError(f"{text!r} is not a whole number of MiB")
    return int(text) << 20
