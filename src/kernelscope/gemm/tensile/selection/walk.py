"""Walks a library's selection logic as the library does, and keeps the way that it took."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import msgspec
import numpy as np

from kernelscope.core.errors import InputError
from kernelscope.core.gemm import dense_gemm
from kernelscope.gemm.tensile.selection import origami, tables
from kernelscope.gemm.tensile.selection.library import Library, LogicFile
from kernelscope.gemm.tensile.selection.predicates import label, refusal
from kernelscope.gemm.tensile.selection.predicates.context import Context, Unknown
from kernelscope.gemm.tensile.selection.problem import Machine, Problem
from kernelscope.gemm.tensile.selection.schema import Listed, Node, Predicate, Solution, TableRow
from kernelscope.gemm.tensile.selection.tables import Table

_MAX_DEPTH = 40
_AXES = {"FreeSizeA": "m", "FreeSizeB": "n", "BatchSize": "batch", "BoundSize": "k"}
_BRANCHING = ("Hardware", "Problem", "ProblemMap", "Placeholder")
# Leaves whose solutions a model ranks at run time, with what it is called.
_MODELS = {
    "Prediction": "Origami's model",
    "MLPClassification": "a neural network",
    "DecisionTree": "a forest of decision trees",
    "GranularitySelection": "a model of tile granularity",
    "Matching": "a search that we do not follow",
}
_SEARCHES: dict[str, Callable[[Table, tables.Key, tables.Accepts], tables.Match]] = {
    "Equality": Table.equal,
    "Range": Table.within,
    "GridBased": Table.hipblaslt_grid,
    "Euclidean": Table.nearest,
    "Manhattan": partial(Table.nearest, metric=tables.manhattan),
    "Ratio": partial(Table.nearest, metric=tables.ratio),
}
# For the predicates that look only at the GPU.
_ANY_PROBLEM = Problem(dense_gemm(1, 1, 1, "f32"), hipblaslt=False)


class TunedSize(msgspec.Struct, frozen=True, kw_only=True):
    """The table row that won. `distance` is squared in a Euclidean table, and along k in a GridBased one."""

    table: str
    key: dict[str, int]
    distance: float
    rows: int
    # Why the solutions of rows as near or nearer were refused, with how many for each reason.
    refused: dict[str, int]


@dataclass
class Choice:
    """A solution, the file that lists it, and how it was reached."""

    solution: Solution
    file: LogicFile
    path: list[str] = field(default_factory=list)
    row: TunedSize | None = None
    doubts: list[str] = field(default_factory=list)
    # The other solutions that the library may take.
    rivals: list[Solution] = field(default_factory=list)


class Selector:
    """One library on one GPU."""

    def __init__(self, library: Library, machine: Machine) -> None:
        self.library, self.machine = library, machine
        self.master = library.master(machine.processor)
        self._tables: dict[int, Table] = {}

    def select(self, problem: Problem) -> Choice | None:
        """Choose as the library would. Raises Unknown where that rests on something that we cannot read."""
        context = Context(problem, self.machine)
        choice = self._walk(self.master, self.master.contents.library, context, 0)
        if choice:
            choice.doubts += context.doubts
        elif problem.gemm.compute_type == "tf32":
            return self.select(problem.without_xf32())
        elif problem.hipblaslt:
            choice = self._any_that_fits(context)
        return choice

    def _any_that_fits(self, context: Context) -> Choice | None:
        """Follow hipBLASLt's last resort: of all solutions that fit, the one at the lowest heap address."""
        reached = self._reachable(self.master, self.master.contents.library, context, 0)
        fitting = {one.solution.index: one for one in reached if not _refusal_of(one.solution, context)}
        choice = _one_of(
            [fitting[index] for index in sorted(fitting)],
            f"No table covers this size, so hipBLASLt takes any of {len(fitting)} solutions, by where "
            "they happen to lie in memory",
        )
        if choice:
            choice.doubts[:0] = context.doubts
        return choice

    def by_logic_index(self, logic_index: int, problem: Problem) -> list[Choice]:
        """Find a problem's solutions of a logic index, in the order met. Each logic file counts from 0."""
        context = Context(problem, self.machine)
        reached = self._reachable(self.master, self.master.contents.library, context, 0, lenient=True)
        found = {c.solution.index: c for c in reached if c.solution.library_logic_index == logic_index}
        fitting = [one for one in found.values() if _may_hold(_tests_of(one.solution), context, one.solution)]
        if problem.gemm.compute_type == "tf32" and not fitting:
            return self.by_logic_index(logic_index, problem.without_xf32())
        return fitting or list(found.values())

    def _reachable(
        self, file: LogicFile, raw: msgspec.Raw, context: Context, depth: int, *, lenient: bool = False
    ) -> Iterator[Choice]:
        """Yield every solution below the branches that hold. If `lenient`, an unknown predicate holds."""
        node = _node(file, raw, depth)
        if node.type in _BRANCHING:
            for _, home, child in self._branches(file, node, context, lenient=lenient):
                yield from self._reachable(home, child, context, depth + 1, lenient=lenient)
        else:
            yield from (self._solution(file, index) for index in self._listed(file, node))

    def _listed(self, file: LogicFile, node: Node) -> list[int]:
        """List the solutions of a leaf."""
        if node.type == "Single":
            return [node.index]
        if node.type == "Matching":
            return list(dict.fromkeys(row.index for row in self._table(file, node).rows))
        if node.type == "DecisionTree" and node.trees:
            return [one.index for one in (*(tree.value for tree in node.trees), node.null_value) if one]
        if node.type == "GranularitySelection" and node.indices:
            return node.indices
        if node.type not in ("FreeSize", "Prediction", "MLPClassification"):
            raise _unknown_node(file, node)
        entries = file.decode(node.table, list[int | Listed])
        return [entry if isinstance(entry, int) else entry.index for entry in entries]

    def refuses(self, solution: Solution, problem: Problem | None) -> str | None:
        """Name the test by which a solution cannot take a problem or this GPU, if there is one."""
        if problem is None:
            return refusal(solution.hardware_predicate, Context(_ANY_PROBLEM, self.machine))
        return _refusal_of(solution, Context(problem, self.machine))

    def by_index(self, index: int) -> Choice | None:
        """Find a solution by its index."""
        mapped = list(self.library.mapped_files(index, self.machine.processor))
        for file in mapped or self._files():
            if solution := file.solution(index):
                return Choice(solution, file)
        return None

    def by_kernel(self, name: str) -> list[Choice]:
        """Find the solutions that run a kernel, in the order that this GPU would meet their files."""
        return [Choice(solution, file) for file in self._files() for solution in file.solutions_of(name)]

    def _files(self) -> Iterator[LogicFile]:
        """Yield the master, and the files that its rows for this GPU name."""
        yield self.master
        if self.master.has_solutions:
            return
        waiting = [self.master.contents.library]
        while waiting:
            node = self.master.node(waiting.pop())
            if node.type == "Placeholder":
                try:
                    yield self.library.file(str(node.value), self.master)
                except InputError:  # people trim these folders to the types that they use
                    continue
            rows = [row for row in node.rows if node.type != "Hardware" or self._may_be_us(row.predicate)]
            waiting += reversed([*(row.library for row in rows), *node.map.values()])

    def _may_be_us(self, predicate: Predicate) -> bool:
        return self.machine.units_assumed or _may_hold([predicate], Context(_ANY_PROBLEM, self.machine))

    def _walk(self, file: LogicFile, raw: msgspec.Raw, context: Context, depth: int) -> Choice | None:
        node = _node(file, raw, depth)
        if node.type == "Matching":
            return self._search(file, node, context)
        if node.type == "FreeSize":  # only for a caller that names an index, and for the last resort
            return None
        if node.type not in _BRANCHING:
            return self._predict(file, node, context)
        for step, home, child in self._branches(file, node, context):
            if choice := self._walk(home, child, context, depth + 1):
                choice.path[:0] = [step] if step not in ("TruePred", "EqualityMatching") else []
                return choice
        return None

    def _predict(self, file: LogicFile, node: Node, context: Context) -> Choice | None:
        """Take a leaf's best solution that fits, as far as we can follow the model that ranks them."""
        listed = {index: self._solution(file, index) for index in self._listed(file, node)}
        order = [one.solution for one in listed.values()]
        ranked = origami.ranked(order, context.problem, self.machine) if node.type == "Prediction" else None
        fitting = [listed[one.index] for one in ranked or order if not _refusal_of(one, context)]
        why = f"At run time, {_MODELS.get(node.type)} picks one of {len(fitting)} solutions that fit"
        known = ". They are ranked as in ROCm 7.2, and the model changes with each release"
        return _one_of(fitting, why + (known if ranked else ". They are in no order"))

    def _branches(
        self, file: LogicFile, node: Node, context: Context, *, lenient: bool = False
    ) -> Iterator[tuple[str, LogicFile, msgspec.Raw]]:
        """Yield the children to try in turn: the first that gives a solution wins."""
        if node.type in ("Hardware", "Problem"):
            for row in node.rows:
                if _may_hold([row.predicate], context) if lenient else not refusal(row.predicate, context):
                    yield label(row.predicate), file, row.library
        elif node.type == "ProblemMap" and node.property and node.property.type == "OperationIdentifier":
            if context.problem.operation in node.map:
                yield context.problem.operation, file, node.map[context.problem.operation]
        elif node.type == "Placeholder":
            loaded = self.library.file(str(node.value), file)
            yield loaded.path.name, loaded, loaded.contents.library
        else:
            raise _unknown_node(file, node)

    def _search(self, file: LogicFile, node: Node, context: Context) -> Choice | None:
        problem = context.problem
        kind = str(node.distance.get("type") if isinstance(node.distance, dict) else node.distance)
        if kind in ("JSD", "Random"):
            return self._predict(file, node, context)
        search = _SEARCHES.get(kind)
        if kind == "GridBased" and (node.use_kd_tree or not problem.hipblaslt):
            search = Table.kd_tree if node.use_kd_tree else Table.rocblas_grid
        axes = [_AXES.get(axis.type, axis.type) for axis in node.properties]
        if not search or len(axes) < 3 or not set(axes) <= set(_AXES.values()):
            raise Unknown(f"a {kind} table over {', '.join(axes)} in {file.path.name}, which we do not know")
        table = self._table(file, node)
        sizes = dict(zip(_AXES.values(), problem.sizes, strict=True))
        verdicts: dict[int, str | None] = {}

        def accepts(index: int) -> bool:
            if index not in verdicts:
                verdicts[index] = _refusal_of(self._solution(file, index).solution, context)
            return verdicts[index] is None

        match = search(table, tuple(sizes[axis] for axis in axes), accepts) if table.rows else None
        if not match:
            return None
        if kind == "Range":
            axes = [f"{axis}_{'max' if at % 2 else 'min'}" for at, axis in enumerate(axes)]
        row = TunedSize(
            table=kind,
            key=dict(zip(axes, match[0].key, strict=True)),
            distance=match[1],
            rows=len(table.rows),
            refused=dict(Counter(filter(None, verdicts.values())).most_common()),
        )
        return replace(self._solution(file, match[0].index), row=row)

    def _table(self, file: LogicFile, node: Node) -> Table:
        if id(node) not in self._tables:
            if node.table_bin is None:
                rows = file.decode(node.table, list[TableRow])
            else:
                packed = np.frombuffer(node.table_bin, "<i4", len(node.table_bin) // 20 * 5).reshape(-1, 5)
                rows = [TableRow(tuple(row[:4]), row[4]) for row in packed.tolist()]
            for row in rows:
                row.index = row.value.index if row.value else row.index
                if len(row.key) != len(node.properties):
                    raise InputError(f"{file.path} is damaged: a table's key has {len(row.key)} sizes")
            self._tables[id(node)] = Table(rows)
        return self._tables[id(node)]

    def _solution(self, file: LogicFile, index: int) -> Choice:
        for home in (file, self.master):
            if solution := home.solution(index):
                return Choice(solution, home)
        raise InputError(f"{file.path} is damaged: it names solution {index}, which it lacks")


def _node(file: LogicFile, raw: msgspec.Raw, depth: int) -> Node:
    if depth > _MAX_DEPTH:
        raise InputError(f"{file.path} is damaged: its logic is more than {_MAX_DEPTH} levels deep")
    return file.node(raw)


def _unknown_node(file: LogicFile, node: Node) -> Unknown:
    return Unknown(f"a node of type {node.type} in {file.path.name}, which we do not know")


def _one_of(candidates: list[Choice], why: str) -> Choice | None:
    """Name the first of the solutions that the library may take, with the others as its rivals."""
    if len(candidates) > 1:
        candidates[0].rivals = [other.solution for other in candidates[1:]]
        candidates[0].doubts.append(f"{why}. TENSILE_DB=0x8000 shows which in your program.")
    return next(iter(candidates), None)


def _tests_of(solution: Solution) -> list[Predicate | None]:
    return [solution.hardware_predicate, solution.problem_predicate, solution.task_predicate]


def _refusal_of(solution: Solution, context: Context) -> str | None:
    asked = replace(context, solution=solution)
    return next(filter(None, (refusal(test, asked) for test in _tests_of(solution))), None)


def _may_hold(tests: list[Predicate | None], context: Context, solution: Solution | None = None) -> bool:
    try:
        return not any(refusal(test, replace(context, solution=solution)) for test in tests)
    except Unknown:
        return True
