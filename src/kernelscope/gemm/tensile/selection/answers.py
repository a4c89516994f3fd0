"""Turns what a log says of a call into the kernel and file behind it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from kernelscope.core.errors import InputError
from kernelscope.gemm.call import Alternative, Call, Helper
from kernelscope.gemm.logs.bench_command import BenchCall
from kernelscope.gemm.tensile.selection import launches
from kernelscope.gemm.tensile.selection.code import CodeFinder
from kernelscope.gemm.tensile.selection.library import Library
from kernelscope.gemm.tensile.selection.predicates.context import Unknown
from kernelscope.gemm.tensile.selection.problem import DEFAULT_WORKSPACE, Machine, Problem, problem_of
from kernelscope.gemm.tensile.selection.trace import Sighting
from kernelscope.gemm.tensile.selection.walk import Choice, Selector

_NAMES = {"rocblas": "rocBLAS", "hipblaslt": "hipBLASLt"}
_LARGE_WORKSPACE = 128 << 20
_FIRST_NEGATIVE_INDEX = -11
_FIRST_WITH_GEMV = 5  # the rocBLAS of ROCm 7


class _NoAnswer(Exception):
    """The message says why."""


class Answerer:
    """Answers for some libraries on one GPU. Each distinct call is worked out once."""

    def __init__(
        self,
        libraries: Sequence[Library],
        machine: Machine,
        loaded: Sequence[Path] = (),
        workspace: int | None = None,
    ) -> None:
        self._libraries, self._machine, self._workspace = libraries, machine, workspace
        self._loaded = {path.stem: path for path in loaded}
        self._code = CodeFinder(machine)
        self._selectors: dict[Path, Selector] = {}
        self._answers: dict[object, Call] = {}

    @property
    def folders_read(self) -> list[str]:
        """The library folders that the answers so far came from."""
        return [str(folder) for folder in self._selectors]

    def answer(self, seen: Sighting) -> Call:
        """Explain one call. A library that is missing or damaged raises InputError."""
        bench = seen.bench
        problem = problem_of(bench, self._workspace, self._machine.processor) if bench else None
        asked = _asked_index(bench) if bench else None
        index = asked if seen.index is None else seen.index
        key = (problem, index, seen.kernel, seen.logic_index, seen.unread, *seen.before, *seen.after)
        if key not in self._answers:
            self._answers[key] = self._work_out(seen, problem, index)
        call = self._answers[key]
        return msgspec.structs.replace(call, count=bench.count) if bench and bench.count != 1 else call

    def _work_out(self, seen: Sighting, problem: Problem | None, index: int | None) -> Call:
        gemm, source = problem.gemm if problem else None, "selection" if index is None else "index"
        choice, why_not = None, seen.unread
        try:
            if index is not None:
                choice = self._by_index(index, problem)
            elif problem and seen.logic_index is not None and not seen.kernel:
                source, choice = "log", self._by_logic_index(seen.logic_index, problem)
            elif problem:
                choice = self._by_logic(problem)
                if not seen.kernel:
                    choice.doubts += self._detours(problem)
        except (_NoAnswer, InputError) as error:
            # What ran is known from the log even without the library.
            if isinstance(error, InputError) and not seen.kernel:
                raise
            why_not = str(error)
        if seen.kernel:
            source = "log"
            if choice and choice.rivals:
                choice = None
            if not choice or choice.solution.kernel != seen.kernel:
                differs = (
                    ["The library's logic picks another kernel than the one that the log names."]
                    if choice
                    else []
                )
                choice = self._by_name(seen)
                if not choice:
                    doubt = "No library at hand has this kernel. Name the one that ran with --library"
                    doubt += "." if self._machine.arch else ", and the GPU with --arch."
                    helpers = tuple(self._helpers(seen, None, None))
                    return Call(
                        kernel=seen.kernel,
                        gemm=gemm,
                        source=source,
                        solution_index=index,
                        doubts=(doubt,),
                        helpers=helpers,
                    )
                choice.doubts += differs
        if not choice:
            return Call(gemm=gemm, source=source, uncertain=True, doubts=(f"{why_not}.",))
        return self._describe(choice, seen, problem, source)

    def _describe(self, choice: Choice, seen: Sighting, problem: Problem | None, source: str) -> Call:
        solution, compiled = choice.solution, choice.solution.size_mapping.source_kernel
        code = self._code.find(solution.kernel, choice.file, compiled=compiled)
        doubts = choice.doubts
        if not code:
            doubts = [*doubts, f"No code object in {choice.file.path.parent} holds this kernel."]
        helpers = tuple(self._helpers(seen, choice, problem))
        if helpers and solution.size_mapping.is_stream_k and not seen.kernel:
            doubts = [*doubts, "ROCm 7.2 sums this Stream-K kernel's parts in a second one. Others may not."]
        return Call(
            kernel=solution.kernel,
            file=code.file if code else None,
            gemm=problem.gemm if problem else None,
            source=source,
            uncertain=bool(doubts),
            doubts=tuple(doubts),
            solution=solution.name,
            solution_index=solution.index,
            logic_index=solution.library_logic_index,
            path=tuple(choice.path),
            row=choice.row,
            tiling=launches.tiling(solution, problem, self._machine) if problem else None,
            helpers=helpers,
            alternatives=tuple(Alternative(rival.kernel, rival.index) for rival in choice.rivals),
            code=code,
        )

    def _helpers(self, seen: Sighting, choice: Choice | None, problem: Problem | None) -> Iterator[Helper]:
        spellings = [("before", [name]) for name in seen.before] + [("after", [name]) for name in seen.after]
        # Whether a second kernel follows Stream-K depends on the release, so a log's silence counts.
        if (
            choice
            and problem
            and not spellings
            and not (seen.kernel and choice.solution.size_mapping.is_stream_k)
        ):
            spellings = list(launches.helpers(choice.solution, problem, self._machine).items())
        for when, names in spellings:
            found = (self._code.find(name, choice.file, compiled=True) for name in names if choice)
            code = next(filter(None, found), None)
            yield Helper(kernel=code.name if code else names[0], when=when, file=code.file if code else None)

    def _by_logic(self, problem: Problem) -> Choice:
        if not all(problem.sizes[:3]):
            raise _NoAnswer("The result is empty, so the library runs no kernel")
        selector = self._selectors_for(problem)[0]
        try:
            choice = selector.select(problem)
            if not choice:
                raise _NoAnswer(
                    f"{selector.library.folder} has no solution for these types and features "
                    f"on {self._machine.processor}{''.join(f'. {way[:-1]}' for way in self._detours(problem))}"
                )
            if problem.hipblaslt and self._workspace is None and problem.workspace == DEFAULT_WORKSPACE:
                roomier = selector.select(replace(problem, workspace=_LARGE_WORKSPACE))
                if roomier and roomier.solution.index != choice.solution.index:
                    choice.doubts.append(
                        f"32 MiB of workspace are assumed. With 128 MiB it is "
                        f"solution {roomier.solution.index}: say which with --workspace."
                    )
        except Unknown as what:
            raise _NoAnswer(f"The choice depends on {what}") from None
        if problem.extras.grouped:
            choice.doubts.append("Only the first member of this grouped call was considered.")
        return choice

    def _by_logic_index(self, logic_index: int, problem: Problem) -> Choice:
        selector = self._selectors_for(problem)[0]
        with suppress(_NoAnswer):
            ours = self._by_logic(problem)
            if ours.solution.library_logic_index == logic_index and not ours.rivals:
                return ours
        try:
            found = selector.by_logic_index(logic_index, problem)
        except Unknown as what:
            raise _NoAnswer(f"Logic index {logic_index} may lie below {what}") from None
        if not found:
            raise _NoAnswer(
                f"The log names logic index {logic_index}, which {selector.library.folder} lacks for this "
                "call. Name the library that ran with --library"
            )
        choice = found[0]
        choice.rivals = [one.solution for one in found if one.solution.kernel != choice.solution.kernel]
        if choice.rivals:
            choice.doubts.append(
                "Several solutions have this logic index. TENSILE_DB=0x8000 shows which ran."
            )
        return choice

    def _detours(self, problem: Problem) -> Iterator[str]:
        """Name the ways in which a library may serve a call without asking Tensile."""
        m, n, _, k = problem.sizes
        processor = self._machine.processor
        if problem.hipblaslt:
            if "block" in (problem.gemm.scale_a, problem.gemm.scale_b):
                yield "For block scales, hipBLASLt may instead generate a kernel at run time, with rocRoller."
        elif processor.startswith(("gfx12", "gfx95")):
            yield "On this GPU, recent rocBLAS hands many calls to hipBLASLt, unless ROCBLAS_USE_HIPBLASLT=0."
        elif k and 1 in (m, n) and not processor.startswith("gfx94"):
            release = self._selectors_for(problem)[0].library.rocblas_release()
            if release is None or release >= _FIRST_WITH_GEMV:
                yield (
                    "From ROCm 7 on, rocBLAS runs many calls with m or n of 1 as a gemv, whose kernels lie "
                    "in librocblas.so. AMD_LOG_LEVEL=3 shows which ran."
                )

    def _by_index(self, index: int, problem: Problem | None) -> Choice:
        if index < 0:
            raise _NoAnswer("A negative index belongs to another back end or release of this library")
        selectors = self._selectors_for(problem)
        found = [(selector, choice) for selector in selectors if (choice := selector.by_index(index))]
        if not found:
            folders = " or ".join(str(selector.library.folder) for selector in selectors)
            raise _NoAnswer(
                f"{folders} has no solution {index} for {self._machine.processor}. "
                "Indices change with every build"
            )
        selector, choice = found[0]
        if len(found) > 1:
            choice.doubts.append(f"{found[1][0].library.folder} has this index too. Choose with --library.")
        try:
            refused = selector.refuses(choice.solution, problem)
        except Unknown:
            refused = None
        if refused:
            choice.doubts.append(
                f"This solution fails {refused} here, so the index may be from another build."
            )
        return choice

    def _by_name(self, seen: Sighting) -> Choice | None:
        usable = (library for library in self._libraries if self._machine.processor in library.targets())
        for selector in map(self._selector, usable):
            choices = selector.by_kernel(seen.kernel or "")
            loaded = [c for c in choices if any(stem.startswith(c.file.stem) for stem in self._loaded)]
            choices = loaded or choices
            choices = [c for c in choices if c.solution.library_logic_index == seen.logic_index] or choices
            if choices:
                if self._machine.units_assumed and len({c.file.path for c in choices}) > 1:
                    choices[0].doubts.append(
                        "Several files hold this kernel. Give the GPU's --cus to tell which."
                    )
                choices[0].rivals = [c.solution for c in choices[1:]]
                return choices[0]
        return None

    def _selectors_for(self, problem: Problem | None) -> list[Selector]:
        """Open the libraries that could have served a call: for a known problem, just one."""
        kind = None if problem is None else "hipblaslt" if problem.hipblaslt else "rocblas"
        fitting = [library for library in self._libraries if kind in (None, library.kind)]
        if not fitting:
            others = "".join(
                f" {library.folder} is {_NAMES[library.kind]}'s." for library in self._libraries[:1]
            )
            raise InputError(
                f"no {_NAMES.get(kind or '', 'rocBLAS or hipBLASLt')} library was found.{others} "
                f"Name its folder with --library, such as /opt/rocm/lib/{kind or 'rocblas'}/library"
            )
        fitting = [library for library in fitting if self._machine.processor in library.targets()] or fitting
        return [self._selector(library) for library in (fitting[:1] if kind else fitting)]

    def _selector(self, library: Library) -> Selector:
        if library.folder not in self._selectors:
            self._selectors[library.folder] = Selector(library, self._machine)
        return self._selectors[library.folder]


def _asked_index(bench: BenchCall) -> int | None:
    """Give the index that a bench line forces. rocBLAS heeds it only with `--algo 1`."""
    index = bench.solution_index
    if index is None:
        return None
    if bench.library == "hipblaslt":
        return index if bench.flags.get("algo_method", "index") in ("index", "2") else None
    if bench.flags.get("algo") != "1" or index == -1:
        return None
    # Older releases count Tensile's solutions up from 1, and newer ones down from -11.
    return _FIRST_NEGATIVE_INDEX - index if index <= _FIRST_NEGATIVE_INDEX else index - 1
