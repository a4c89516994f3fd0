"""Walks a library's selection logic as the library does, and keeps the way that it took."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import msgspec

from kernelscope.core.errors import InputError
from kernelscope.core.gemm import dense_gemm
from kernelscope.gemm.tensile.selection.library import Library, LogicFile
from kernelscope.gemm.tensile.selection.predicates import Context, Unknown, label, refusal
from kernelscope.gemm.tensile.selection.problem import Machine, Problem
from kernelscope.gemm.tensile.selection.schema import Node, Predicate, Solution, TableRow
from kernelscope.gemm.tensile.selection.tables import Table

_MAX_DEPTH = 40
_AXES = {"FreeSizeA": "m", "FreeSizeB": "n", "BatchSize": "batch", "BoundSize": "k"}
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
    # Solutions that are just as likely.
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
        fitting: dict[int, Choice] = {}
        waiting = [(self.master, self.master.contents.library)]
        while waiting:  # `_walk` has been through all of these, so they end
            file, raw = waiting.pop()
            node = file.node(raw)
            if node.type == "Matching":
                listed = (
                    self._solution(file, index)
                    for index in {row.index for row in self._table(file, node).rows}
                )
                fitting |= {
                    one.solution.index: one for one in listed if not _refusal_of(one.solution, context)
                }
            elif node.type != "Single":
                waiting += [(home, child) for _, home, child in self._branches(file, node, context)]
        if not fitting:
            return None
        choice, *others = (fitting[index] for index in sorted(fitting))
        choice.rivals, choice.doubts = [other.solution for other in others], list(context.doubts)
        if others:
            choice.doubts.append(
                f"No table covers this size, so hipBLASLt takes any of {len(fitting)} solutions, by where "
                "they happen to lie in memory. TENSILE_DB=0x8000 shows which in your program."
            )
        return choice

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
        if self.master.contents.solutions:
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
        try:
            return self.machine.units_assumed or not refusal(predicate, Context(_ANY_PROBLEM, self.machine))
        except Unknown:
            return True

    def _walk(self, file: LogicFile, raw: msgspec.Raw, context: Context, depth: int) -> Choice | None:
        if depth > _MAX_DEPTH:
            raise InputError(f"{file.path} is damaged: its logic is more than {_MAX_DEPTH} levels deep")
        node = file.node(raw)
        if node.type == "Matching":
            return self._search(file, node, context)
        if node.type == "Single":
            found = self._solution(file, node.index)
            return None if _refusal_of(found.solution, context) else found
        for step, home, child in self._branches(file, node, context):
            if choice := self._walk(home, child, context, depth + 1):
                choice.path[:0] = [step] if step not in ("TruePred", "EqualityMatching") else []
                return choice
        return None

    def _branches(
        self, file: LogicFile, node: Node, context: Context
    ) -> Iterator[tuple[str, LogicFile, msgspec.Raw]]:
        """Yield the children to try in turn: the first that gives a solution wins."""
        if node.type in ("Hardware", "Problem"):
            for row in node.rows:
                if not refusal(row.predicate, context):
                    yield label(row.predicate), file, row.library
        elif node.type == "ProblemMap" and node.property and node.property.type == "OperationIdentifier":
            if context.problem.operation in node.map:
                yield context.problem.operation, file, node.map[context.problem.operation]
        elif node.type == "Placeholder":
            loaded = self.library.file(str(node.value), file)
            yield loaded.path.name, loaded, loaded.contents.library
        else:
            raise Unknown(f"a node of type {node.type} in {file.path.name}, which we do not know")

    def _search(self, file: LogicFile, node: Node, context: Context) -> Choice | None:
        problem = context.problem
        kind = str(node.distance.get("type") if isinstance(node.distance, dict) else node.distance)
        grid = Table.hipblaslt_grid if problem.hipblaslt else Table.rocblas_grid
        search = {"Equality": Table.equal, "Euclidean": Table.nearest, "GridBased": grid}.get(kind)
        axes = [_AXES.get(axis.type, axis.type) for axis in node.properties]
        if not search or node.use_kd_tree or len(axes) < 3 or not set(axes) <= set(_AXES.values()):
            layout = "k-d tree" if node.use_kd_tree else "table"
            raise Unknown(
                f"a {kind} {layout} over {', '.join(axes)} in {file.path.name}, which we do not know"
            )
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
            rows = file.decode(node.table, list[TableRow])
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


def _refusal_of(solution: Solution, context: Context) -> str | None:
    asked = replace(context, solution=solution)
    tests = (solution.hardware_predicate, solution.problem_predicate, solution.task_predicate)
    return next(filter(None, (refusal(test, asked) for test in tests)), None)
