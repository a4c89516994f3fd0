"""What programs may rely on, and what the manual tells people to type."""

import argparse
import inspect
import re
import shlex
from pathlib import Path

import pytest

import kernelscope
from kernelscope.cli.main import build_parser
from kernelscope.cli.parsing import split_arguments

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]


def flags(parser, command):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, inner in action.choices.items():
                yield from flags(inner, f"{command} {name}")
        elif action.dest != "help":
            yield from (f"{command}: {flag}" for flag in action.option_strings or [action.dest.upper()])


def interface():
    yield from flags(build_parser(), "kernelscope")
    for name in kernelscope.__all__:
        value = getattr(kernelscope, name)
        yield f"kernelscope.__all__: {name}"
        parameters = inspect.signature(value).parameters.values() if inspect.isfunction(value) else ()
        for place, one in enumerate(parameters):
            where = "" if one.kind is one.KEYWORD_ONLY else f"@{place}"
            yield f"kernelscope.{name}: {one.name}{where}{'=' * (one.default is not one.empty)}"


def test_the_interface_is_the_pinned_one():
    pinned = set()
    for line in (ROOT / "tests/interface.txt").read_text().splitlines():
        owner, _, words = line.partition(":")
        pinned |= {f"{owner}: {word}" for word in words.split()}
    present = set(interface())
    assert not pinned - present, "programs written against a release rely on these"
    assert not present - pinned, "add these to tests/interface.txt"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manuals_commands_parse_and_its_links_lead_somewhere(page):
    text = page.read_text()
    shown = re.findall(r"^    kernelscope (.+)", text.replace("\\\n", " "), re.MULTILINE)
    shown += re.findall(r"`kernelscope ([^`]+)`", text) if page.name == "switching.md" else []
    for line in shown:
        words = shlex.split(re.split(r" [|><] ", re.sub(r"\[(--[\w-]+)\]", r"\1", line))[0], comments=True)
        build_parser().parse_args(split_arguments(words)[0])
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.+)", linked.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
