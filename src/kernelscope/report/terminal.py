"""Tables, sentences and progress on a terminal. Users' text is never read as markup."""

import io
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.text import Text

from kernelscope.core.errors import Progress
from kernelscope.core.words import printable


def plain(value: object, style: str = "") -> Text:
    """Make text that can hold neither markup nor a terminal's control codes."""
    return Text(printable(value), style)


def console(*, stderr: bool = False) -> Console:
    """Return a console. A pipe gets long lines, so that grep finds whole rows."""
    stream = sys.stderr if stderr else sys.stdout
    if isinstance(stream, io.TextIOWrapper) and stream.errors in ("strict", "surrogateescape"):
        stream.reconfigure(errors="backslashreplace")  # The locale may lack a letter of a kernel's name.
    return Console(file=stream, highlight=False, width=None if stream.isatty() else 200)


def say(sentence: str, style: str = "", *, stderr: bool = False) -> None:
    """Print a sentence."""
    console(stderr=stderr).print(plain(sentence, style), soft_wrap=True)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], *, stderr: bool = False) -> None:
    """Print a table. A heading that starts with `>` marks a column of figures, which never wraps."""
    rows, screen = list(rows), console(stderr=stderr)
    if lines := _simple_lines(headings, rows, screen.width if screen.encoding.startswith("utf") else 0):
        screen.print(plain(lines[0], "bold"), soft_wrap=True)
        screen.file.write("\n".join(lines[1:]) + "\n")
        return
    from rich import box
    from rich.table import Table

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
    screen.print(table)


def _simple_lines(headings: Sequence[str], rows: Sequence[Sequence[object]], room: int) -> list[str] | None:
    """Lay out a table that needs no style and no wrapping. rich takes a second for 3,000 cells."""
    if any(len(row) != len(headings) or any(isinstance(cell, Text) for cell in row) for row in rows):
        return None
    cells = [[heading.removeprefix(">") for heading in headings], *([*map(str, row)] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    whole, text = sum(widths) + 3 * (len(widths) - 1), "".join(map("".join, cells))
    if whole > room or not (text.isascii() and text.isprintable()):
        return None
    sides = [str.rjust if heading.startswith(">") else str.ljust for heading in headings]
    lines = ["   ".join(side(c, w) for side, c, w in zip(sides, row, widths, strict=True)) for row in cells]
    return [lines[0], "\u2500" * whole, *lines[1:]]


@contextmanager
def show_progress() -> Iterator[Progress]:
    """Show progress on stderr: a bar while a total is known on a terminal, else a line for each new step."""
    from rich import progress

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
