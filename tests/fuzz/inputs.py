"""Turns the fuzzer's bytes into files.

Changed bytes seldom leave a binary format whole. So where an input is JSON, it stands for the same data in
that format, and any other input is written as it is.
"""

import json
import sqlite3
from contextlib import closing, suppress

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

# Parts one input into several files.
NEXT_FILE = b"\n<next file>\n"


def write_files(data, folder, names):
    """Write an input's parts under these names, each in the format of its suffix or name."""
    for name, part in zip(names, data.split(NEXT_FILE), strict=False):
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if write := _WRITERS.get(path.suffix or path.name):
            with suppress(*_NOT_SUCH_DATA):
                write(json.loads(part), path)
                continue
        path.write_bytes(part)


def _msgpack(value, path):
    path.write_bytes(msgspec.msgpack.encode(value))


def _parquet(columns, path):
    pq.write_table(pa.table(dict(columns)), path)


def _sqlite(tables, path):
    def quoted(name):
        return '"' + name.replace('"', '""') + '"'

    with closing(sqlite3.connect(path)) as database, database:
        database.execute("PRAGMA synchronous = OFF")
        for name, (columns, *rows) in tables.items():
            database.execute(f"CREATE TABLE {quoted(name)} ({', '.join(map(quoted, columns))})")
            database.executemany(f"INSERT INTO {quoted(name)} VALUES ({','.join('?' * len(columns))})", rows)


def _words(rows, path):
    path.write_bytes(np.array(rows, np.int64).tobytes())


_WRITERS = {".dat": _msgpack, ".parquet": _parquet, ".db": _sqlite}
_WRITERS |= dict.fromkeys(("dispatches", "launches", "nodes", "copies", "host", "frames"), _words)
_NOT_SUCH_DATA = (
    ValueError,
    TypeError,
    AttributeError,
    OverflowError,
    RecursionError,
    sqlite3.Error,
    pa.ArrowException,
)
