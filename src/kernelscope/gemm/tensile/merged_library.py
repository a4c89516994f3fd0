"""A folder's logic files, and what has been merged into them so far. All of it is in memory."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import msgspec

from kernelscope.core.errors import InputError
from kernelscope.gemm.tensile.effect import Arrival, CallChange, Concern, bounds_of, follow
from kernelscope.gemm.tensile.logic import Header, Logic, logic_files, read_header
from kernelscope.gemm.tensile.logic_tree import LogicTree
from kernelscope.gemm.tensile.logic_walk import Walker
from kernelscope.gemm.tensile.merge_tables import Policy, SizeChange, merge_solutions, merge_tables
from kernelscope.gemm.tensile.pairing import Gpu, check_belongs, partner, plain_name
from kernelscope.gemm.tensile.problem import Size


class FileChange(msgspec.Struct, frozen=True, kw_only=True):
    """What an incremental file did to the library's file `name`, which now has the counts given."""

    incremental: Path
    name: str
    action: Literal["merged", "copied", "unchanged"]
    sizes: list[SizeChange]
    size_count: int
    solution_count: int


def headers_in(folder: Path) -> list[Header]:
    """Read what each logic file of a folder is for."""
    paths = logic_files(folder)
    if not paths and (inner := next(folder.rglob("*.yaml"), None)):
        raise InputError(f"{folder} has no logic files of its own. Name a folder such as {inner.parent}")
    return [header for path in paths if (header := read_header(path))]


class MergedLibrary:
    """`shipped` are the folder's own files."""

    def __init__(self, folder: Path, shipped: Sequence[Header], tree: LogicTree) -> None:
        self._shipped, self._headers, self._tree = shipped, list(shipped), tree
        self._sources = {path.name.removesuffix(".gz"): path for path in logic_files(folder)}
        self._loaded: dict[Path, Logic] = {}
        self._changed: dict[str, Logic] = {}
        self._copied: set[str] = set()
        self._arrivals: dict[str, Arrival] = {}

    def add(self, incremental: Logic, policy: Policy, *, as_stored: bool) -> FileChange:
        """Merge a file in. If it is new to the library and `as_stored`, it keeps its bytes."""
        path = incremental.header.path
        check_belongs(incremental.header, self._headers)
        found = partner(incremental.header, self._headers)
        action: Literal["merged", "copied", "unchanged"]
        if found:
            if found.path not in self._loaded:
                self._loaded[found.path] = self._tree.read(found).copy()
            logic, name = self._loaded[found.path], plain_name(found)
            sizes, changed = _merge(logic, incremental, policy)
            action = "merged" if changed else "unchanged"
        else:
            logic, name, action = incremental.copy(), plain_name(incremental.header), "copied"
            if name in self._sources:
                raise InputError(f"{self._sources[name]} is in the way of {path}, and is not a logic file")
            sizes, _ = _merge(replace(logic, solutions=[], rows=[]), incremental, policy)
            self._headers.append(logic.header)
            self._sources[name], self._loaded[path] = path, logic
            self._copied.add(name)
        if action == "merged" or not (found or as_stored):
            self._changed[name] = logic
        if action != "unchanged":
            self._note_arrival(name, incremental.header, logic, sizes)
        return FileChange(
            incremental=path,
            name=name,
            action=action,
            sizes=sizes,
            size_count=len(logic.rows),
            solution_count=len(logic.solutions),
        )

    def _note_arrival(self, name: str, header: Header, logic: Logic, sizes: Sequence[SizeChange]) -> None:
        arrival = self._arrivals.setdefault(name, Arrival(name, logic.header.path, header, {}, []))
        new = [size.size for size in sizes if size.action in ("added", "replaced")]
        if header.library_type == "Range":
            arrival.bounds.extend(end for row in new if len(row) == 8 for end in bounds_of(row))
        elif header.library_type in ("Equality", "GridBased"):
            taken = {size[:4] for size in new}
            rows = (row for row in logic.rows if len(row.size) >= 4 and row.size[:4] in taken)
            arrival.winners.update({Size(*row.size[:4]): logic.solutions[row.position] for row in rows})

    def effect(self, workspace: int) -> tuple[list[CallChange], list[Concern]]:
        """Find the calls whose kernels have changed, and what speaks against the changes."""
        changes, concerns = [], []
        beside = self._tree.beside([arrival.header.problem_type for arrival in self._arrivals.values()])
        for arrival in self._arrivals.values():
            gpu = Gpu.of(arrival.header, self._shipped)
            before = Walker([*self._shipped, *beside], self._tree.read_to_walk, gpu, workspace)
            after = Walker([*self._headers, *beside], self._read, gpu, workspace)
            its_changes, its_concerns = follow(
                arrival, before, after, workspace, {header.path for header in beside}
            )
            changes += its_changes
            concerns += its_concerns
        return list(dict.fromkeys(changes)), concerns

    def _read(self, header: Header) -> Logic:
        return self._loaded.get(header.path) or self._tree.read_to_walk(header)

    def contents(self, *, all_files: bool) -> dict[str, str | Path]:
        """Give each file to write: its new text, or the file to copy."""
        copies = {name: path for name, path in self._sources.items() if all_files or name in self._copied}
        return copies | {name: logic.text() for name, logic in self._changed.items()}


def _merge(base: Logic, incremental: Logic, policy: Policy) -> tuple[list[SizeChange], bool]:
    if base.header.is_pool:
        return [], merge_solutions(base, incremental)
    if base.rows and not incremental.rows and incremental.solutions not in ([], base.solutions):
        raise InputError(
            f"{incremental.header.path} has solutions but no table of sizes, so it cannot be merged by size"
        )
    sizes = merge_tables(base, incremental, policy)
    return sizes, any(size.action in ("added", "replaced") for size in sizes)
