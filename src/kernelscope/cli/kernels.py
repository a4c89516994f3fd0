"""`kernelscope kernels`."""

from argparse import Namespace
from pathlib import Path

from kernelscope.cli.parsing import (
    Subcommands,
    add_command,
    print_json_rows,
    progress_on_terminal,
)
from kernelscope.core.errors import InputError


def register(commands: Subcommands) -> None:
    parser = add_command(
        commands,
        "kernels",
        "list the GPU kernels in a binary, a folder or a capture",
        run,
        writes=["extract"],
    )
    parser.add_argument(
        "paths", nargs="+", metavar="PATH", help="a library, program, code object, folder or capture"
    )
    parser.add_argument(
        "-k", "--kernel", metavar="TEXT", help="only kernels whose name, mangled or not, holds this"
    )
    parser.add_argument("--arch", help="only kernels for this target or GPU; compute_90 means PTX")
    parser.add_argument("--all", action="store_true", help="show every row on a terminal too")
    parser.add_argument(
        "--extract",
        metavar="OUT",
        help="write the kernels' code object to a file, or several into a folder that exists",
    )


def run(args: Namespace) -> None:
    from kernelscope.api.inputs import code_files
    from kernelscope.api.kernels import extract_code, list_kernels
    from kernelscope.core.outputs import check_outputs

    files = [Path(args.extract)] if args.extract and not Path(args.extract).is_dir() else []
    check_outputs(files, code_files(args.paths, files))
    with progress_on_terminal() as progress:
        kernels = list_kernels(*args.paths, kernel=args.kernel, arch=args.arch, progress=progress)
    written = []
    if args.extract:
        objects = {(kernel.file, kernel.place): kernel for kernel in kernels}
        if len(objects) > 1 and files:
            raise InputError(
                f"these kernels lie in {len(objects):,} code objects. Narrow them with -k and --arch, or "
                "give --extract a folder that exists"
            )
        written = [extract_code(kernel, args.extract) for kernel in objects.values()]
    if args.json:
        print_json_rows("kernels", kernels, extracted=written)
        return
    from kernelscope.report.kernel_list import print_kernel_list

    print_kernel_list(kernels, written, everything=args.all)
