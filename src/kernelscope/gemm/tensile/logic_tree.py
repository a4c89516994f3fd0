"""The logic files that a library is built from, besides those of the folder that a merge changes."""

import logging
import re
from collections.abc import Collection, Iterator
from itertools import product
from pathlib import Path
from typing import Any

from kernelscope.core.errors import InputError
from kernelscope.core.files import open_text
from kernelscope.gemm.tensile.logic import Header, Logic, logic_files, read_header, read_logic

_TABLE_FOLDERS = ("Equality", "Range", "Origami", "Prediction", "GridBased", "FreeSize")
_GPU_FOLDER = re.compile(r"(gfx[0-9a-f]+)(?:_\w+)?|\d+CU")
_HEAD_CHARACTERS = 1 << 14
_TELLING = ("DestDataType", "TransposeA", "TransposeB")


class LogicTree:
    """Reads each file once, and only when it is needed: a GridBased file takes seconds."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        self._headers: dict[Path, Header | None] = {}
        self._logic: dict[Path, tuple[object, Logic]] = {}
        self._damaged: set[Path] = set()

    def read(self, header: Header) -> Logic:
        """Give a file's contents, which all callers share."""
        if header.path not in self._logic:
            self._logic[header.path] = _stamp(header.path), read_logic(header.path)
        return self._logic[header.path][1]

    def read_to_walk(self, header: Header) -> Logic:
        """Take a damaged file as empty: it should not stop a merge that does not change it."""
        try:
            return self.read(header)
        except InputError as error:
            if header.path not in self._damaged:
                logging.getLogger(__name__).warning(f"{error}. Its calls are not followed")
            self._damaged.add(header.path)
            return Logic(header, None, [], [])

    def forget_changed(self) -> None:
        """Have files read again that another merge has changed since."""
        self._logic = {path: held for path, held in self._logic.items() if held[0] == _stamp(path)}

    def beside(self, like: Collection[dict[str, Any]]) -> list[Header]:
        """List the files of the other folders that may serve the same calls as any of these problem types."""
        wanted = {tuple(str(given.get(name)).lower() for name in _TELLING) for given in like}
        found = []
        for path in (path for folder in self._other_folders() for path in logic_files(folder)):
            if path not in self._headers:
                try:
                    if not _may_be_among(path, wanted):
                        continue
                    self._headers[path] = read_header(path)
                except InputError as error:
                    logging.getLogger(__name__).warning(f"{error}. Its calls are not followed")
                    self._headers[path] = None
            found.append(self._headers[path])
        return [header for header in found if header]

    def _other_folders(self) -> Iterator[Path]:
        """A table's folder may have further ones, such as Origami/Origami_nta4 for thin sizes on gfx950."""
        table = next(
            (path for path in (self._folder, self._folder.parent) if path.name in _TABLE_FOLDERS), None
        )
        if not table:
            return
        homes = [own := table.parent]
        if named := _GPU_FOLDER.fullmatch(own.name):
            siblings = ((path, _GPU_FOLDER.fullmatch(path.name)) for path in sorted(own.parent.glob("*")))
            homes = [path for path, its in siblings if its and its[1] == named[1]]
        for home, name in product(homes, _TABLE_FOLDERS):
            folders = (home / name, *sorted((home / name).glob("[!.]*/")))
            yield from (folder for folder in folders if folder.is_dir() and folder != self._folder)


def _stamp(path: Path) -> object:
    return path.exists() and (path.stat().st_ino, path.stat().st_mtime_ns)


def _may_be_among(path: Path, wanted: Collection[tuple[str, ...]]) -> bool:
    """Rule a file out by its first lines, since a library has gigabytes of logic."""
    with open_text(path) as stream:
        head = stream.read(_HEAD_CHARACTERS).lower()
    stated = [re.search(rf"\b{name.lower()}: (\w+)", head) for name in _TELLING]
    numbers = {"true": "1", "false": "0", "none": "0"}
    return any(
        all(
            not found or numbers.get(found[1], found[1]) == numbers.get(value, value)
            for found, value in zip(stated, values, strict=True)
        )
        for values in wanted
    )
