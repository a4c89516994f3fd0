"""Read-only access to a profiler's SQLite file."""

import shutil
import sqlite3
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa

from kernelscope.core.errors import InputError
from kernelscope.core.files import open_bytes

MAGIC = b"SQLite format 3\0"


class Database:
    """An open file. Tables and columns vary with the profiler's version, so absent columns are left out."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self.tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}

    def records(self, query: str) -> list[dict[str, Any]]:
        """Run a query that gives few rows."""
        cursor = self._connection.execute(query)
        return [dict(zip((column[0] for column in cursor.description), row, strict=True)) for row in cursor]

    def columns(self, table: str) -> set[str]:
        """List the columns of a table, none if it is absent."""
        return {row["name"] for row in self.records(f'PRAGMA table_info("{table}")')}

    def select(self, table: str, columns: Mapping[str, str], rest: str = "") -> dict[str, pa.ChunkedArray]:
        """Read the `columns` that a table has, under our names for them. Text is dictionary-encoded."""
        present = self.columns(table)
        chosen = ", ".join(f'"{theirs}" AS "{ours}"' for ours, theirs in columns.items() if theirs in present)
        return self.query(f'SELECT {chosen} FROM "{table}" {rest}')

    def query(self, query: str) -> dict[str, pa.ChunkedArray]:
        """Run a query that may give millions of rows."""
        cursor = self._connection.execute(query)
        names = [column[0] for column in cursor.description]
        parts = [pa.table({name: pa.nulls(0) for name in names})]
        while rows := cursor.fetchmany(50_000):
            arrays = (pa.array(values) for values in zip(*rows, strict=True))
            parts.append(
                pa.table([a.dictionary_encode() if a.type == "string" else a for a in arrays], names)
            )
        table = pa.concat_tables(parts, promote_options="permissive")
        return dict(zip(names, table.columns, strict=True))


@contextmanager
def open_database(path: Path) -> Iterator[Database]:
    """Open a file without ever writing beside it."""
    with ExitStack() as stack:
        with path.open("rb") as raw:
            packed = raw.read(len(MAGIC)) != MAGIC
        plain = path
        if packed:
            plain = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "unpacked.sqlite"
            with open_bytes(path) as stream, plain.open("wb") as copy:
                shutil.copyfileobj(stream, copy)
        try:
            connection = sqlite3.connect(f"{plain.resolve().as_uri()}?mode=ro&immutable=1", uri=True)
            connection.text_factory = lambda text: text.decode(errors="replace")
            yield Database(stack.enter_context(closing(connection)))
        # SQLite's own message may quote bytes of the file that are no UTF-8.
        except (
            sqlite3.Error,
            UnicodeDecodeError,
            pa.ArrowException,
            msgspec.ValidationError,
            KeyError,
        ) as error:
            raise InputError(f"{path} is a truncated or damaged SQLite file: {error}") from None
