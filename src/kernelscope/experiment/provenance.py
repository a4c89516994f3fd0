"""What a run is made of besides the machine: its image, models, programs, libraries and tuning."""

import os
import shutil
from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path

from kernelscope.core.inherited import inheritance
from kernelscope.experiment.hashes import digest, file_hash
from kernelscope.experiment.libraries import Loader, Surroundings
from kernelscope.experiment.matrix import Cell
from kernelscope.experiment.runtimes import runtime_of
from kernelscope.experiment.runtimes.base import mounts
from kernelscope.experiment.tunings import tuning_hash
from kernelscope.experiment.workloads.base import CellStep

MISSING = "missing"
_LOADER_VARIABLES = ("LD_LIBRARY_PATH", "LD_PRELOAD", "GGML_BACKEND_PATH")

Lookup = Callable[[], dict[str, str]]


class Provenance:
    """Looks up each image's id and file's hash once, and again on request."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[dict[str, str], Lookup]] = {}
        self._inherited = inheritance().variables
        self._loader, self._hash = Loader(), cache(file_hash)

    def of(self, cell: Cell, step: CellStep) -> dict[str, str]:
        """Give the image's id and the files' hashes. Files of the experiment go by their relative paths."""
        runtime, programs = runtime_of(cell), []
        single: dict[str, Callable[[], str | None]] = {}
        if runtime:
            single[cell.image] = partial(runtime.image_id, cell)
        search = cell.run.variables().get("PATH")
        for name in cell.job.host_programs():
            if not runtime:
                programs.append(
                    cell.folder / (name if "/" in name else shutil.which(name, path=search) or name)
                )
            elif name.find("/") > 0 and os.path.isfile(cell.folder / name):  # noqa: PTH113 (never raises)
                # A relative path leads out of the image, into the experiment's folder.
                programs.append(cell.folder / name)
        single |= {_short(file, cell.folder): partial(file_hash, file) for file in (*step.inputs, *programs)}
        if cell.tuning:
            single[f"the tuning {_short(cell.tuning, cell.folder)}"] = partial(tuning_hash, cell.tuning)
        lookups: dict[str, Lookup] = {name: partial(_named, name, lookup) for name, lookup in single.items()}
        where = self._surroundings(cell, step)
        # Whatever program it is, the cell's preloaded libraries count, and so do those from the cell's own path.
        is_steered = bool(cell.run.variables().keys() & {*_LOADER_VARIABLES})
        first = (
            [cell.folder / (shutil.which(step.argv[0], path=search) or step.argv[0])] if is_steered else []
        )
        first = [cell.folder / step.argv[0]] if first and runtime else first
        for program in dict.fromkeys([*programs, *first]):
            lookups[repr((program, where, program in programs))] = partial(
                self._libraries, program, where, with_system=program in programs
            )
        for key, lookup in lookups.items():
            if key not in self._known:
                self._known[key] = lookup(), lookup
        return {name: value for key in lookups for name, value in self._known[key][0].items()}

    def changes(self) -> list[str]:
        """Look everything up again, and name what was there and is now different."""
        self._loader, self._hash = Loader(), cache(file_hash)
        changes = []
        for before, lookup in self._known.values():
            if there := {name: value for name, value in before.items() if value != MISSING}:
                changes += differences(there, lookup())
        return list(dict.fromkeys(changes))

    def _surroundings(self, cell: Cell, step: CellStep) -> Surroundings:
        inherited = {} if cell.image else {k: v for k, v in self._inherited.items() if k not in cell.run.env}
        variables = inherited | step.env | cell.run.variables()
        pairs = (mount.split(":")[:2] for mount in (mounts(cell, step) if cell.image else ()))
        shared = [Path(source) for source, target in pairs if source == target] if cell.image else None
        return Surroundings(
            cell.folder, {k: variables[k] for k in _LOADER_VARIABLES if k in variables}, shared
        )

    def _libraries(self, program: Path, where: Surroundings, *, with_system: bool) -> dict[str, str]:
        """Name a program's own libraries. One more entry changes with the system's, and when one comes or goes."""
        owner, hashes, rest = _short(program, where.folder), {}, {}
        for name, library in self._loader.libraries(program, where).items():
            if library and not library.is_system:
                name = _short(Path(name), where.folder)
                hashes[f"{name} of {owner}"], rest[name] = self._hash(library.path) or MISSING, "own"
            elif library and with_system:
                rest[name] = self._hash(library.path) or MISSING
        if rest or (with_system and self._loader.linkage(program)):
            hashes[f"the set of libraries of {owner}"] = digest(rest)
        return hashes


def differences(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """Name the images and files that differ."""
    return [f"{k} was {v[:12]} and is {now[k][:12]}" for k, v in before.items() if now.get(k, v) != v]


def _named(name: str, lookup: Callable[[], str | None]) -> dict[str, str]:
    return {name: lookup() or MISSING}


def _short(file: Path, folder: Path) -> str:
    return str(file).removeprefix(f"{folder}{os.sep}")
