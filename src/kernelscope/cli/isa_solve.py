"""`kernelscope isa solve`, and the steps of nv_isa_solver's workflow: `scan`, `populate-cache` and `mutate`."""

from argparse import Namespace
from pathlib import Path

from kernelscope.cli.parsing import Parser, Subcommands, add_command, positive_int, print_json
from kernelscope.core.errors import InputError


def register(commands: Subcommands) -> None:
    parser = add_command(
        commands, "solve", "derive a target's encodings from nvdisasm, with no GPU", run_solve
    )
    _add_flags(parser)
    parser.add_argument(
        "-o", "--output", type=Path, metavar="SPEC", help="the folder (default: kernelscope-out/isa-ARCH)"
    )
    parser.add_argument(
        "--filter",
        action="append",
        default=[],
        metavar="TEXT",
        help="solve only the forms whose key holds this, such as IMAD or FADD_R_R_FI; may be repeated",
    )
    parser = add_command(commands, "scan", "give the solver compiled code to start from (optional)", run_seed)
    parser.add_argument(
        "files", nargs="+", metavar="FILE", help="a cubin, a library, or cuobjdump's SASS text"
    )
    _add_flags(parser)
    parser.set_defaults(mutate=False)
    for name, summary in (
        ("populate-cache", "find the opcodes ahead of a solve (optional)"),
        ("mutate", "cross the known opcodes and operands, to find more forms (optional)"),
    ):
        parser = add_command(commands, name, summary, run_seed)
        _add_flags(parser)
        parser.set_defaults(files=[], mutate=name == "mutate")


def _add_flags(parser: Parser) -> None:
    parser.add_argument("--arch", help="the target, such as sm_90a or SM89")
    parser.add_argument(
        "--arch-code", type=positive_int, metavar="N", help="the target's number; --arch is enough"
    )
    parser.add_argument(
        "--cache-file",
        type=Path,
        metavar="FILE",
        help="where to keep the work (default: the cache folder). One of nv_isa_solver is only read",
    )
    parser.add_argument(
        "--num-parallel", type=positive_int, metavar="N", help="the cores to use (default: all)"
    )
    parser.add_argument(
        "--nvdisasm", metavar="PROGRAM", help="the nvdisasm to ask (default: the installed one)"
    )


def _arch(args: Namespace) -> str:
    from kernelscope.core.targets import parse_arch

    if not args.arch and not args.arch_code:
        raise InputError("name the target, as in --arch sm_90a")
    arch = parse_arch(args.arch or str(args.arch_code))
    if args.arch_code and arch.rstrip("af") != f"sm_{args.arch_code}":
        raise InputError(f"--arch {args.arch} and --arch_code {args.arch_code} disagree. Give --arch alone")
    return arch


def run_solve(args: Namespace) -> None:
    from kernelscope.api.isa import solve_isa
    from kernelscope.report import isa, terminal

    arch = _arch(args)
    with terminal.show_progress() as progress:
        solved = solve_isa(
            arch,
            args.output or Path("kernelscope-out") / f"isa-{arch}",
            cache_file=args.cache_file,
            cores=args.num_parallel,
            only=args.filter,
            nvdisasm=args.nvdisasm,
            progress=progress,
        )
    if args.json:
        print_json(solved)
        return
    isa.print_solved(solved)


def run_seed(args: Namespace) -> None:
    from kernelscope.api.isa import seed_isa
    from kernelscope.report import isa, terminal

    with terminal.show_progress() as progress:
        seeded = seed_isa(
            _arch(args),
            *args.files,
            mutate=args.mutate,
            cache_file=args.cache_file,
            cores=args.num_parallel,
            nvdisasm=args.nvdisasm,
            progress=progress,
        )
    if args.json:
        print_json(seeded)
        return
    isa.print_seeded(seeded)
