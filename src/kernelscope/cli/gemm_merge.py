"""`kernelscope gemm merge`."""

from argparse import Namespace

from kernelscope.cli.parsing import Subcommands, add_command, add_workspace, print_json, truth


def register(commands: Subcommands) -> None:
    parser = add_command(commands, "merge", "merge tuned Tensile logic into a library's, or two tunings", run)
    add = parser.add_argument
    add("base", metavar="BASE", help="the library's logic folder, such as .../gfx942/Equality, or a tuning")
    add(
        "incremental",
        metavar="INCREMENTAL",
        help="Tensile's 3_LibraryLogic, a folder above it, one file, or a tuning",
    )
    add("output", metavar="OUT", help="where to write the result; may be BASE")
    add("--dry-run", action="store_true", help="show what would change, and write nothing")
    add("--strict", action="store_true", help="leave out what is never reached, or captures untuned sizes")
    add_workspace(parser)
    add(
        "--force-merge",
        type=lambda text: None if text.lower() == "none" else truth(text),
        metavar="BOOL",
        help="false: replace a known size only by a higher efficiency (default: always replace)",
    )
    add("--no-eff", action="store_true", help="store an efficiency of 0.0 for the sizes taken over")
    add("--notrim", action="store_true", help="keep the leading dimensions of eight-number sizes")
    add("--add-solution-tags", action="store_true", help="let a size have a solution with and without MFMA")
    add("-v", "--verbosity", type=int, choices=range(3), default=1, help="0: files, 1: changed sizes, 2: all")


def run(args: Namespace) -> None:
    from kernelscope.gemm.tuning_folder import is_tuning, tuning_folder

    are_tunings = any(is_tuning(tuning_folder(path)) for path in (args.base, args.incremental))
    (_merge_tunings if are_tunings else _merge_logic)(args)


def _merge_tunings(args: Namespace) -> None:
    from kernelscope.api.tuning import merge_tunings
    from kernelscope.report.tuning import print_tuning

    tuning = merge_tunings(args.base, args.incremental, output=args.output, dry_run=args.dry_run)
    folder = None if args.dry_run else args.output
    if args.json:
        print_json(tuning)
    else:
        print_tuning(tuning, folder)


def _merge_logic(args: Namespace) -> None:
    from kernelscope.api.gemm_merge import merge_logic
    from kernelscope.report.tensile import print_merge

    result = merge_logic(
        args.base,
        args.incremental,
        args.output,
        force_merge=args.force_merge,
        no_eff=args.no_eff,
        trim=not args.notrim,
        add_solution_tags=args.add_solution_tags,
        dry_run=args.dry_run,
        strict=args.strict,
        workspace_mib=args.workspace,
    )
    if args.json:
        print_json(result)
    else:
        print_merge(result, args.verbosity)
