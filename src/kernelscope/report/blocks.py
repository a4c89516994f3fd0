"""The pieces of a document that is written both as Markdown and as a page."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from urllib.parse import quote


@dataclass(slots=True)
class Entry:
    """A table's cell. `bar` is a mean and its interval, as shares of the column's largest."""

    text: str
    style: str = ""
    link: str = ""
    bar: tuple[float, float, float] | None = None

    @property
    def url(self) -> str:
        """The link, which is a file's path in any encoding."""
        return quote(os.fsencode(self.link))


@dataclass
class Block:
    """`kind` is h2, h3, text, faint, item, quote or table. A heading that starts with `>` marks figures."""

    kind: str
    text: str = ""
    headings: Sequence[str] = ()
    rows: Sequence[Sequence[Entry]] = ()


def table(headings: Sequence[str], rows: list[list[Entry]], most: int, count: int = 0) -> Iterator[Block]:
    """Make a table of at most `most` rows, and say so if there are more, or `count` in all."""
    if rows:
        yield Block("table", headings=headings, rows=rows[:most])
    if (count := count or len(rows)) > most:
        yield Block("faint", f"These are {most:,} of {count:,} rows. `--json` has them all.")
