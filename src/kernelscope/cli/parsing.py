"""What all commands share: the parser's manners, argument types and `--json`."""

import argparse
import math
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

from kernelscope.core.errors import InputError, Progress, silent

if TYPE_CHECKING:
    Subcommands: TypeAlias = argparse._SubParsersAction["Parser"]
else:
    Subcommands = argparse._SubParsersAction


class Parser(argparse.ArgumentParser):
    """A parser whose mistakes are InputErrors. It takes no abbreviations: a new flag would break them."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def format_help(self) -> str:
        if sys.stdout.isatty():
            from rich_argparse import RichHelpFormatter

            self.formatter_class = RichHelpFormatter
        return super().format_help()

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See: {self.prog} --help")


def add_command(
    commands: Subcommands,
    name: str,
    summary: str,
    run: Callable[[argparse.Namespace], int | None],
    *,
    takes_program: bool = False,
    writes: Sequence[str] = (),
) -> Parser:
    """Add a command. With `takes_program`, what follows `--` arrives as `args.program`.

    `writes` are the arguments that name a file to write. Where one is stdout, the text for people goes to stderr.
    """

    def run_beside_outputs(args: argparse.Namespace) -> int | None:
        from kernelscope.core.atomic import descriptor_of

        is_taken = any(descriptor_of(Path(path)) == 1 for name in writes if (path := getattr(args, name)))
        with redirect_stdout(sys.stderr) if is_taken and not args.json else nullcontext():
            return run(args)

    parser = commands.add_parser(name, help=summary, description=summary)
    parser.add_argument("--json", action="store_true", help="print one JSON object and nothing else")
    parser.set_defaults(run=run_beside_outputs if writes else run, takes_program=takes_program)
    return parser


def split_arguments(argv: Sequence[str]) -> tuple[list[str], list[str]]:
    """Part our arguments from those after `--`, and spell our long flags with dashes."""
    end = argv.index("--") if "--" in argv else len(argv)
    ours = []
    for word in argv[:end]:
        flag, equals, value = word.partition("=")
        ours.append(flag.replace("_", "-") + equals + value if word.startswith("--") else word)
    return ours, list(argv[end + 1 :])


def print_json(result: object) -> None:
    """Print a result as JSON, with null for NaN."""
    from kernelscope.core.stored import to_json

    # JSON is UTF-8 whatever the locale, which may lack a letter of a name.
    sys.stdout.flush()
    sys.stdout.buffer.write(to_json(result, indent=1) + b"\n")


def print_json_rows(key: str, rows: Sequence[object], **others: object) -> None:
    """Print an object whose list under `key` may be very long: a row a line, with no copy of the whole."""
    from kernelscope.core.stored import to_json

    write = sys.stdout.buffer.write
    sys.stdout.flush()
    write(to_json({**others, key: []})[:-2] + b"\n")
    for at in range(0, len(rows), 100):
        write(b",\n".join(map(to_json, rows[at : at + 100])) + (b",\n" if at + 100 < len(rows) else b"\n"))
    write(b"]}\n")


def progress_on_terminal() -> AbstractContextManager[Progress]:
    """Show progress only to a person. A script is spared the lines, and the time that rich takes to load."""
    if not sys.stderr.isatty():
        return nullcontext(silent)
    from kernelscope.report.terminal import show_progress

    return show_progress()


def positive_int(text: str) -> int:
    """Parse a count of at least 1."""
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def whole_number(text: str) -> int:
    """Parse a count that may be 0."""
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def add_workspace(parser: argparse.ArgumentParser) -> None:
    """Add the flag by which the commands that tune hipBLASLt learn of the program's workspace."""
    parser.add_argument(
        "--workspace",
        type=whole_number,
        metavar="MIB",
        help="the workspace that the program lends hipBLASLt (default: PyTorch's 76)",
    )


def truth(text: str) -> bool:
    """Parse the value of a switch, such as `True` or `0`."""
    if text.lower() not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise argparse.ArgumentTypeError(f"{text!r} is neither True nor False")
    return text.lower() in ("true", "yes", "on", "1")


def seconds(text: str) -> float:
    """Parse a time such as `90`, `90s` or `2m`."""
    scale = {"s": 1, "m": 60, "h": 3600}.get(text[-1:])
    try:
        value = float(text[:-1]) * scale if scale else float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value < 1e9:
        raise argparse.ArgumentTypeError(f"{text!r} is not a time such as 30, 30s or 2m")
    return value
