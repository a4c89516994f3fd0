"""`kernelscope experiment run`."""

import shlex
from argparse import Namespace

from kernelscope.cli.experiment_report import add_reporting, show
from kernelscope.cli.parsing import Parser, Subcommands, add_command, print_json
from kernelscope.core.words import printable, printable_command


def register(commands: Subcommands) -> None:
    parser = add_command(
        commands, "run", "run or resume an experiment, and write its findings", run, writes=("csv",)
    )
    add_choices(parser, "run only these cells, afresh")
    parser.add_argument(
        "--accept-changes",
        action="store_true",
        help="after a change of the environment, an image, a model or a tuning, run afresh what it touches",
    )
    parser.add_argument(
        "--bisect",
        action="store_true",
        help="run only the values of the ordered axis that it takes to find the first bad one",
    )
    parser.add_argument("--slurm", action="store_true", help="spread the runs over a Slurm cluster")
    add_reporting(parser)


def add_choices(parser: Parser, cells: str) -> None:
    """Add what `build` and `run` share."""
    parser.add_argument("folder", metavar="DIR", help="the folder with experiment.toml")
    parser.add_argument("--dry-run", action="store_true", help="show each exact command, and run nothing")
    parser.add_argument(
        "--cell", action="append", default=[], metavar="AXIS=VALUE,..", help=f"{cells}; an id does too"
    )
    parser.add_argument(
        "--retry-failed",
        action="store_true",
        help="try the failed builds and runs again, and keep all other results",
    )


def run(args: Namespace) -> int:
    from kernelscope.api.experiment import run_experiment
    from kernelscope.core.programs import ending_as_interrupt
    from kernelscope.report.terminal import show_progress

    if args.dry_run:
        return _dry_run(args)
    with ending_as_interrupt(), show_progress() as progress:
        findings = run_experiment(
            args.folder,
            cells=args.cell,
            retry_failed=args.retry_failed,
            accept_changes=args.accept_changes,
            bisect=args.bisect,
            slurm=args.slurm,
            analyst=args.analyst,
            accept_regressions=args.accept_regressions,
            csv=args.csv,
            progress=progress,
        )
    return show(findings, args)


def _dry_run(args: Namespace) -> int:
    from kernelscope.api.experiment import plan_experiment
    from kernelscope.experiment.axes import describe

    plan = plan_experiment(args.folder, cells=args.cell)
    if args.json:
        print_json(plan)
        return 0
    lines = [f"# {len(plan.cells):,} cells. Each bench command runs up to {plan.repeats} times."]
    lines += map(printable_command, [f"cd {shlex.quote(plan.folder)}", *plan.builds.values()])
    for cell in plan.cells:
        lines += ["", _comment(f"{cell.id}: {cell.workload} {describe(cell.axes)}")]
        lines += [_comment(f"with the tuning {cell.tuning}")] if cell.tuning else []
        lines += [
            f"{printable_command(command)}  {_comment(name)}" for name, command in cell.commands.items()
        ]
    print(*lines, sep="\n")
    return 0


def _comment(text: str) -> str:
    return f"# {' '.join(printable(text).encode(errors='replace').decode().split())}"
