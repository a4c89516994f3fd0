"""Merges folders of logic files. Nothing is written until all has merged, and then in one step."""

import glob
import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec

from kernelscope.core.atomic import real
from kernelscope.core.errors import InputError
from kernelscope.core.files import open_bytes
from kernelscope.core.locks import lock
from kernelscope.core.outputs import Folder
from kernelscope.gemm.tensile import yaml_files
from kernelscope.gemm.tensile.effect import CallChange, Concern
from kernelscope.gemm.tensile.logic import Logic, logic_files, read_logic
from kernelscope.gemm.tensile.logic_tree import LogicTree
from kernelscope.gemm.tensile.merge_tables import Policy
from kernelscope.gemm.tensile.merged_library import FileChange, MergedLibrary, headers_in

RESULTS_FOLDER = "3_LibraryLogic"
_CONCERNS_SHOWN = 20


class Checks(NamedTuple):
    """Whether to leave out what gives concern, and the bytes of workspace that calls are followed with."""

    strict: bool
    workspace: int


class MergeResult(msgspec.Struct, frozen=True, kw_only=True):
    """All that a merge changed, or with `dry_run` would change."""

    output: Path
    dry_run: bool
    files: list[FileChange]
    calls: list[CallChange] = []
    concerns: list[Concern] = []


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
    checks: Checks,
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
    files = [_read(path) for path in incrementals]
    # As in AMD's tool, only the files of gfx908 are not forced unless the user says so.
    policies = [
        replace(policy, force="arcturus" not in path.name if force is None else force)
        for path in incrementals
    ]
    with nullcontext() if dry_run else _sole_writer(real(output)):
        inputs = [_Input(logic, its, as_stored=True) for logic, its in zip(files, policies, strict=True)]
        library, result = _merge(base, inputs, LogicTree(base), checks)
        if not dry_run:
            _write(output, library.contents(all_files=not in_place), base)
    return _announced(msgspec.structs.replace(result, output=output, dry_run=dry_run))


def merge_results(
    folder: Path, files: Sequence[Logic], tree: LogicTree, checks: Checks, losses: Sequence[Concern]
) -> MergeResult:
    """Merge a run's winners in place. `losses` are those that were left out before."""
    Folder(folder).check_writable()
    # The library's efficiencies are in other units than a new run's, so AMD stores none.
    inputs = [_Input(logic, Policy(no_efficiency=True), as_stored=False) for logic in files]
    with _sole_writer(real(folder)):
        tree.forget_changed()
        library, result = _merge(folder, inputs, tree, checks)
        _write(folder, library.contents(all_files=False), folder)
    return _announced(msgspec.structs.replace(result, concerns=[*losses, *result.concerns]))


def _read(path: Path) -> Logic:
    text = yaml_files.read_text(path)
    yaml_files.warn_of_quoted_numbers(text, path)
    return read_logic(path, text)


class _Input(NamedTuple):
    logic: Logic
    policy: Policy
    as_stored: bool


def _merge(
    base: Path, inputs: Sequence[_Input], tree: LogicTree, checks: Checks
) -> tuple[MergedLibrary, MergeResult]:
    """Where it is strict, merge again without what gave concern: that may change the choices for the rest."""
    shipped, left_out = headers_in(base), list[Concern]()
    while True:
        library = MergedLibrary(base, shipped, tree)
        files = [library.add(each.logic, each.policy, as_stored=each.as_stored) for each in inputs]
        calls, concerns = library.effect(checks.workspace)
        if not (checks.strict and concerns):
            return library, MergeResult(
                output=base, dry_run=False, files=files, calls=calls, concerns=left_out + concerns
            )
        left_out += [msgspec.structs.replace(concern, left_out=True) for concern in concerns]
        rest = (
            _without(each, [c for c in concerns if c.name == file.name])
            for each, file in zip(inputs, files, strict=True)
        )
        inputs = [each for each in rest if each]


def _without(given: _Input, concerns: Sequence[Concern]) -> _Input | None:
    if not concerns:
        return given
    logic = given.logic.without({size for concern in concerns for size in concern.sizes})
    whole_file = any(concern.kind != "unreached" for concern in concerns)
    return None if whole_file or not logic.rows else _Input(logic, given.policy, as_stored=False)


def _announced(result: MergeResult) -> MergeResult:
    for concern in result.concerns[:_CONCERNS_SHOWN]:
        outcome = "Left out of" if concern.left_out else "Merged all the same, unless --strict is given, into"
        logging.getLogger(__name__).warning(f"{concern.why}. {outcome} {concern.name}")
    if len(result.concerns) > _CONCERNS_SHOWN:
        logging.getLogger(__name__).warning(f"--json lists all {len(result.concerns):,} such concerns")
    return result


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
