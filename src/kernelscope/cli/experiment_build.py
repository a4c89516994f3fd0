"""`kernelscope experiment build`."""

from argparse import Namespace

from kernelscope.cli.experiment_run import add_choices
from kernelscope.cli.parsing import Subcommands, add_command, print_json


def register(commands: Subcommands) -> None:
    parser = add_command(commands, "build", "build or fetch each image once", run)
    add_choices(parser, "only the images of these cells")
    parser.add_argument("--force", action="store_true", help="also build the images that are up to date")


def run(args: Namespace) -> None:
    from kernelscope.api.experiment import build_experiment, plan_experiment
    from kernelscope.core.programs import ending_as_interrupt
    from kernelscope.core.words import printable_command
    from kernelscope.report.terminal import print_table, say, show_progress

    if args.dry_run:
        builds = plan_experiment(args.folder, cells=args.cell).builds
        return (
            print_json({"builds": builds})
            if args.json
            else say(printable_command("\n".join(builds.values())))
        )
    with ending_as_interrupt(), show_progress() as progress:
        images = build_experiment(
            args.folder, cells=args.cell, retry_failed=args.retry_failed, force=args.force, progress=progress
        )
    if args.json:
        return print_json({"images": images})
    if not images:
        return say("Every cell runs on the host, so there is nothing to build.")
    rows = ((i.image, i.failure_class or "ok", i.line or (i.image_id or "")[:12]) for i in images)
    return print_table(["image", "status", "id or log line"], rows)
