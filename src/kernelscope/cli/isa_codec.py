"""`kernelscope isa encode`, `decode`, `verify` and `diff`."""

import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, takewhile
from pathlib import Path
from typing import TypeVar

from kernelscope.cli.parsing import (
    Parser,
    Subcommands,
    add_command,
    print_json,
    progress_on_terminal,
)
from kernelscope.cli.streams import stdout_error
from kernelscope.core.errors import InputError
from kernelscope.core.words import printable

T = TypeVar("T")


def register(commands: Subcommands) -> None:
    parser = add_command(commands, "encode", "turn each line of SASS into 32 hex digits", run_encode)
    parser.add_argument("file", nargs="?", default="-", metavar="FILE", help="the lines (default: stdin)")
    add_spec(parser)
    parser = add_command(commands, "decode", "turn each instruction word into a line of SASS", run_decode)
    parser.add_argument(
        "file",
        nargs="?",
        default="-",
        metavar="FILE",
        help="lines of 32 hex digits, raw words, a cubin or a library (default: lines on stdin)",
    )
    add_spec(parser)
    parser = add_command(
        commands, "verify", "decode real code and encode it again, and count by form", run_verify
    )
    parser.add_argument(
        "files", nargs="+", metavar="FILE", help="a cubin, a library, or cuobjdump's SASS text"
    )
    add_spec(parser)
    parser.add_argument("--cross-check", action="store_true", help="also compare our text with nvdisasm's")
    parser.add_argument("--nvdisasm", metavar="PROGRAM", help="cross-check with this nvdisasm")
    parser.add_argument("--all", action="store_true", help="list the forms without a fault too")
    parser = add_command(commands, "diff", "show what changed between two targets", run_diff)
    parser.add_argument("a", metavar="OLD", help="a spec")
    parser.add_argument("b", metavar="NEW", help="another spec")
    parser.add_argument("--filter", default="", metavar="TEXT", help="list only the shapes that hold this")


def add_spec(parser: Parser) -> None:
    parser.add_argument("--spec", required=True, help="the folder that `isa solve` wrote, or its isa.json")


def run_encode(args: Namespace) -> int:
    from kernelscope.api.isa import open_isa
    from kernelscope.isa.bits import to_hex
    from kernelscope.isa.statement import without_comments

    encode = open_isa(args.spec).encode
    return _translate(
        args, _lines(args.file), lambda line: without_comments(line) and to_hex(encode(line)), "hex"
    )


def run_decode(args: Namespace) -> int:
    from kernelscope.api.isa import open_isa
    from kernelscope.isa import code

    codec, path = open_isa(args.spec), Path(args.file)
    if args.file != "-" and not code.is_text(path):
        return _translate(args, chain.from_iterable(code.read_words(path, codec.arch)), codec.decode, "text")
    return _translate(
        args, _lines(args.file), lambda line: line.strip() and codec.decode(code.parse_word(line)), "text"
    )


def _lines(file: str) -> Iterator[str]:
    from kernelscope.core.files import open_text

    path = Path("/dev/stdin" if file == "-" else file)
    with open_text(path) as lines:
        # All of a file counts for the exit code, even when the reader has left. A pipe may never end.
        yield from lines if path.is_file() else takewhile(lambda _: not stdout_error(), lines)


def _translate(args: Namespace, items: Iterable[T], translate: Callable[[T], str], key: str) -> int:
    """Print a line for each item. Any refusal makes the exit code 1."""
    rows: list[dict[str, str | None]] = []
    refused, write = 0, sys.stdout.write
    for item in items:
        try:
            line, error = translate(item), None
        except InputError as why:
            line, refused = "", refused + 1
            error = str(why) if str(why).isascii() and str(why).isprintable() else ascii(str(why))[1:-1]
        if args.json:
            rows.append({key: line or None, "error": error})
        else:
            write(f"error: {error}\n" if error else f"{line if line.isprintable() else printable(line)}\n")
    if args.json:
        print_json({"refused": refused, "lines": rows})
    return int(bool(refused))


def run_verify(args: Namespace) -> int:
    from kernelscope.api.isa import verify_isa
    from kernelscope.report import isa

    with progress_on_terminal() as progress:
        result = verify_isa(
            args.spec, *args.files, cross_check=args.cross_check, nvdisasm=args.nvdisasm, progress=progress
        )
    if args.json:
        print_json(result)
    else:
        isa.print_verification(result, every_form=args.all)
    return int(bool(result.wrong))


def run_diff(args: Namespace) -> None:
    from kernelscope.api.isa import diff_isa
    from kernelscope.report import isa

    difference = diff_isa(args.a, args.b).only(args.filter)
    if args.json:
        print_json(difference)
    else:
        isa.print_difference(difference)
