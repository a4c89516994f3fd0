"""Keeps the columns once parsed from a large CSV file, so that the next analysis of it is quick."""

import contextlib
import hashlib
import shutil
import uuid
from collections.abc import Mapping
from pathlib import Path

import pyarrow as pa

from kernelscope.core.atomic import atomic_path
from kernelscope.core.errors import KernelscopeError
from kernelscope.core.files import cache_folder
from kernelscope.profile.readers.delimited import Header, Kind, read_columns

# Raise this when a file's cells come to be parsed in another way.
_LAYOUT = 2
MIN_BYTES = 4 << 20
MAX_CACHE_BYTES = 4 << 30


class ColumnCache:
    """The columns of one file, each parsed at most once. A changed file has another cache."""

    def __init__(self, header: Header) -> None:
        self._header = header
        self._columns: dict[str, pa.ChunkedArray] = {}
        self._folder: Path | None = None
        stat = header.path.stat()
        if stat.st_size >= MIN_BYTES:
            key = (_LAYOUT, str(header.path.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
            # The cache only saves time: a full disk or a damaged entry must not stop the analysis.
            with contextlib.suppress(KernelscopeError, OSError, pa.ArrowException):
                self._folder = cache_folder("profiles") / hashlib.sha256(repr(key).encode()).hexdigest()[:32]
                for part in self._folder.glob("*.arrow"):
                    self._keep(pa.ipc.open_file(pa.memory_map(bytes(part))).read_all())

    def read(self, kinds: Mapping[str, Kind]) -> dict[str, pa.ChunkedArray]:
        """Give these columns."""
        if missing := {name: kind for name, kind in kinds.items() if name not in self._columns}:
            table = read_columns(self._header, missing)
            self._keep(table)
            if self._folder:
                with contextlib.suppress(KernelscopeError, OSError):
                    _store(table, self._folder)
        return {name: self._columns[name] for name in kinds}

    def _keep(self, table: pa.Table) -> None:
        self._columns.update(zip(table.column_names, table.columns, strict=True))


def _store(table: pa.Table, folder: Path) -> None:
    part = folder / f"{uuid.uuid4().hex}.arrow"
    with atomic_path(part) as draft, draft.open("wb") as file, pa.ipc.new_file(file, table.schema) as writer:
        writer.write_table(table)
    used = 0
    for entry in sorted(folder.parent.iterdir(), key=lambda entry: -entry.stat().st_mtime):
        used += sum(part.stat().st_size for part in entry.glob("*.arrow"))
        if used > MAX_CACHE_BYTES and entry != folder:
            shutil.rmtree(entry, ignore_errors=True)
