"""`kernelscope asm`."""

import os
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from kernelscope.cli.parsing import (
    Subcommands,
    add_command,
    positive_int,
    print_json,
    progress_on_terminal,
)

if TYPE_CHECKING:
    from kernelscope.binary.listing import Listing
    from kernelscope.core.errors import Progress


def register(commands: Subcommands) -> None:
    parser = add_command(
        commands, "asm", "show one kernel's assembly, with its loops and occupancy", run, writes=["html"]
    )
    parser.add_argument("path", metavar="PATH", help="a library, program, code object, folder or capture")
    parser.add_argument("-k", "--kernel", metavar="NAME", help="the name, mangled or not, or a part of it")
    parser.add_argument("--arch", help="the target or GPU; compute_90 means PTX")
    parser.add_argument(
        "-d", "--dispatch", type=int, metavar="ID", help="in a capture, the kernel of this dispatch"
    )
    parser.add_argument(
        "--library",
        action="append",
        default=[],
        metavar="PATH",
        help="for a profile without code: a file or folder that has its kernels",
    )
    parser.add_argument("--pick", type=positive_int, metavar="N", help="take the Nth of several matches")
    parser.add_argument("--threads", type=positive_int, metavar="N", help="the block size for the occupancy")
    parser.add_argument(
        "--control", action="store_true", help="show NVIDIA's stall, yield and barrier fields"
    )
    parser.add_argument("--spec", help="a spec of `isa solve`, to show the free registers before each line")
    parser.add_argument("--summary", action="store_true", help="leave the instructions out of the terminal")
    parser.add_argument("--html", type=Path, metavar="FILE", help="write a linked listing")
    diff = parser.add_argument_group("comparing, with addresses and register numbers set aside")
    diff.add_argument(
        "--diff", metavar="OTHER", help="the path of another build, or the name of another kernel"
    )
    diff.add_argument("--diff-kernel", metavar="NAME", help="the other kernel's name, if it differs")
    diff.add_argument("--diff-arch", metavar="ARCH", help="the other kernel's target, if it differs")
    diff.add_argument("--diff-dispatch", type=int, metavar="ID", help="the other kernel's dispatch")


def run(args: Namespace) -> None:
    from kernelscope.api.asm import asm, diff_asm
    from kernelscope.core.atomic import write_atomic
    from kernelscope.core.outputs import check_outputs
    from kernelscope.report import assembly
    from kernelscope.report.lines import print_lines

    if args.html:
        _check_page(args)
    with progress_on_terminal() as progress:
        listing = asm(
            args.path,
            args.kernel,
            arch=args.arch,
            dispatch=args.dispatch,
            library=args.library,
            pick=args.pick,
            threads=args.threads,
            control=args.control,
            spec=args.spec,
            progress=progress,
        )
        other = _other(args, listing, progress)
    difference = diff_asm(listing, other) if other else None
    if args.html:
        from kernelscope.report.assembly_page import assembly_page

        # A library may keep its code in another file.
        check_outputs([args.html], [Path(one.kernel.file) for one in (listing, other) if one])
        write_atomic(args.html, assembly_page(difference or listing))
    if args.json:
        print_json(assembly.difference_json(difference) if difference else assembly.listing_json(listing))
    elif difference:
        assembly.print_difference(difference, lines=not (args.summary or args.html))
    else:
        assembly.print_listing(listing, lines=not (args.summary or args.html))
    if args.html and not args.json:
        print_lines([(f"Wrote {args.html}", "")])


def _check_page(args: Namespace) -> None:
    from kernelscope.api.inputs import code_files, profile_files, spec_files
    from kernelscope.core.outputs import check_outputs

    sources = [args.path, *([args.diff] if args.diff and os.access(args.diff, os.F_OK) else [])]
    check_outputs([args.html], code_files([*sources, *args.library], [args.html]))
    if args.spec:
        check_outputs([args.html], spec_files(args.spec))
    if args.library or args.dispatch is not None:
        check_outputs([args.html], (file for source in sources for file in profile_files(source)))


def _other(args: Namespace, first: "Listing", progress: "Progress") -> "Listing | None":
    from kernelscope.api.asm import asm

    if not (args.diff or args.diff_kernel or args.diff_arch) and args.diff_dispatch is None:
        return None
    is_path = args.diff and (args.diff_kernel or "/" in args.diff or os.access(args.diff, os.F_OK))
    name = args.diff_kernel or (None if is_path else args.diff)
    if not name and args.diff_dispatch is None:
        name = first.kernel.name
    # Another build may be for another GPU, but another kernel of this one should be for the same.
    arch = args.diff_arch or args.arch or (None if is_path else first.kernel.arch)
    return asm(
        args.diff if is_path else args.path,
        name,
        arch=arch,
        dispatch=args.diff_dispatch,
        library=args.library,
        threads=args.threads,
        control=args.control,
        progress=progress,
    )
