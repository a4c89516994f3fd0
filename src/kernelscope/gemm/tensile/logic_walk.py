"""Chooses from logic files as the hipBLASLt that is built from them would."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from kernelscope.gemm.hipblaslt.workspace import MAX_SPLIT_WORKSPACE
from kernelscope.gemm.tensile.logic import Header, Logic, Solution
from kernelscope.gemm.tensile.pairing import Gpu, traits
from kernelscope.gemm.tensile.problem import Size
from kernelscope.gemm.tensile.rules import LEAST_K_PER_SPLIT
from kernelscope.gemm.tensile.selection.schema import TableRow
from kernelscope.gemm.tensile.selection.tables import Table

# What a call asks of a kernel, as `traits` names it. Its BiasDataTypeList holds the one type that it has.
Needs = dict[str, Any]

# A kernel that has one of these also serves calls without it.
OPTIONAL = ("UseBias", "ActivationType", "UseScaleAlphaVec", "UseScaleAB", "UseScaleCD")
_NOT_COMPARED = (
    "ComputeDataType",
    "BiasDataTypeList",
    "BiasSrc",
    "ActivationType",
    "ActivationComputeDataType",
    "UseBeta",
)
# In the order of the search. hipBLASLt looks in FreeSize files last, and only to list all that fit.
_TABLES = ("Equality", "Range", "Prediction", "GridBased")
_MULTIPLES = {
    "AssertFree0ElementMultiple": 0,
    "AssertFree1ElementMultiple": 1,
    "AssertSummationElementMultiple": 3,
}


class Pick(NamedTuple):
    """A file's answer. Origami chooses among several solutions at run time, and has no row."""

    header: Header
    solutions: list[Solution]
    row: Size | None


def refusal(header: Header, solution: Solution, size: Size, workspace: int) -> str | None:
    """Say why a solution cannot run a size, if it cannot."""

    def number(name: str, usual: int = 1) -> int:
        value = solution.get(name, usual)
        return value if isinstance(value, int) else usual

    given, splits = header.problem_type, number("GlobalSplitU")
    if not given.get("TransposeA") and size.m < number("GlobalReadVectorWidthA"):
        return "its loads of A are wider than m"
    if given.get("TransposeB") and size.n < number("GlobalReadVectorWidthB"):
        return "its loads of B are wider than n"
    for name, axis in _MULTIPLES.items():
        if size[axis] % max(1, number(name)):
            return f"it has {name} {number(name)}"
    if size.batch != number("BatchSizeEqual", size.batch):
        return "it is for another batch size"
    if splits > 1 and size.k < splits * LEAST_K_PER_SPLIT:
        return f"k is too short for GlobalSplitU {splits}"
    needed = size.m * size.n * size.batch * splits * number("_WorkspaceSizePerElemC", 4)
    if splits > 1 and MAX_SPLIT_WORKSPACE < needed <= workspace:
        return (
            f"it needs {-(-needed >> 20):,} MiB of workspace, and split-K may use {MAX_SPLIT_WORKSPACE >> 20}"
        )
    if splits > 1 and needed > workspace:
        return f"it needs {-(-needed >> 20):,} MiB of workspace, and the program lends {workspace >> 20:,}"
    return None


class _Node:
    """The files that the build joins into one table."""

    def __init__(self, headers: Sequence[Header], read: Callable[[Header], Logic], workspace: int) -> None:
        self._headers, self._read, self._workspace = headers, read, workspace
        self._kind = headers[0].library_type
        self.traits = [traits(header) for header in headers]

    @cached_property
    def _solutions(self) -> list[tuple[int, Solution]]:
        return [
            (at, each) for at, header in enumerate(self._headers) for each in self._read(header).solutions
        ]

    @cached_property
    def _rows(self) -> list[TableRow]:
        rows, first = [], 0
        for logic in map(self._read, self._headers):
            rows += [
                TableRow(size, first + position, speed)
                if self._kind == "Range"
                else TableRow(size[:4], first + position, speed * (self._kind == "Equality"))
                for size, position, speed in logic.rows
                if len(size) >= (8 if self._kind == "Range" else 4)
            ]
            first += len(logic.solutions)
        return rows

    @cached_property
    def _table(self) -> Table:
        return Table(self._rows)

    def pick(self, serving: Sequence[bool], size: Size) -> Pick | None:
        def accepts(index: int) -> bool:
            at, solution = self._solutions[index]
            return serving[at] and not refusal(self._headers[at], solution, size, self._workspace)

        if self._kind == "Prediction":
            found = [each for index, each in enumerate(self._solutions) if accepts(index)]
            return Pick(self._headers[found[0][0]], [each for _, each in found], None) if found else None
        search = {"Equality": Table.equal, "Range": Table.within}.get(self._kind, Table.hipblaslt_grid)
        # A Range has each size twice: for its least and for its most.
        key = tuple(each for each in size for _ in range(1 + (self._kind == "Range")))
        if not (match := search(self._table, key, accepts) if self._rows else None):
            return None
        row = match[0]
        at, solution = self._solutions[row.index]
        return Pick(self._headers[at], [solution], size if self._kind == "Range" else Size(*row.key))


class Walker:
    """One library's logic on one GPU."""

    def __init__(
        self, headers: Iterable[Header], read: Callable[[Header], Logic], gpu: Gpu, workspace: int
    ) -> None:
        joined = defaultdict(list)
        for header in sorted(headers, key=lambda header: header.path.name):
            if gpu.runs(header) and header.library_type in _TABLES and header.metric == "DeviceEfficiency":
                name = lazy_name(header.problem_type)
                # Files for one chip or CU count come first, and then those with the shortest name.
                hardware = (gpu.chip not in header.chips, not header.cus)
                table = _TABLES.index(header.library_type)
                joined[hardware, len(name), name, table, _kind_of_call(header)].append(header)
        self._nodes = [_Node(joined[key], read, workspace) for key in sorted(joined)]
        self._serving: dict[str, list[tuple[_Node, list[bool]]]] = {}

    def pick(self, needs: Needs, size: Size) -> Pick | None:
        """Find the first file that has a solution for a call."""
        if (key := repr(needs)) not in self._serving:
            asked = ((node, [_serves(each, needs) for each in node.traits]) for node in self._nodes)
            self._serving[key] = [(node, serving) for node, serving in asked if any(serving)]
        return next(filter(None, (node.pick(serving, size) for node, serving in self._serving[key])), None)


def _kind_of_call(header: Header) -> str:
    """Spell the rest of a `.dat` file's name. The build joins two files only if that is the same too."""
    unnamed = (*_NOT_COMPARED, *OPTIONAL, "DataTypeE")
    return repr(
        [int(v) if isinstance(v, bool) else v for name, v in traits(header).items() if name not in unnamed]
    )


def _serves(offered: dict[str, Any], needs: Needs) -> bool:
    if needs["UseBias"] and not (
        set(needs["BiasDataTypeList"]) <= set(offered["BiasDataTypeList"] or ())
        and needs["BiasSrc"] == offered["BiasSrc"]
    ):
        return False
    if needs["ActivationType"] and needs["ActivationComputeDataType"] != offered["ActivationComputeDataType"]:
        return False
    return all(
        offered[name] == value or name in _NOT_COMPARED or (name in OPTIONAL and not value)
        for name, value in needs.items()
    )


def lazy_name(given: dict[str, Any]) -> str:
    """Spell the part of a `.dat` file's name that differs between files that serve the same call."""
    parts = {
        "_A" if given.get("ActivationType") == "all" else "_HA": given.get("ActivationType", "none")
        != "none",
        "_Bias": given.get("UseBias"),
        "_SABV" if given.get("UseScaleAB") == "Vector" else "_SAB": given.get("UseScaleAB"),
        "_SCD": given.get("UseScaleCD"),
        "_SAV": given.get("UseScaleAlphaVec"),
        "_UA": given.get("SupportUserArgs"),
    }
    return "".join(part for part, present in parts.items() if present)
