"""The kernels of files and folders, found by name and target."""

import logging
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from kernelscope.binary.demangle import demangle
from kernelscope.binary.entry import Entry
from kernelscope.binary.index import CodeObject, index_file
from kernelscope.core.errors import InputError, Progress, silent
from kernelscope.core.kernel import Kernel, bare_name
from kernelscope.core.targets import parse_arch, runs_on


class Catalog:
    """The code objects of some files and folders. A damaged file within a folder gets a warning."""

    def __init__(
        self,
        paths: Sequence[Path],
        progress: Progress = silent,
        *,
        only: Mapping[Path, set[str]] | None = None,
        where: Sequence[Path] = (),
    ) -> None:
        """`only` has the names to keep of some files. Messages speak of `where`, if it is given."""
        self.where = " ".join(map(str, where or paths))
        self._only = {str(file): names for file, names in (only or {}).items()}
        self._objects: list[tuple[str, CodeObject]] = []
        files = {file: file == path for path in paths for file in _files(path)}
        references = []
        for done, (file, named) in enumerate(files.items()):
            if len(files) > 1:
                progress("Indexing kernels", done, len(files))
            with _excused(not named):
                index = index_file(file, only_known=not named)
                self._objects += [(str(file), code) for code in index.objects]
                references += [(file, reference) for reference in index.references]
        read = {file.resolve() for file in files} if references else set()
        for file, reference in references:
            with _excused(not files[file]):
                for pack in (pack for pack in reference.packs(file) if pack not in read):
                    owned = (code for code in index_file(pack).objects if reference.owns(code.member))
                    self._objects += [(str(pack), code) for code in owned]

    def targets(self) -> list[str]:
        """List the targets that have a kernel."""
        return sorted({code.arch for _, code in self._objects if code.count})

    def kernels(self, text: str | None = None, arch: str | None = None) -> list[Kernel]:
        """List the kernels for a target whose name, mangled or not, holds a text."""
        return self._where(_holding(text) if text else None, arch)

    def named(self, name: str | None, arch: str | None = None, *, whole: bool = False) -> list[Kernel]:
        """List the closest matches of a name, or say why there is none. With `whole`, a part is no match."""
        for test in _tests(name, whole) if name is not None else [None]:
            if found := self._where(test, arch):
                return found
        raise InputError(self.why_none(name, arch))

    def why_none(self, name: str | None, arch: str | None) -> str:
        """Explain an empty answer."""
        targets = self.targets()
        if not targets:
            return f"{self.where} holds no GPU kernels. Name a library, code object, cubin, folder or capture"
        if arch and not self._for(arch):
            return f"{self.where} has no kernel for {arch}. Its targets are {', '.join(targets)}"
        if arch and name and not self.kernels(name, arch) and (elsewhere := self.kernels(name)):
            others = ", ".join(sorted({kernel.arch for kernel in elsewhere}))
            return f"{self.where} has a kernel like {name!r} only for {others}, not for {arch}"
        if name and name.startswith("nvjet"):
            return (
                f"{self.where} has no kernel like {name!r}: cuBLAS makes its nvjet kernels at run time. "
                "Catch them with: kernelscope record -o CAPTURE -- PROGRAM"
            )
        return f"{self.where} has no kernel like {name!r}. List them with: kernelscope kernels {self.where}"

    def _for(self, arch: str | None) -> list[tuple[str, CodeObject]]:
        if not arch:
            return self._objects
        wanted = parse_arch(arch)
        virtual = wanted.replace("sm_", "compute_")
        # PTX stands in only where there is no machine code.
        for target in [virtual] if arch.strip().lower().startswith("compute") else [wanted, virtual]:
            fitting = {found for found in self.targets() if runs_on(found, target)}
            if fitting:
                return [(file, code) for file, code in self._objects if code.arch in fitting]
        return []

    def _where(self, test: Callable[[str], bool] | None, arch: str | None) -> list[Kernel]:
        return [
            _kernel(file, code, entry)
            for file, code in self._for(arch)
            for entry in code.entries()
            if (file not in self._only or entry.name in self._only[file])
            and (test is None or test(entry.name))
        ]


@contextmanager
def _excused(excused: bool) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if not excused:
            raise
        logging.getLogger(__name__).warning("%s", error)


def best_matches(name: str | None, names: list[str]) -> list[str]:
    """Keep the names that match most exactly."""
    attempts = (list(filter(test, names)) for test in _tests(name, False)) if name else [names]
    return next(filter(None, attempts), [])


def _tests(name: str, whole: bool) -> Iterator[Callable[[str], bool]]:
    """Yield ways to match a name, the strictest first. Profilers add `.kd`, and space C++ their own way."""
    bare = bare_name(name)
    yield bare.__eq__
    dense = bare.replace(" ", "")
    yield lambda symbol: demangle(symbol).replace(" ", "") == dense
    function = re.compile(rf"(?:^|[ :]){re.escape(bare)}[<(]")
    yield lambda symbol: function.search(demangle(symbol)) is not None
    if not whole:
        yield _holding(bare)


def _holding(text: str) -> Callable[[str], bool]:
    dense = text.replace(" ", "")
    return lambda symbol: text in symbol or dense in demangle(symbol).replace(" ", "")


def _kernel(file: str, code: CodeObject, entry: Entry) -> Kernel:
    readable = demangle(entry.name) if entry.name.startswith("_Z") else None
    return Kernel(
        name=entry.name,
        demangled=None if readable == entry.name else readable,
        arch=code.arch,
        file=file,
        container=code.container,
        place=code.place,
        address=entry.address,
        size=entry.size,
        registers=entry.registers,
        scalar_registers=entry.scalar_registers,
        accumulator_registers=entry.accumulator_registers,
        shared_bytes=entry.shared_bytes,
        stack_bytes=entry.stack_bytes,
        spills=entry.spills,
        wave_size=entry.wave_size,
        max_threads=entry.max_threads,
    )


def _files(path: Path) -> list[Path]:
    """List a folder's regular files, each once however many links it has."""
    if not path.is_dir():
        return [path]
    found = [entry for folder, _, _ in os.walk(path) for entry in os.scandir(folder) if _is_file(entry)]
    distinct: dict[tuple[int, int], str] = {}
    for entry in sorted(found, key=lambda entry: (entry.is_symlink(), entry.path)):
        distinct.setdefault((entry.stat().st_dev, entry.stat().st_ino), entry.path)
    return list(map(Path, distinct.values()))


def _is_file(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_file()
    except OSError:  # such as a loop of links
        return False
