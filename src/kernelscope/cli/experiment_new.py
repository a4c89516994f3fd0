"""`kernelscope experiment new`."""

import shlex
from argparse import Namespace

from kernelscope.cli.parsing import Subcommands, add_command, print_json


def register(commands: Subcommands) -> None:
    parser = add_command(commands, "new", "make a dated folder from a template", run)
    parser.add_argument("name", metavar="NAME", help="the folder's name, after the date")
    parser.add_argument(
        "-t",
        "--template",
        default="cpu",
        help="cpu (the default), rocm-versions, vulkan-vs-hip, variables or servers",
    )
    parser.add_argument("--parent", default="experiments", metavar="DIR", help="default: %(default)s")


def run(args: Namespace) -> None:
    from kernelscope.api.experiment import new_experiment
    from kernelscope.core.words import printable_command
    from kernelscope.report.terminal import say

    folder = new_experiment(args.name, template=args.template, parent=args.parent)
    if args.json:
        print_json({"folder": folder})
    else:
        say(f"Made {folder}")
        say(
            f"Edit its experiment.toml, then: kernelscope experiment run {printable_command(shlex.quote(str(folder)))}"
        )
