"""A log's GEMM calls in order: bench lines, and the kernels that TENSILE_DB or AMD_LOG_LEVEL name."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import groupby
from pathlib import Path

from kernelscope.gemm.logs import MAX_CONTINUED_LINES, bench_devices
from kernelscope.gemm.logs.bench_command import BenchCall, parse_bench
from kernelscope.gemm.logs.bench_results import may_hold_rows
from kernelscope.gemm.logs.bench_runs import Result, Runs
from kernelscope.gemm.logs.format import UnreadLine

_EVENT = re.compile(
    r"(?P<source>Running kernel:|ShaderName ?:|--kernel name:|(?:^|[\]:] )Kernel(?= \S+\s*$))"
    r"\s*(?P<kernel>\S+)"
    r"|loaded code object (?P<file>\S.*\S)"
    r"|--Solution index:\s*(?P<index>\d{1,18})"
    r"|index of winning solution: (?P<logic_index>\d{1,18})"
)
_MAIN_KERNEL = re.compile(r"^(?:Custom_)?Cijk_A[a-z]{3}C?_B|_MT\d+x\d+x\d+")
# With these, a bench program takes its problems from a file, or runs none.
_NO_CALL = frozenset(("yaml", "data", "help", "h", "version"))
_BUILT_FOR = re.compile(r"_ISA(\d[0-9a-f]{2,3})_")


@dataclass
class Sighting:
    """What a log says of one call."""

    bench: BenchCall | None = None
    # Why a line that looks like a bench line could not be read.
    unread: str | None = None
    kernel: str | None = None
    index: int | None = None
    logic_index: int | None = None
    before: list[str] = field(default_factory=list)
    after: list[str] = field(default_factory=list)
    # The kinds of line that have named the kernel. One call gives each kind once.
    sources: set[str] = field(default_factory=set)


@dataclass
class Trace:
    """A log's calls, and what it tells of the machine."""

    calls: list[Sighting] = field(default_factory=list)
    loaded: dict[Path, None] = field(default_factory=dict)
    device: str | None = None

    def arch(self) -> str | None:
        """Name the target, where the log gives it away."""
        texts = [self.device or "", *(path.name.replace("-xnack", ":xnack") for path in self.loaded)]
        for text in texts:
            if found := re.search(r"gfx\d[0-9a-f]{2,3}(:(sramecc|xnack)[+-])*", text):
                return found[0]
        built = (_BUILT_FOR.search(call.kernel or "") for call in self.calls)
        return next((f"gfx{found[1]}" for found in built if found and found[1] != "000"), None)

    def compute_units(self) -> int | None:
        """Give the number of compute units, where the library loaded a file that is only for that many."""
        counts = (re.search(r"_CU(\d{1,4})_", path.name) for path in self.loaded)
        return next((int(found[1]) for found in counts if found), None)


def is_gemm_kernel(name: str) -> bool:
    """Tell whether a name is that of a Tensile kernel, helpers aside."""
    return _MAIN_KERNEL.search(name) is not None


def read_trace(lines: Iterable[str]) -> Trace:
    """Read a log. Lines of other kinds are passed over."""
    trace, runs = Trace(), Runs()
    # Helpers that ran before their kernel was named.
    waiting: list[str] = []
    command: Sighting | None = None
    parse = lru_cache(maxsize=1 << 16)(parse_bench)
    for number, line in _whole_lines(lines):
        if "-bench" in line:
            try:
                if bench := parse(line):
                    command = Sighting(bench) if _NO_CALL.isdisjoint(bench.flags) else None
                    trace.calls += [command] if command else []
            except UnreadLine as why:
                trace.calls.append(Sighting(unread=f"line {number}: {why}"))
            runs.note_command(line)
        elif bench_devices.MARK in line:
            runs.devices.read(line)
        elif not (event := _EVENT.search(line)):
            if not (runs.header.columns or (("transA" in line or "_r," in line) and may_hold_rows(line))):
                continue
            try:
                if result := runs.read(line.rstrip()):
                    _add_result(trace.calls, result, command)
            except UnreadLine as why:
                trace.calls.append(Sighting(unread=f"line {number}: {why}"))
        elif event["kernel"]:
            _add_kernel(trace.calls, waiting, event["kernel"].removesuffix(".kd"), event["source"][-6:])
        elif event["file"]:
            trace.loaded[Path(event["file"].replace("\0", ""))] = None
        elif event["index"]:
            trace.calls.append(Sighting(index=int(event["index"])))
        else:
            trace.calls.append(Sighting(logic_index=int(event["logic_index"])))
    trace.calls, trace.device = _paired(trace.calls), runs.devices.name
    return trace


def _whole_lines(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Number the lines, and join a bench command that backslashes spread over several."""
    numbered = enumerate(lines, 1)
    for number, line in numbered:
        if "\\" in line and "-bench" in line:
            parts = [line.rstrip()]
            while parts[-1].endswith("\\") and len(parts) <= MAX_CONTINUED_LINES:
                parts[-1:] = parts[-1][:-1], next(numbered, (0, ""))[1].rstrip()
            yield number, " ".join(parts).replace("\xa0", " ")
        else:
            yield number, line.replace("\xa0", " ")


def _add_result(calls: list[Sighting], result: Result, command: Sighting | None) -> None:
    """Note a bench program's result row. With its command above it, the two are one call."""
    if result.command and command and command.bench:
        command.bench, asked = replace(result.call, count=command.bench.count), command
    else:
        calls.append(asked := Sighting(result.call))
    index = result.row.get("solution_index", "")
    if index.isascii() and index.isdecimal() and len(index) < 19:
        asked.index = int(index)


def _add_kernel(calls: list[Sighting], waiting: list[str], name: str, source: str) -> None:
    """Note a launch, which may be one that another kind of line has named already."""
    last = calls[-1] if calls and not calls[-1].bench and not calls[-1].unread else None
    if not is_gemm_kernel(name):
        if "_PostGSU" in name and last:
            last.after += [name] if name not in last.after else []
        elif name.startswith("Cijk_"):
            before = last.before if last and last.sources and source not in last.sources else waiting
            before += [name] if name not in before else []
        return
    if not (last and last.kernel in (None, name) and source not in last.sources):
        calls.append(last := Sighting())
    if not last.kernel:
        last.kernel, last.before = name, waiting.copy()
        waiting.clear()
    last.sources.add(source)


def _paired(calls: list[Sighting]) -> list[Sighting]:
    """Join each bench line with the kernel after it. Two streams in one file may come in whole blocks."""
    joined: list[Sighting] = []
    asked: list[Sighting] = []
    for is_question, run in groupby(calls, lambda call: bool(call.bench or call.unread)):
        group = list(run)
        if is_question:
            asked = group
            continue
        if any(answer.kernel for answer in group):  # a query of the workspace's size prints a logic index too
            group = [answer for answer in group if answer.kernel or answer.index is not None]
        answered = asked if len(asked) == len(group) else asked[-1:]
        for question, answer in zip(answered, group, strict=False):
            answer.bench = question.bench
            answer.index = question.index if answer.index is None else answer.index
        # A logic index means nothing without its problem.
        group = [answer for answer in group if answer.bench or answer.kernel or answer.index is not None]
        joined += asked[: len(asked) - len(answered)] + group
        asked = []
    return joined + asked
