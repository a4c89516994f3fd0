"""Long listings on a terminal. rich lays out about 3,000 lines a second, and these run to 100,000."""

import os
import re
import sys
from collections.abc import Iterable, Sequence

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_CODES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}

# A text and its style, which is "" or a key of _CODES.
Line = tuple[str, str]


def print_lines(lines: Iterable[Line]) -> None:
    """Print lines, in colour on a terminal. Users' text brings no control codes along."""
    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    parts = []
    for text, style in lines:
        safe = text if text.isprintable() else _CONTROL.sub("?", text).encode(errors="replace").decode()
        parts.append(f"\x1b[{_CODES[style]}m{safe}\x1b[0m\n" if colour and style else f"{safe}\n")
    sys.stdout.write("".join(parts))


def columns(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> list[Line]:
    """Line up a table. A heading that starts with `>` marks figures. The last column is never cut."""
    titles = [heading.removeprefix(">") for heading in headings]
    widths = [max(map(len, column)) for column in zip(titles, *rows, strict=True)]
    cells = [
        f"{{:{'>' if h.startswith('>') else '<'}{width}}}" for h, width in zip(headings, widths, strict=True)
    ]
    layout = "  ".join([*cells[:-1], "{}"]).format
    return [(layout(*titles), "bold"), *((layout(*row), "") for row in rows)]
