"""A folder of Tensile library files, each read once and only as far as needed."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import msgspec

from kernelscope.binary.compression import GZIP_MAGIC, unpack
from kernelscope.binary.place import map_file
from kernelscope.core.errors import InputError
from kernelscope.gemm.logs.amd_fields import Library as Kind
from kernelscope.gemm.tensile.selection.schema import Contents, Heading, Node, Solution

T = TypeVar("T")

_SUFFIXES = (".dat", ".dat.zlib", ".dat.gz")
_MASTER = re.compile(r"TensileLibrary(?:(?:_lazy)?_(gfx[0-9a-f]+))?\.dat(?:\.zlib|\.gz)?")
_ZLIB_START = b"\x78"


class LogicFile:
    """One `.dat` file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.stem = path.name.partition(".dat")[0]
        self.data = map_file(path)
        if self.data[:1] == memoryview(_ZLIB_START) or self.data[:3] == memoryview(GZIP_MAGIC):
            try:
                self.data = unpack("zlib", self.data)
            except InputError as error:
                raise InputError(f"{path}: {error}") from None
        self._nodes: dict[int, Node] = {}
        self._solutions: dict[int, Solution] = {}

    def decode(self, raw: msgspec.Raw | memoryview, schema: type[T]) -> T:
        """Decode a part of this file."""
        try:
            return msgspec.msgpack.decode(raw, type=schema)
        except (msgspec.DecodeError, UnicodeError, RecursionError, TypeError) as error:
            raise InputError(
                f"{self.path} is damaged, or no Tensile library that we can read: {error}"
            ) from None

    @cached_property
    def contents(self) -> Contents:
        """The solutions and the root of the logic."""
        contents = self.decode(self.data, Contents)
        if contents.format_version not in (1, 2):
            raise InputError(f"{self.path} has format version {contents.format_version}. We read 1 and 2")
        return contents

    @property
    def has_solutions(self) -> bool:
        """False for a master that leaves them all to other files."""
        return bool(self.contents.solutions or self.contents.solutions_index)

    def node(self, raw: msgspec.Raw) -> Node:
        """Decode a node. Its parent keeps `raw` alive, so its id is a safe key."""
        if id(raw) not in self._nodes:
            self._nodes[id(raw)] = self.decode(raw, Node)
        return self._nodes[id(raw)]

    def solution(self, index: int) -> Solution | None:
        """Return a solution of this file."""
        if index not in self._solutions and index in self._by_index:
            self._solutions[index] = self.decode(self._by_index[index], Solution)
        return self._solutions.get(index)

    def solutions_of(self, kernel: str) -> list[Solution]:
        """List the solutions that run a kernel."""
        if not re.search(re.escape(kernel.encode()), self.data):
            return []
        fitting = (head for head in self._headings if (head.kernel_name or head.name) == kernel)
        return [solution for head in fitting if (solution := self.solution(head.index))]

    @cached_property
    def _headings(self) -> list[Heading]:
        parts = self.contents.solutions or self._by_index.values()
        return [self.decode(raw, Heading) for raw in parts]

    @cached_property
    def _by_index(self) -> Mapping[int, msgspec.Raw | memoryview]:
        contents = self.contents
        if contents.solutions:
            return {head.index: raw for head, raw in zip(self._headings, contents.solutions, strict=True)}
        numbers, blob = contents.solutions_index, contents.solutions_blob
        if len(numbers) % 3:
            raise InputError(f"{self.path} is damaged: its index of solutions is cut short")
        places = zip(numbers[::3], numbers[1::3], numbers[2::3], strict=True)
        return {index: blob[offset : offset + length] for index, offset, length in places}


class Library:
    """The files of one rocBLAS or hipBLASLt."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._files: dict[Path, LogicFile] = {}
        self._masters = masters_in(folder)

    @cached_property
    def kind(self) -> Kind:
        """Which library this is. Only hipBLASLt's logic asks about a bias."""
        master = self._open(next(iter(self._masters.values())))
        return "hipblaslt" if re.search(b"\xa7UseBias", master.data[: 1 << 22]) else "rocblas"

    def rocblas_release(self) -> int | None:
        """Give rocBLAS's major version, where Debian's folder or the name of the shared library tells it."""
        home = self.folder.resolve().parent
        names = [home.name, *sorted(path.name for path in home.parent.glob("librocblas.so.*"))]
        numbered = (re.fullmatch(r"(?:librocblas\.so\.)?(\d{1,3})(?:\.\d+)*", name) for name in names)
        return max((int(found[1]) for found in numbered if found), default=None)

    def targets(self) -> list[str]:
        """List the processors that the library has kernels for."""
        return self._targets

    @cached_property
    def _targets(self) -> list[str]:
        names = (path.name for path in self.folder.iterdir())
        in_names = {found[0] for name in names if (found := re.search(r"gfx[0-9a-f]+", name))}
        return sorted(in_names if None in self._masters else filter(None, self._masters))

    def master(self, processor: str) -> LogicFile:
        """Return the file where selection starts."""
        path = self._masters.get(processor) or self._masters.get(None)
        targets = self.targets()
        if not path or (targets and processor not in targets):
            raise InputError(
                f"{self.folder} has no library for {processor}. Its targets are {', '.join(targets)}"
            )
        return self._open(path)

    def file(self, stem: str, near: LogicFile) -> LogicFile:
        """Return the file that a placeholder names."""
        if "/" in stem or "\0" in stem or len(stem) > 240:
            raise InputError(f"{near.path} is damaged: {stem[:80]!r} is not the name of a file beside it")
        path = _stored(near.path.parent / stem)
        if not path:
            raise InputError(f"{near.path.parent / stem}.dat is missing, though {near.path.name} needs it")
        return self._open(path)

    def mapped_files(self, index: int, processor: str) -> Iterator[LogicFile]:
        """Yield the file that hipBLASLt's own table gives for a solution index, if it has such a table."""
        master = self.master(processor)
        for path in sorted(master.path.parent.glob("TensileLiteLibrary_lazy_*Mapping*.dat*")):
            if "gfx" not in path.name or processor in path.name:
                table = self._open(path)
                stems = sorted(table.decode(table.data, dict[int, str]).items())
                at = bisect_right([first for first, _ in stems], index)
                if at and _stored(master.path.parent / Path(stems[at - 1][1]).name):
                    yield self.file(stems[at - 1][1], master)

    def _open(self, path: Path) -> LogicFile:
        if path not in self._files:
            self._files[path] = LogicFile(path)
        return self._files[path]


def masters_in(folder: Path) -> dict[str | None, Path]:
    """Find where selection starts for each processor. The key None marks a file for all of them."""
    paths = [*folder.glob("TensileLibrary*"), *folder.glob("gfx*/TensileLibrary*")]
    # The lazy file wins where both are there.
    paths.sort(key=lambda path: ("_lazy_" in path.name, path.name))
    return {found[1]: path for path in paths if (found := _MASTER.fullmatch(path.name))}


def _stored(stem: Path) -> Path | None:
    paths = (stem.with_name(stem.name + suffix) for suffix in _SUFFIXES)
    return next((path for path in paths if path.is_file()), None)
