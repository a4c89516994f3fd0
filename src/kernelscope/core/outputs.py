"""The one rule for outputs, which docs/formats.md states.

A file that the user names passes `check_outputs`, and is then written atomically. A file whose name we choose
is written through the `Folder` that it lies in.
"""

import fnmatch
import hashlib
import logging
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO, Literal
from urllib.parse import quote

from kernelscope.core.atomic import as_bytes, atomic_path, is_stream, link_tree, real, write_atomic
from kernelscope.core.errors import InputError, KernelscopeError

# A log of the hash of each file that we write. The line goes first, so that a kill cannot make a file look edited.
LEDGER = ".kernelscope-written"
LOCK = ".lock"
_MARK_BYTES = 1 << 20

_log = logging.getLogger(__name__)


def check_outputs(outputs: Iterable[Path], inputs: Iterable[Path] = ()) -> None:
    """Refuse, before any work, files that cannot be written or would replace an input or one another.

    A folder among the `inputs` stands for all that it holds.
    """
    files = [path for path in outputs if not is_stream(path) or path.is_file()]
    for at, output in enumerate(files):
        if real(output).is_dir():
            raise InputError(f"{output} is a folder. Name a file to write")
        if any(_same(output, other) and not (is_stream(output) and is_stream(other)) for other in files[:at]):
            raise InputError(f"{output} is named for two outputs. Give each its own file")
    for source in inputs if files else ():
        for output in files:
            if _same(output, source):
                raise InputError(f"{output} is an input, which this would overwrite. Choose another output")
            if real(source) in real(output).parents and output.exists():
                raise InputError(f"{output} would overwrite a file of the input {source}. Write it elsewhere")
    for output in files:
        if not is_stream(output):
            Folder(real(output).parent).check_writable()


@dataclass(frozen=True)
class Folder:
    """A folder that we manage. Names are relative to it.

    A file that the ledger lacks may be one of an earlier release. It is known by a `mark`, a pattern for its
    start, and a copy is kept in case it was edited, except in a `trusted` folder.
    """

    path: Path
    trusted: bool = False
    has_ledger: bool = True
    # Where the files lie until `at_once` ends.
    _draft: Path | None = None

    def check_writable(self) -> None:
        """Refuse a path at which no folder can be written."""
        root = real(self.path)
        nearest = next(path for path in (root, *root.parents) if os.path.lexists(path))
        if is_stream(self.path) or not nearest.is_dir():
            raise InputError(
                f"{self.path if nearest == root else nearest} is not a folder. Choose another output"
            )
        if not Folder(nearest).is_writable():
            raise KernelscopeError(f"cannot write in {nearest}: it is read-only, or another user's")

    def is_writable(self) -> bool:
        """Tell whether a folder that exists can be written."""
        return os.access(self.path, os.W_OK | os.X_OK)

    def check_kind(self, manifest: str, noun: str, beside: str = "") -> None:
        """Refuse a folder that is neither new, nor empty, nor known as a `noun` by its `manifest`.

        Files that match the pattern `beside` do not count.
        """
        names = {path.name for path in self.path.iterdir()} - {LOCK, LEDGER} if self.path.is_dir() else set()
        names -= set(fnmatch.filter(names, beside))
        if self.path.is_file() or (names and manifest not in names):
            raise InputError(f"{self.path} exists and is not a {noun}. Choose another output, or remove it")
        self.check_writable()

    def place(self, name: str) -> Path:
        """Give the path of a file or folder in here, which no link leads away from."""
        path, shown = self._draft or real(self.path), self.path
        for part in Path(name).parts:
            path, shown = path / part, shown / part
            if path.is_symlink() or is_stream(path):
                kind = "a link" if path.is_symlink() else "a pipe or a device"
                raise InputError(
                    f"{shown} is {kind}, and kernelscope does not write through it. Move it away"
                )
        return path

    def inner(self, name: str, *, trusted: bool = False) -> "Folder":
        """Give a folder in here, which has a ledger of its own."""
        self.place(name)
        return Folder(self.path / name, trusted)

    def check(self, name: str, mark: bytes = b"") -> None:
        """Refuse a file that is not ours to replace."""
        self.place(LEDGER)
        if objection := self._objection(name, mark):
            raise InputError(
                f"{self.path / name} {objection}, so it is not replaced. Move it away, or remove it"
            )

    def write(self, name: str, content: bytes | str) -> None:
        """Write a file, in place of one of ours."""
        with self.writing(name) as draft:
            draft.write_bytes(as_bytes(content))

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Give a path at which to make a file, which then takes the place of one of ours."""
        with atomic_path(path := self.place(name)) as draft:
            yield draft
            digest = _digest(draft)
            if path.exists() and (not path.is_file() or _digest(path) != digest):
                self.check(name)
                self._keep_if_in_doubt(name)
            self._record(name, digest)

    def update(self, name: str, content: bytes | str) -> None:
        """Write a file whose content we have taken over, so that the user's edits live on in the new one."""
        write_atomic(self.place(name), content)

    def add(self, name: str, content: bytes | str) -> None:
        """Write a file that is named after its content, and so needs no ledger."""
        path = self.place(name)
        if not path.exists():
            write_atomic(path, content)
        elif not path.is_file() or path.read_bytes() != as_bytes(content):
            raise InputError(
                f"{self.path / name} was edited, so it is not replaced. Move it away, or remove it"
            )

    def remove(self, name: str, mark: bytes = b"") -> None:
        """Remove a file that an earlier run left, if it is ours."""
        with suppress(InputError, FileNotFoundError):
            self.check(name, mark)
            self._keep_if_in_doubt(name)
            self.place(name).unlink()

    def scratch(self, name: str) -> Path:
        """Give an empty folder for a tool to work in."""
        shutil.rmtree(path := self.place(name), ignore_errors=True)
        path.mkdir(parents=True, exist_ok=True)
        return path

    def append(self, name: str) -> BinaryIO:
        """Open a journal to read and to add to. A hard link to it, as in a snapshot, keeps the old content."""
        path = self.place(name)
        if path.is_file() and path.stat().st_nlink > 1:
            write_atomic(path, path.read_bytes())
        path.parent.mkdir(parents=True, exist_ok=True)
        return path.open("a+b")

    @contextmanager
    def log(self, name: str) -> Iterator[BinaryIO]:
        """Start a log anew. The work is under way by then, so what is not ours is moved aside, not refused."""
        path = real(self.path) / name
        if path.is_symlink() or is_stream(path) or self._state(name) == "edited":
            self._set_aside(name, path, "may be yours")
        self._keep_if_in_doubt(name)
        write_atomic(path, b"")
        try:
            with path.open("ab", buffering=0) as stream:
                yield stream
        finally:
            with suppress(OSError, KernelscopeError):
                self._record(name, _digest(path))

    @contextmanager
    def at_once(self) -> Iterator["Folder"]:
        """Give a draft of the folder, whose changes all take effect in one step."""
        with atomic_path(self.path) as draft:
            if self.path.is_dir():
                link_tree(self.path, draft)
            yield replace(self, _draft=draft)

    def _state(self, name: str) -> Literal["ours", "edited", "unknown"]:
        path, ledger = self.place(name), self.place(LEDGER)
        if not path.exists() or (path.is_file() and not path.stat().st_size):
            return "ours"  # There is nothing to lose.
        lines = ledger.read_bytes() if ledger.is_file() else b""
        if _entry(name, "") not in lines or not path.is_file():
            return "unknown"
        return "ours" if _entry(name, _digest(path)) in lines else "edited"

    def _objection(self, name: str, mark: bytes) -> str | None:
        if (state := self._state(name)) != "unknown":
            return "was edited" if state == "edited" else None
        if (path := self.place(name)).is_file():
            with path.open("rb") as stream:
                if re.match(mark, stream.read(_MARK_BYTES), re.DOTALL):
                    return None
        return "was not written by kernelscope"

    def _keep_if_in_doubt(self, name: str) -> None:
        if not self.trusted and self._state(name) == "unknown":
            self._set_aside(name, self.place(name), "is not known to be unedited")

    def _set_aside(self, name: str, path: Path, why: str) -> None:
        kept = path.with_name(f".{path.name[:50]}.{os.urandom(4).hex()}.bak")
        if path.is_symlink() or not path.is_file():
            path.rename(kept)
        else:
            shutil.copy2(path, kept)
        _log.warning(f"{self.path / name} {why}, so it is kept as {kept.name}")

    def _record(self, name: str, digest: str) -> None:
        if self.has_ledger:
            with self.append(LEDGER) as ledger:
                ledger.write(_entry(name, digest))


def _entry(name: str, digest: str) -> bytes:
    # The line end comes first, and so ends a line that a kill has torn.
    return f"\n{quote(os.fsencode(name))} {digest}".encode()


def _digest(path: Path) -> str:
    """Hash a file. Git may change its line ends, which is no edit."""
    hasher = hashlib.sha256()
    with path.open("rb") as stream:
        while piece := stream.read(16 << 20):
            hasher.update(piece.replace(b"\r\n", b"\n"))
    return hasher.hexdigest()[:32]


def _same(one: Path, other: Path) -> bool:
    try:
        return one.samefile(other)
    except OSError:
        return real(one) == real(other)
