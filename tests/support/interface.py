"""What programs may rely on, read from the code. `make interface` pins what is new, and writes the reference."""

import argparse
import dataclasses
import inspect
import textwrap
import typing
from collections import defaultdict
from pathlib import Path

import msgspec

import kernelscope
from kernelscope import results
from kernelscope.cli.main import build_parser

PINNED = Path(__file__).parents[1] / "interface.txt"
REFERENCE = Path(__file__).parents[2] / "docs/commands.md"
# The reference's own words end here.
MARK = "<!-- `make interface` writes the rest from the parser. -->\n"


def commands(parser=None, name="kernelscope"):
    """Give each command's name, parser and arguments."""
    parser = parser or build_parser()
    groups = [action for action in parser._actions if isinstance(action, argparse._SubParsersAction)]
    if arguments := [action for action in parser._actions if action not in groups and action.dest != "help"]:
        yield name, parser, arguments
    for group in groups:
        for word, inner in group.choices.items():
            yield from commands(inner, f"{name} {word}")


def our_types(hint):
    """Give the classes of ours that an annotation names."""
    if isinstance(hint, type) and not typing.get_args(hint) and hint.__module__.startswith("kernelscope."):
        yield hint
    for inner in typing.get_args(hint):
        yield from our_types(inner)


def present():
    """Give each flag, public name, argument and field, with its owner."""
    for name, _, arguments in commands():
        yield from ((name, flag) for one in arguments for flag in one.option_strings or [one.dest.upper()])
    classes = {}
    for module in (kernelscope, results):
        for name in module.__all__:
            value = getattr(module, name)
            yield f"{module.__name__}.__all__", name
            if inspect.isfunction(value):
                yield from ((f"kernelscope.{name}", word) for word in _arguments(value))
                returned = our_types(typing.get_type_hints(value)["return"])
                yield from ((f"kernelscope.{name}", f"->{one.__name__}") for one in returned)
            else:
                classes.setdefault(value, name)
    for kind, name in classes.items():
        yield from _fields(kind, name, classes)
    for method in (results.Codec.encode, results.Codec.decode):
        yield from ((method.__qualname__, word) for word in _arguments(method))


def _arguments(function):
    for place, one in enumerate(inspect.signature(function).parameters.values()):
        where = "" if one.kind is one.KEYWORD_ONLY else f"@{place}"
        yield f"{one.name}{where}{'=' * (one.default is not one.empty)}"


def _fields(kind, path, public):
    """Name inner classes by the way to them, since their own names are free to change."""
    if issubclass(kind, msgspec.Struct) or dataclasses.is_dataclass(kind):
        for name, hint in typing.get_type_hints(kind).items():
            inside = list(our_types(hint))
            yield path, name + "".join(f"->{public[inner]}" for inner in inside if inner in public)
            for inner in (inner for inner in inside if inner not in public):
                yield from _fields(inner, f"{path}.{name}", public)


def pinned():
    lines = (line.partition(": ") for line in PINNED.read_text().splitlines())
    return {(owner, word) for owner, _, words in lines for word in words.split()}


def reference():
    """Give docs/commands.md as it should be."""
    parts = [REFERENCE.read_text().partition(MARK)[0] + MARK]
    for name, parser, arguments in commands():
        summary = parser.description.rstrip(".")
        rows = [_row(one) for one in arguments if one.dest != "json"]
        if parser.get_default("takes_program"):
            rows.append(
                f"| `-- ...` | {'a bench line' if 'which' in name else 'the program and its arguments'} |\n"
            )
        parts.append(f"\n## {name.removeprefix('kernelscope ')}\n\n{summary[0].upper()}{summary[1:]}.\n")
        parts += ["\n| argument | meaning |\n|---|---|\n", *rows] if rows else []
    return "".join(parts)


def _row(action):
    choices = action.choices and "{" + ",".join(map(str, action.choices)) + "}"
    value = action.metavar or choices or action.dest.upper()
    spellings = {0: "", "?": f"[{value}]", "*": f"[{value}..]", "+": f"{value}.."}
    typed = f"{', '.join(action.option_strings)} {spellings.get(action.nargs, value)}".strip()
    notes = [(action.help or "") % vars(action)]
    if action.dest == "print_completion":
        # Its shells depend on the version of shtab.
        typed, notes = "--print-completion SHELL", ["print a completion script, as for bash or zsh"]
    elif action.dest == "version":
        notes = ["print the version"]
    if action.required and action.option_strings:
        notes.append("(required)")
    if (
        type(action.default) in (int, str)
        and action.default
        and action.nargs != 0
        and "default" not in notes[0]
    ):
        notes.append(f"(default: {action.default})")
    if isinstance(action, argparse._AppendAction) and "repeated" not in notes[0]:
        notes.append("(may be repeated)")
    meaning = " ".join(notes).replace(") (", "; ").replace("|", r"\|").strip()
    return f"| `{typed}` | {meaning} |\n"


def _pin():
    """Only ever adds, so that a removal still fails the test."""
    words = defaultdict(list)
    for owner, word in dict.fromkeys([*present(), *sorted(pinned())]):
        words[owner].append(word)
    wrapper = textwrap.TextWrapper(80, break_long_words=False, break_on_hyphens=False)
    lines = (f"{owner}: {line}\n" for owner in sorted(words) for line in wrapper.wrap(" ".join(words[owner])))
    PINNED.write_text("".join(lines))


if __name__ == "__main__":
    _pin()
    REFERENCE.write_text(reference())
