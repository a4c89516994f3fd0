"""One SQLite file of nvdisasm's texts and the solver's results, from which an interrupted solve resumes."""

import hashlib
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TypeVar

import msgspec
import zstandard

from kernelscope.core.atomic import atomic_path
from kernelscope.core.errors import InputError, KernelscopeError
from kernelscope.core.locks import lock
from kernelscope.isa.bits import from_bytes, to_bytes
from kernelscope.isa.solver.prober import Prober

T = TypeVar("T")
MAGIC = b"SQLite format 3\0"
_VERSION = 1
_LOCK_TIMEOUT_SECONDS = 120
_SCHEMA = """
CREATE TABLE isa_cache (version INTEGER, arch TEXT, nvdisasm TEXT);
CREATE TABLE answers (opcode INTEGER, moving INTEGER, packed BLOB);
CREATE INDEX by_opcode ON answers (opcode);
CREATE TABLE results (key TEXT PRIMARY KEY, packed BLOB);
CREATE TABLE seeds (word BLOB PRIMARY KEY, compiled INTEGER);
"""


class Cache:
    """An open cache. Each write is a transaction, and several processes may share the file."""

    def __init__(self, path: Path, database: sqlite3.Connection) -> None:
        self.path, self._database = path, database

    def answers(self, opcode: int, pc_relative: bool) -> dict[int, str]:
        """Return the texts of an opcode's words. The column `moving` holds `pc_relative`."""
        texts: dict[int, str] = {}
        query = "SELECT packed FROM answers WHERE opcode = ? AND moving = ?"
        for (packed,) in self._database.execute(query, (opcode, pc_relative)).fetchall():
            words, their_texts = _unpack(packed, tuple[bytes, list[str]])
            texts.update(zip(from_bytes(words), their_texts, strict=True))
        return texts

    def add_answers(self, answers: Iterable[tuple[int, bool, Mapping[int, str]]]) -> None:
        """Store texts, each batch with its opcode and `pc_relative`."""
        rows = [(*key, _pack((to_bytes(texts), list(texts.values())))) for *key, texts in answers]
        with self._database:
            self._database.executemany("INSERT INTO answers VALUES (?, ?, ?)", rows)

    def result(self, key: str, kind: type[T]) -> T | None:
        """Return what was kept under a key."""
        row = self._database.execute("SELECT packed FROM results WHERE key = ?", (key,)).fetchone()
        return _unpack(row[0], kind) if row else None

    def add_results(self, results: Mapping[str, object]) -> None:
        """Keep results."""
        rows = [(key, _pack(result)) for key, result in results.items()]
        with self._database:
            self._database.executemany("INSERT OR REPLACE INTO results VALUES (?, ?)", rows)

    def seeds(self) -> dict[int, int]:
        """Return the words to start from, each with how often compiled code had it."""
        rows = self._database.execute("SELECT word, compiled FROM seeds").fetchall()
        return dict(sorted((int.from_bytes(word, "little"), count) for word, count in rows))

    def add_seeds(self, seeds: Mapping[int, int]) -> None:
        """Keep further words to start from. Adding the same ones again changes nothing."""
        with self._database:
            self._database.executemany(
                "INSERT INTO seeds VALUES (?1, ?2) ON CONFLICT (word) DO UPDATE SET compiled = max(compiled, ?2)",
                [(to_bytes([word]), count) for word, count in seeds.items()],
            )


@contextmanager
def open_cache(path: Path, prober: Prober) -> Iterator[Cache]:
    """Open or make a cache. One of another target or nvdisasm is refused, and left as it is."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Of two first runs, the second would replace the file under the first.
        with lock(path.parent):
            if not path.exists() or not path.stat().st_size:
                with atomic_path(path) as draft, _connect(draft) as database:
                    database.executescript(_SCHEMA)
                    with database:
                        row = _VERSION, prober.arch, prober.version
                        database.execute("INSERT INTO isa_cache VALUES (?, ?, ?)", row)
        with _connect(path) as database:
            _check(path, database, prober)
            yield Cache(path, database)
    except sqlite3.OperationalError as error:
        raise KernelscopeError(f"cannot use the cache {path}: {error}") from None
    except (sqlite3.DatabaseError, zstandard.ZstdError, msgspec.DecodeError) as error:
        raise InputError(f"the cache {path} is damaged: {error}. Remove it, or name another") from None


@contextmanager
def _connect(path: Path) -> Iterator[sqlite3.Connection]:
    database = sqlite3.connect(path, timeout=_LOCK_TIMEOUT_SECONDS)
    try:
        yield database
    finally:
        database.close()


def _check(path: Path, database: sqlite3.Connection, prober: Prober) -> None:
    if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'isa_cache'").fetchone():
        raise InputError(f"{path} is a database, but no cache of `kernelscope isa`. Name another file")
    version, arch, nvdisasm = database.execute("SELECT * FROM isa_cache").fetchone() or (0, "?", "?")
    if version > _VERSION:
        raise InputError(f"{path} is the cache of a later kernelscope. Upgrade, or name another file")
    if (arch, nvdisasm) != (prober.arch, prober.version):
        raise InputError(
            f"{path} is a cache for {arch} and nvdisasm {nvdisasm}, but this run is for {prober.arch} and "
            f"nvdisasm {prober.version}. It was left as it is. Name another file, or leave --cache_file out"
        )


def key_of(*inputs: object) -> str:
    """Name a result by its inputs and by the solver's source, so that a changed solver works it out anew."""
    return hashlib.sha256(_source_digest() + repr(inputs).encode()).hexdigest()[:32]


@cache
def _source_digest() -> bytes:
    files = sorted(path for path in Path(__file__).parents[1].rglob("*") if path.suffix in (".py", ".toml"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).digest()


def _pack(value: object) -> bytes:
    return zstandard.ZstdCompressor(level=1, write_checksum=True).compress(msgspec.json.encode(value))


def _unpack(packed: bytes, kind: type[T]) -> T:
    value: T = msgspec.json.decode(zstandard.decompress(packed), type=kind)
    return value
