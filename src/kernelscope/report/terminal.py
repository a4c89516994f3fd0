"""Tables, sentences and progress on a terminal. Users' text is never read as markup."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box, progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from kernelscope.core.progress import Progress

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def plain(value: object, style: str = "") -> Text:
    """Make text that can hold neither markup nor a terminal's control codes."""
    return Text(_CONTROL.sub("?", str(value)), style)


def console(*, stderr: bool = False) -> Console:
    """Return a console. A pipe gets long lines, so that grep finds whole rows."""
    stream = sys.stderr if stderr else sys.stdout
    return Console(file=stream, highlight=False, width=None if stream.isatty() else 200)


def say(sentence: str, style: str = "", *, stderr: bool = False) -> None:
    """Print a sentence."""
    console(stderr=stderr).print(plain(sentence, style), soft_wrap=True)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], *, stderr: bool = False) -> None:
    """Print a table. A heading that starts with `>` marks a column of figures, which never wraps."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        figures = heading.startswith(">")
        table.add_column(
            plain(heading.removeprefix(">")),
            justify="right" if figures else "left",
            no_wrap=figures,
            overflow="fold",
        )
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else plain(cell) for cell in row))
    console(stderr=stderr).print(table)


def shorten(text: str, width: int) -> str:
    """Cut a long name."""
    return text if len(text) <= width else text[: width - 3] + "..."


@contextmanager
def show_progress() -> Iterator[Progress]:
    """Show progress on stderr: a bar while a total is known on a terminal, else a line for each new step."""
    screen = console(stderr=True)
    bar = progress.Progress(
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.description}", markup=False),
        console=screen,
        transient=True,
        redirect_stdout=False,
    )
    task = bar.add_task("")
    last = ""

    def report(doing: str, done: float = 0, total: float | None = None) -> None:
        nonlocal last
        if total and screen.is_terminal:
            bar.update(task, description=str(plain(doing)), completed=done, total=total)
            bar.start()
        elif doing != last:
            if bar.live.is_started:
                bar.stop()
            screen.print(plain(doing, "dim"), soft_wrap=True)
        last = doing

    try:
        yield report
    finally:
        if bar.live.is_started:
            bar.stop()
