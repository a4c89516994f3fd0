"""The shared libraries that glibc's loader would give a program, found without running it."""

import os
import platform
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kernelscope.core.errors import KernelscopeError
from kernelscope.core.programs import find_program, run

_DEFAULT_FOLDERS = ("/lib64", "/usr/lib64", "/lib", "/usr/lib")
_CACHED = re.compile(r"^\s+(\S+) \(.*\) => (.+)$", re.MULTILINE)
_GGML = re.compile(r"libggml(-base)?\.so")


@dataclass(frozen=True)
class Linkage:
    """What an ELF file says to the loader. `machine` includes the word size."""

    machine: str
    needed: Sequence[str] = ()
    soname: str = ""
    rpath: str | None = None
    runpath: str | None = None


@dataclass(frozen=True)
class Library:
    """A file that gets loaded. The system's are those that it would get with no search path, too."""

    path: Path
    is_system: bool = False


@dataclass(frozen=True)
class Surroundings:
    """Where a program starts. In a container, only the files below `shared` are the host's."""

    folder: Path
    variables: Mapping[str, str]
    shared: Sequence[Path] | None = None


def read_linkage(path: Path) -> Linkage | None:
    """Read the headers alone, however large the file. None means that the loader would pass it over."""
    from elftools.elf.elffile import ELFFile  # Slow to load, and a report needs none.

    try:
        if not path.is_file():
            return None
        with path.open("rb") as stream:
            elf = ELFFile(stream)
            tags = [tag for segment in elf.iter_segments("PT_DYNAMIC") for tag in segment.iter_tags()]
            soname, rpath, runpath = (
                next((getattr(tag, key) for tag in tags if hasattr(tag, key)), None)
                for key in ("soname", "rpath", "runpath")
            )
            needed = [tag.needed for tag in tags if hasattr(tag, "needed")]
            return Linkage(f"{elf['e_machine']} {elf.elfclass}", needed, soname or "", rpath, runpath)
    except Exception:  # pyelftools raises errors of many types for a damaged file.
        return None


class Loader:
    """Reads each file, and the system's list of libraries, once."""

    def __init__(self) -> None:
        self._linkages: dict[Path, Linkage | None] = {}
        self._cache: dict[str, list[Path]] | None = None

    def linkage(self, path: Path) -> Linkage | None:
        """Give what a file says to the loader."""
        if path not in self._linkages:
            self._linkages[path] = read_linkage(path)
        return self._linkages[path]

    def libraries(self, program: Path, where: Surroundings) -> dict[str, Library | None]:
        """Give each library by the name that it is asked for, or None if it is nowhere.

        A script gets only the preloaded libraries, and theirs.
        """
        program = Path(os.path.realpath(program))
        found: dict[str, Library | None] = {}
        main, sonames = self.linkage(program), set[str]()

        def fits(path: Path) -> bool:
            if where.shared is not None and not _lies_in(path, where.shared):
                return False
            return bool((other := self.linkage(path)) and (not main or other.machine == main.machine))

        def load(names: Sequence[str]) -> None:
            # Breadth first, as the loader does: the first to ask for a name decides its file.
            queue = [(name, [program]) for name in names]
            for name, chain in queue:
                if name in found or name in sonames:
                    continue
                library = found[name] = self._find(name, chain, where, fits)
                if library and (linkage := self.linkage(library.path)):
                    sonames.add(linkage.soname)
                    queue += [(needed, [library.path, *chain]) for needed in linkage.needed]

        preloaded = re.findall(r"[^:\s]+", where.variables.get("LD_PRELOAD", ""))
        load([*preloaded, *(main.needed if main else ())])
        if ggml := next((each for name, each in found.items() if each and _GGML.match(name)), None):
            load([str(path) for path in _ggml_back_ends(program, ggml.path, where) if fits(path)])
        for name, library in list(found.items()):
            # Builds for newer CPUs, of which the loader takes the best that this one can run.
            for path in sorted(library.path.parent.glob("glibc-hwcaps/*")) if library else ():
                if library and fits(path / library.path.name):
                    found[f"{path.name}/{name}"] = Library(path / library.path.name, library.is_system)
        return found

    def _find(
        self, name: str, chain: Sequence[Path], where: Surroundings, fits: Callable[[Path], bool]
    ) -> Library | None:
        """Search as ld.so(8) says. `chain` is the file that asks, then the one that asked for that, and so on."""
        if "/" in name:
            candidates = _expand(name, chain[0], where.folder)
        else:
            candidates = [folder / name for folder in self._folders(chain, where)]
        path = next(filter(fits, candidates), None)
        if "/" in name or where.shared is not None:
            return Library(path) if path else None
        candidates = [*self._system().get(name, ()), *(Path(folder, name) for folder in _DEFAULT_FOLDERS)]
        usual = next(filter(fits, candidates), None)
        if path := path or usual:
            return Library(path, is_system=bool(usual and usual.samefile(path)))
        return None

    def _folders(self, chain: Sequence[Path], where: Surroundings) -> Iterator[Path]:
        links = [(file, self.linkage(file) or Linkage("")) for file in chain]
        runpath = links[0][1].runpath
        paths = [(link.rpath, file) for file, link in links if runpath is None and link.runpath is None]
        paths += [
            (where.variables.get("LD_LIBRARY_PATH", "").replace(";", ":"), chain[-1]),
            (runpath, chain[0]),
        ]
        for path, owner in paths:
            for entry in path.split(":") if path else ():
                yield from _expand(entry, owner, where.folder)

    def _system(self) -> dict[str, list[Path]]:
        if self._cache is None:
            self._cache = {}
            if ldconfig := find_program("ldconfig", Path("/sbin"), Path("/usr/sbin")):
                with suppress(KernelscopeError):
                    for name, path in _CACHED.findall(run([ldconfig, "-p"], timeout=60).stdout):
                        self._cache.setdefault(name, []).append(Path(path))
        return self._cache


def _expand(entry: str, owner: Path, folder: Path) -> list[Path]:
    """Fill in the loader's tokens. What $LIB stands for differs between distributions."""
    machine = platform.machine()

    def filled(lib: str) -> Path:
        values = {"ORIGIN": str(owner.parent), "PLATFORM": machine, "LIB": lib}
        return folder / re.sub(r"\$\{?(ORIGIN|PLATFORM|LIB)\b\}?", lambda token: values[token[1]], entry)

    return list(dict.fromkeys(map(filled, (f"lib/{machine}-linux-gnu", "lib64", "lib"))))


def _lies_in(path: Path, folders: Sequence[Path]) -> bool:
    return any(Path(os.path.normpath(path)).is_relative_to(folder) for folder in folders)


def _ggml_back_ends(program: Path, ggml: Path, where: Surroundings) -> list[Path]:
    """List what ggml opens with dlopen. Distributions compile in a folder of their own, beside the library."""
    folders = [program.parent, where.folder, ggml.parent / "ggml", *ggml.parent.glob("ggml/*/")]
    named = [where.folder / path] if (path := where.variables.get("GGML_BACKEND_PATH")) else []
    return [*(path for folder in folders for path in sorted(folder.glob("libggml-*.so"))), *named]
