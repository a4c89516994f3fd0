"""Merges folders of logic files. Nothing is written until all has merged, and then in one step."""

import glob
import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Literal

import msgspec

from kernelscope.core.atomic import real
from kernelscope.core.errors import InputError
from kernelscope.core.files import open_bytes
from kernelscope.core.locks import lock
from kernelscope.core.outputs import Folder
from kernelscope.gemm.tensile import yaml_files
from kernelscope.gemm.tensile.logic import Header, Logic, logic_files, read_header, read_logic
from kernelscope.gemm.tensile.merge_tables import Policy, SizeChange, merge_tables
from kernelscope.gemm.tensile.pairing import check_belongs, partner, plain_name

RESULTS_FOLDER = "3_LibraryLogic"


class FileChange(msgspec.Struct, frozen=True, kw_only=True):
    """What an incremental file did to the library's file `name`, which now has the counts given."""

    incremental: Path
    name: str
    action: Literal["merged", "copied", "unchanged"]
    sizes: list[SizeChange]
    size_count: int
    solution_count: int


class MergeResult(msgspec.Struct, frozen=True, kw_only=True):
    """All that a merge changed, or with `dry_run` would change."""

    output: Path
    dry_run: bool
    files: list[FileChange]


def incremental_files(path: Path) -> list[Path]:
    """List the logic files of a folder, or of all Tensile's result folders below it. One file will do too."""
    if not path.is_dir():
        return [path]
    found = [file for file in logic_files(path) if not _is_config(file)] or [
        file for folder in sorted(path.rglob(RESULTS_FOLDER)) for file in logic_files(folder)
    ]
    if not found:
        raise InputError(f"{path} has no logic files. Name the {RESULTS_FOLDER} folder that Tensile wrote")
    return found


def _is_config(path: Path) -> bool:
    """Tuning configs often lie beside the folders of their results."""
    return "\nBenchmarkProblems:" in "\n" + yaml_files.read_text(path)


def merge_folder(
    base: Path,
    incrementals: Sequence[Path],
    output: Path,
    policy: Policy,
    *,
    force: bool | None,
    dry_run: bool,
) -> MergeResult:
    """Write to `output` the library `base` with the incremental files merged in. `output` may be `base`."""
    if not base.is_dir():
        raise InputError(f"{base} is not a folder. BASE is a folder of logic files, such as gfx942/Equality")
    if output.exists() and not output.is_dir():
        raise InputError(f"{output} is not a folder. Choose another OUT")
    in_place = real(output) == real(base)
    if not in_place and any(real(output) in (real(path.parent), real(path).parent) for path in incrementals):
        raise InputError(f"{output} holds the incremental files, which are never changed. Choose another OUT")
    if not in_place and any(real(path).parent == real(output) for path in logic_files(base)):
        raise InputError(
            f"the files of {base} are links into {output}, which would change them. Choose another OUT"
        )
    if not dry_run:
        Folder(output).check_writable()
    with nullcontext() if dry_run else _sole_writer(real(output)):
        library = _Library(base)
        changes = [
            # As in AMD's tool, only the files of gfx908 are not forced unless the user says so.
            library.add(path, replace(policy, force="arcturus" not in path.name if force is None else force))
            for path in incrementals
        ]
        if not dry_run:
            _write(output, library.contents(all_files=not in_place), base)
    return MergeResult(output=output, dry_run=dry_run, files=changes)


class _Library:
    """A folder's logic files, and what has been merged into them so far."""

    def __init__(self, folder: Path) -> None:
        paths = logic_files(folder)
        if not paths and (inner := next(folder.rglob("*.yaml"), None)):
            raise InputError(f"{folder} has no logic files of its own. Name a folder such as {inner.parent}")
        self._headers = [header for path in paths if (header := read_header(path))]
        self._sources = {path.name.removesuffix(".gz"): path for path in paths}
        self._loaded: dict[Path, Logic] = {}
        self._changed: dict[str, Logic] = {}
        self._copied: set[str] = set()

    def add(self, path: Path, policy: Policy) -> FileChange:
        text = yaml_files.read_text(path)
        yaml_files.warn_of_quoted_numbers(text, path)
        incremental = read_logic(path, text)
        check_belongs(incremental.header, self._headers)
        found = partner(incremental.header, self._headers)
        action: Literal["merged", "copied", "unchanged"]
        if found:
            logic, name = self._load(found), plain_name(found)
            if not incremental.rows and incremental.solutions and incremental.solutions != logic.solutions:
                raise InputError(
                    f"{path} has solutions but no table of sizes, so it cannot be merged by size"
                )
            sizes = merge_tables(logic, incremental, policy)
            action = "merged" if any(size.action in ("added", "replaced") for size in sizes) else "unchanged"
            if action == "merged":
                self._changed[name] = logic
        else:
            logic, name, action = incremental, plain_name(incremental.header), "copied"
            if name in self._sources:
                raise InputError(f"{self._sources[name]} is in the way of {path}, and is not a logic file")
            sizes = merge_tables(Logic(logic.header, logic.document, [], []), read_logic(path, text), policy)
            self._headers.append(logic.header)
            self._sources[name], self._loaded[path] = path, logic
            self._copied.add(name)
        return FileChange(
            incremental=path,
            name=name,
            action=action,
            sizes=sizes,
            size_count=len(logic.rows),
            solution_count=len(logic.solutions),
        )

    def _load(self, header: Header) -> Logic:
        if header.path not in self._loaded:
            self._loaded[header.path] = read_logic(header.path)
        return self._loaded[header.path]

    def contents(self, *, all_files: bool) -> dict[str, str | Path]:
        """Give each file to write: its new text, or the file to copy."""
        copies = {name: path for name, path in self._sources.items() if all_files or name in self._copied}
        return copies | {name: logic.text() for name, logic in self._changed.items()}


@contextmanager
def _sole_writer(output: Path) -> Iterator[None]:
    """Two merges into one folder would each undo the other's. No lock file enters the library."""
    with ExitStack() as held:
        # On NFS, only a file's lock reaches other hosts. A container may see nothing but the folder.
        if not output.exists() or Folder(output.parent).is_writable():
            held.enter_context(lock(Folder(output.parent).place(f".{output.name[:50]}.lock"), tidy=True))
        if output.is_dir():
            held.enter_context(lock(output))
        yield


def _write(output: Path, contents: dict[str, str | Path], base: Path) -> None:
    # People compare and ship a library as a whole, so it gets no ledger.
    folder, output = Folder(output, has_ledger=False), real(output)
    in_place = output == real(base)
    for name in contents:
        folder.place(name)
    # What a killed merge left behind holds logic files, which a library build could pick up.
    for stale in output.parent.glob(f".{glob.escape(output.name[:50])}.????????.tmp"):
        shutil.rmtree(stale, ignore_errors=True)
    # A folder with more than logic files in it, such as a home folder, is not ours to swap.
    others = set(output.iterdir()).difference(logic_files(output)) if output.is_dir() else set()
    swap = len(contents) > 1 and (in_place or all(path.suffix == ".bak" for path in others))
    standing_in_it = Path.cwd().is_relative_to(output)
    with folder.at_once() if swap else nullcontext(folder) as draft:
        for name, content in contents.items():
            old, original = output / name, base / name
            is_of_base = in_place or (
                old.is_file() and original.is_file() and _bytes(old) == _bytes(original)
            )
            (draft.update if is_of_base else draft.write)(name, _bytes(content))
    if swap and standing_in_it:
        logging.getLogger(__name__).warning(f"{output} was replaced as a whole. Enter it again: cd {output}")


def _bytes(content: str | Path) -> bytes:
    if isinstance(content, str):
        return content.encode()
    with open_bytes(content) as stream:
        return stream.read()
