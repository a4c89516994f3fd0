"""A run of a bench program: its command, where the log has that, and the result rows below it."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from kernelscope.core.gemm import Gemm
from kernelscope.gemm.logs import bench_devices
from kernelscope.gemm.logs.amd_fields import Library, nanoseconds
from kernelscope.gemm.logs.bench_command import PROGRAM, BenchCall, bench_call, parse_bench
from kernelscope.gemm.logs.bench_lines import BenchLog
from kernelscope.gemm.logs.bench_results import (
    Header,
    may_hold_rows,
    parse_header,
    parse_row,
    problem_columns,
)
from kernelscope.gemm.logs.format import Chunk, UnreadLine
from kernelscope.gemm.workload import Workload

_MAX_ROW = 1 << 13
# The programs also put their name before their remarks: `rocblas-bench INFO: lda < min_lda`.
_COMMAND = re.compile(rf"{PROGRAM.pattern}(?!\s+[A-Za-z]+:)")
Cells = tuple[tuple[str, str], ...]


class Result(NamedTuple):
    """The first row of a run. `command` is the line above it, if that stands for this same call."""

    call: BenchCall
    ns: float | None
    row: dict[str, str]
    command: str | None


class Runs:
    """Follows a log line by line. A row has what was run, and its command has what the row leaves out."""

    def __init__(self) -> None:
        self.header = Header()
        self.devices = bench_devices.Devices()
        self._command, self._answered = "", False
        self._last: BenchCall | None = None
        self._winner = False

    def note_command(self, line: str) -> bool:
        """Take a line that may start a run, and tell whether it does."""
        if command := _COMMAND.search(line):
            self._command, self._answered, self._last = line[command.start() :], False, None
        return bool(command)

    def read(self, line: str) -> Result | None:
        """Take any other line. Raises UnreadLine for a row that cannot be understood."""
        if len(line) > _MAX_ROW:  # rows are cached
            return None
        if "transA" in line:
            self.header = parse_header(line) or self.header
        elif self.header.separator in line and (found := _row(line, self.header, self._command)):
            result, commanded = found
            # The other kernels that a run tries, and the best of them, are no further calls.
            repeated = self._winner or self.header.later_candidate
            last, self._last, self._winner = self._last, result.call, False
            if repeated and last and last.gemms == result.call.gemms:
                return None
            if commanded and not self._answered:
                self._answered = True
                self.devices.target = result.call.flags.get("device", self.devices.target)
                return result._replace(command=self._command)
            return result
        elif line.rstrip().endswith("Winner:"):
            self._winner = True
        return None


@lru_cache(maxsize=1 << 13)
def _row(line: str, header: Header, command: str) -> tuple[Result, bool] | None:
    row = parse_row(line, header)
    # geam and gemmt have transposes too, but only two sizes.
    if not row or (header.of_rocblas and not {"m", "n", "k"} <= row.keys()):
        return None
    cells = tuple((name, row[name]) for name in problem_columns(tuple(row)))
    call, commanded = _call(cells, "rocblas" if "rocblas-Gflops" in row else "hipblaslt", command)
    timed = len(call.gemms) == 1 and not header.later_candidate
    return Result(call, nanoseconds(row.get("us", ""), 1e3) if timed else None, row, None), commanded


@lru_cache(maxsize=1 << 13)
def _call(cells: Cells, library: Library, command: str) -> tuple[BenchCall, bool]:
    """Give the call that a row timed, and whether it is the command's."""
    fields = {name: [cell] for name, cell in cells}
    if not all(name in fields for name in "mnk"):
        raise UnreadLine("a row of bench results without its sizes")
    # The first versions of hipblaslt-bench print one type for all four matrices.
    if precision := fields.get("d_type") or fields.get("a_type"):
        fields["precision"] = precision
    try:
        asked = parse_bench(command)
    except UnreadLine:
        asked = None
    if asked and asked.library == library:
        flags = {name: [value] for name, value in asked.flags.items()}
        call = bench_call(flags | fields, library, asked.function)
        if _shape(call.gemms[0]) in map(_shape, asked.gemms):
            return asked if len(asked.gemms) > 1 else call, True
    if not precision:
        advice = ". Keep its command above it, or run with --log_datatype" * (library == "rocblas")
        raise UnreadLine(f"a row of bench results without its types{advice}")
    parts = {"_strided": "stride_a", "_batched": "batch_count", "_ex": "ldd"}
    function = "gemm" + "".join(part for part, column in parts.items() if column in fields)
    if function == "gemm_batched_ex" and fields["batch_count"] == ["1"]:
        function = "gemm_ex"  # which prints the same columns
    return bench_call(fields, library, function if library == "rocblas" else "matmul"), False


def _shape(gemm: Gemm) -> object:
    return gemm.m, gemm.n, gemm.k, gemm.batch, gemm.trans_a, gemm.trans_b


def _bench_lines_backwards(text: str) -> Iterator[str]:
    start = len(text)
    while (at := text.rfind("-bench", 0, start)) >= 0:
        start, end = text.rfind("\n", 0, at) + 1, text.find("\n", at)
        yield text[start:end] if end >= 0 else text[start:]


class RunsLog:
    """Counts each run as one call, with its time, in place of its command."""

    def __init__(self) -> None:
        self._runs = Runs()
        self._commands: Counter[str] = Counter()

    def read(self, chunk: Chunk, workload: Workload) -> None:
        runs, text = self._runs, chunk.joined
        has_commands = len(chunk.text) < len(text)
        if bench_devices.MARK in chunk.text:
            runs.devices.read(chunk.text)
        if not (runs.header.columns or may_hold_rows(chunk.text)):
            # The output of the last command may begin in the next chunk.
            if has_commands:
                any(map(runs.note_command, _bench_lines_backwards(text)))
            return
        # Equal lines share their `row`, whose id is much quicker to look up than a Gemm.
        results: dict[int, Result] = {}
        seen: list[int] = []
        for line in text.split("\n"):
            try:
                if has_commands and "-bench" in line:
                    runs.note_command(line)
                elif result := runs.read(line):
                    results[key := id(result.row)] = result
                    seen.append(key)
                    if result.command:
                        self._commands[result.command] += 1
            except UnreadLine as why:
                chunk.unread(workload, line, why)
        counts = Counter(seen)
        for key, (call, ns, row, _) in results.items():
            for gemm in call.gemms:
                workload.add(gemm, counts[key], ns and ns * counts[key])
            workload.arch = workload.arch or row.get("gcnArchName", "").partition(":")[0]
            if (units := row.get("CUs", "")).isdecimal() and len(units) < 5:
                workload.compute_units = workload.compute_units or int(units)

    def finish(self, workload: Workload) -> None:
        counted = BenchLog()
        for command, runs in self._commands.items():
            gemms = counted.gemms_of(command)
            for gemm in () if isinstance(gemms, str) else gemms:
                workload.take_back(gemm, runs)
        workload.device = self._runs.devices.name
        workload.arch = workload.arch or self._runs.devices.processor
