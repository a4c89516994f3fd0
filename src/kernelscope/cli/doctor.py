"""`kernelscope doctor`."""

from argparse import Namespace

from kernelscope.cli.parsing import Subcommands, add_command, print_json


def register(commands: Subcommands) -> None:
    add_command(commands, "doctor", "show what is installed, and what each missing part would enable", run)


def run(args: Namespace) -> None:
    from kernelscope.api.doctor import doctor
    from kernelscope.report.terminal import plain, print_table

    checkup = doctor()
    if args.json:
        print_json(checkup)
        return
    rows = (
        (part.name, part.found or plain(f"missing. {part.how_to_get}", "yellow"), part.enables)
        for part in checkup.parts
    )
    print_table(["part", "found", "enables"], rows)
