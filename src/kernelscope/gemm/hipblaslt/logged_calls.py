"""Adds the calls that rocBLAS and hipBLASLt logged to a trace, tied to its dispatches where that is sound."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa

from kernelscope.core.files import open_text
from kernelscope.core.gemm import Gemm
from kernelscope.gemm.hipblaslt.dispatch_matching import is_of_hipblaslt, pair_calls
from kernelscope.gemm.logs.bench_command import PROGRAM
from kernelscope.gemm.logs.bench_lines import BenchLog
from kernelscope.gemm.tensile.selection.trace import is_gemm_kernel
from kernelscope.gemm.workload import Workload
from kernelscope.profile.arrays import Array, integers, text_codes
from kernelscope.profile.capture import GEMM_CALLS, Capture, make_table


@dataclass(frozen=True)
class Log:
    """A library's log of bench lines. `process` is None where all processes share it."""

    path: Path
    hipblaslt: bool
    process: int | None = None


def add_logged_calls(capture: Capture, logs: Sequence[Log]) -> Capture:
    """Give a trace its GEMM calls. Its notes say which of them have no dispatch."""
    unread = Workload()
    entries: dict[tuple[str, Gemm], int] = {}
    read = [_read(log.path, entries, unread) for log in logs]
    numbers = {gemm: number for number, gemm in enumerate(dict.fromkeys(gemm for _, gemm in entries))}
    gemms, gemm_of_entry = list(numbers), np.array([numbers[gemm] for _, gemm in entries], np.int64)
    launches = _Launches(capture.dispatches)
    ties = [
        launches.tie(gemms, gemm_of_entry[own], log, sum(o.hipblaslt == log.hipblaslt for o in logs) == 1)
        for log, own in zip(logs, read, strict=True)
    ]
    taken = Counter[object]()
    for log, own in zip(logs, read, strict=True):
        for number, count in enumerate(np.bincount(gemm_of_entry[own]) if log.hipblaslt else ()):
            taken[_product(gemms[number])] += count
    kept, rows, processes = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)], []
    for log, own, (row, served) in zip(logs, read, ties, strict=True):
        keep = np.ones(len(own), bool)
        if not log.hipblaslt:
            # What rocBLAS hands on to hipBLASLt is in both logs, and has no kernel of rocBLAS's.
            counts = np.bincount(gemm_of_entry[own], minlength=len(gemms))
            twice = np.array([taken[_product(g)] >= c for g, c in zip(gemms, counts, strict=True)], bool)
            keep = served | ~twice[gemm_of_entry[own]]
        kept.append(own[keep])
        rows.append(row[keep])
        processes += [log.process] * int(keep.sum())
    calls, main_rows = np.concatenate(kept), np.concatenate(rows)
    used, gemm_of_call = np.unique(gemm_of_entry[calls], return_inverse=True)
    notes = [unread.describe_unread()] if unread.unread_count else []
    if untied := int((main_rows < 0).sum()):
        notes.append(
            f"{untied:,} of {len(calls):,} GEMM calls could not be tied to a dispatch, as happens with graphs "
            "and with calls that run no Tensile kernel. They have no measured time."
        )
    lines = pa.array([line for line, _ in entries], pa.string()).dictionary_encode().take(calls)
    table = {"id": np.arange(len(calls)), "gemm": gemm_of_call, "process": processes, "bench_line": lines}
    column = capture.dispatches.schema.get_field_index("gemm_call")
    return replace(
        capture,
        info=msgspec.structs.replace(
            capture.info, gemms=tuple(gemms[number] for number in used), notes=(*capture.info.notes, *notes)
        ),
        dispatches=capture.dispatches.set_column(column, "gemm_call", launches.callers(main_rows)),
        gemm_calls=make_table(GEMM_CALLS, table),
    )


def _read(path: Path, entries: dict[tuple[str, Gemm], int], unread: Workload) -> Array:
    """List a log's calls in order, by their numbers in `entries`."""
    parser = BenchLog()
    calls: list[int] = []
    known: dict[str, list[int]] = {}
    with open_text(path) as stream:
        for number, line in enumerate(stream, 1):
            if line not in known and (program := PROGRAM.search(line)):
                command = line[program.start() :].strip()
                if isinstance(gemms := parser.gemms_of(command), str):
                    unread.add_unread(f"{path.name}:{number}", gemms)
                else:
                    known[line] = [entries.setdefault((command, gemm), len(entries)) for gemm in gemms]
            calls += known.get(line, ())
    return np.array(calls, np.int64)


def _product(gemm: Gemm) -> object:
    return gemm.m, gemm.n, gemm.k, gemm.batch, gemm.trans_a, gemm.trans_b, gemm.a_type, gemm.d_type


class _Launches:
    """A trace, whose rows are in each process's order of launching."""

    def __init__(self, dispatches: pa.Table) -> None:
        self._codes, self._names = (
            text_codes(dispatches["kernel"]) if len(dispatches) else (np.zeros(0, int), [])
        )
        self._process, self._stream = integers(dispatches["process"]), integers(dispatches["stream"])
        grid = [integers(dispatches[f"grid_{axis}"], int(axis != "x")) for axis in "xyz"]
        self._workgroups = grid[0] * grid[1] * grid[2]
        self._main = self._where([is_gemm_kernel(name) for name in self._names])

    def _where(self, of_names: Sequence[bool]) -> Array:
        found: Array = np.array(of_names, bool)[self._codes]
        return found

    def tie(self, gemms: Sequence[Gemm], calls: Array, log: Log, only_log: bool) -> tuple[Array, Array]:
        """Give each call of a log the row of its main kernel or -1, and whether any row could be that."""
        own = self._main & self._where([is_of_hipblaslt(name) == log.hipblaslt for name in self._names])
        if log.process is not None and (log.process in self._process or not only_log):
            own &= self._process == log.process
        rows = np.flatnonzero(own)
        paired, served = pair_calls(gemms, calls, self._names, self._codes[rows], self._workgroups[rows])
        if len(np.unique(self._process[rows])) > 1:
            paired[:] = -1
        return np.append(rows, -1)[paired], served

    def callers(self, main_rows: Array) -> pa.Array:
        """Give each row its call. Split-K's setup and reduction kernels are next to the main one."""
        call = np.full(len(self._codes), -1)
        call[main_rows[main_rows >= 0]] = np.flatnonzero(main_rows >= 0)
        helps = self._where([name.startswith("Cijk_") for name in self._names]) & ~self._main
        adds = self._where(["_PostGSU" in name for name in self._names])
        unsplit = self._where(["_GSU1_" in name for name in self._names])
        order = np.lexsort((self._stream, self._process))
        first, second = order[:-1], order[1:]
        beside = (self._process[first] == self._process[second]) & (
            self._stream[first] == self._stream[second]
        )
        before = beside & (helps & ~adds)[first] & (self._main & ~unsplit)[second]
        after = beside & self._main[first] & (helps & adds)[second]
        call[first[before]], call[second[after]] = call[second[before]], call[first[after]]
        return pa.array(call, pa.int64(), mask=call < 0)
