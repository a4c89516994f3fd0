"""The CSV output of rocprof v1, v2 and v3: one file, or the folder of a run with several passes."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import chain, pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

from kernelscope.core.errors import InputError
from kernelscope.core.kernel import bare_name
from kernelscope.profile.arrays import integers, text_codes
from kernelscope.profile.capture import Capture
from kernelscope.profile.readers.amd_specs import Hardware, read_agents
from kernelscope.profile.readers.passes import Pass, concatenate, join_passes
from kernelscope.profile.readers.rocm_events import csv_events, with_events
from kernelscope.profile.readers.rocprof_samples import csv_samples, sample_files, with_samples
from kernelscope.profile.readers.rocprof_tables import find_table, read_table
from kernelscope.profile.readers.source import Source, table_name

_TABLE_FILE = re.compile(r"(.*)(kernel_trace|counter_collection)\.csv|results.*\.csv")
_DEPTHS = ("*", "*/*", "*/*/*")


def read(source: Source) -> Capture | None:
    """Read a table of dispatches, or all of them in a folder."""
    files = _files_in(source.path, _TABLE_FILE) if source.path.is_dir() else [source.path]

    def prefetch(counters: Collection[str]) -> Collection[str]:
        return source.prefetch("", counters)

    tables = {file: read_table(header, prefetch) for file in files if (header := find_table(file))}
    if not tables:
        return _read_databases(source) if source.path.is_dir() else None
    if source.one_run:
        tables = {file: [_of_process(one, file) for one in passes] for file, passes in tables.items()}
    joined, notes = _join(tables, source.one_run)
    notes += [f"{file} is empty or cut off, and is left out." for file in files if _is_lost(file, tables)]
    agents = _agent_file(next(iter(tables)))
    used = np.unique(integers(joined.dispatches["device"])).tolist()
    hardware = read_agents(agents, used) if agents else Hardware()
    if agents and not hardware.arch:
        notes.append(f"{agents} has no row with a Name and the Agent_Type GPU, so the GPU is unknown.")
    traces = [file for file in tables if table_name(file).endswith("kernel_trace.csv")]
    if (len(traces) > 1 or joined.counters.replay) and (sampled := next(filter(sample_files, traces), None)):
        notes.append(
            f"PC samples are read for one process at a time. For them, give a file such as {sampled}."
        )
    capture = hardware.capture("rocprof CSV", joined, notes)
    # Passes with counters are other runs, each on its own stretch of the clock.
    if joined.counters.replay:
        return capture
    if len(traces) == 1:
        capture = with_samples(capture, chain.from_iterable(map(csv_samples, sample_files(traces[0]))))
    return with_events(capture, map(csv_events, traces))


def _files_in(folder: Path, pattern: re.Pattern[str]) -> list[Path]:
    found = (path for depth in _DEPTHS for path in folder.glob(depth))
    return sorted(path for path in found if pattern.fullmatch(table_name(path)) and path.is_file())


def _of_process(one: Pass, file: Path) -> Pass:
    """A trace names its process only in the name of its file."""
    table, pid = one.dispatches, re.match(r"\d+", file.name)
    column = pa.repeat(pa.scalar(int(pid[0]) if pid else None, pa.int64()), len(table))
    return replace(
        one, dispatches=table.set_column(table.schema.get_field_index("process"), "process", column)
    )


def _is_lost(file: Path, read: Collection[Path]) -> bool:
    return file not in read and not file.name.startswith("results")


def _read_databases(source: Source) -> Capture | None:
    from kernelscope.profile.readers import rocpd

    files = _files_in(source.path, re.compile(r".*results\.db(\.gz)?"))
    if not files:
        return None
    found = {file: rocpd.read_file(file) for file in files}
    joined, notes = _join({file: passes for file, (passes, _, _) in found.items()}, source.one_run)
    capture = found[files[0]][1].capture(rocpd.SOURCE, joined, notes)
    return capture if joined.counters.replay else with_events(capture, (own for _, _, own in found.values()))


def _join(tables: dict[Path, list[Pass]], one_run: bool) -> tuple[Pass, list[str]]:
    """Files with the same counters are processes of one replay. A plain trace has the best times."""
    replays: dict[frozenset[str], list[Pass]] = defaultdict(list)
    traces: dict[Path, list[Pass]] = defaultdict(list)
    counted = set()
    for file, passes in tables.items():
        for one in passes:
            if one.counters.replay:
                replays[frozenset(one.counters.replay)].append(one)
                counted.add(file.parent)
            elif len(one.dispatches):
                traces[file.parent].append(one)
    passes = [concatenate(parts) for parts in replays.values()]
    if not traces:
        _check_one_program(passes)
        joined, notes = join_passes(passes or next(iter(tables.values())))
        processes = max(replays.values(), key=len, default=[])
        return joined, notes if one_run else [*_repeated_runs(processes), *notes]
    uncounted = [folder for folder in traces if folder not in counted]
    if len({folder.parent for folder in uncounted}) > 1:
        raise InputError(f"there are traces of several runs. Give one of them, such as {uncounted[0]}")
    chosen = [one for folder in uncounted or list(traces)[:1] for one in traces[folder]]
    trace = concatenate([_in_launch_order(one) for one in chosen])
    _check_one_program([trace, *passes])
    joined, notes = join_passes([trace, *passes], trace)
    return joined, notes if one_run else [*_repeated_runs(max([chosen, *replays.values()], key=len)), *notes]


def _check_one_program(passes: Sequence[Pass]) -> None:
    """Each pass has most of its kernels in common with the one that has the most, whatever its filter."""
    kernels = [set(map(bare_name, text_codes(one.dispatches["kernel"])[1])) for one in passes]
    for one, own in zip(passes, kernels, strict=True):
        most = max(kernels, key=len)
        if 2 * len(own & most) < len(own):
            raise InputError(
                f"{passes[kernels.index(most)].label} and {one.label} have few kernels in common, so they are "
                "not passes of one program. Give one of the files, or a folder with one program's files"
            )


def _repeated_runs(parts: Sequence[Pass]) -> list[str]:
    """rocprofv3 names its files by process id, so each new run adds to the folder of the last."""
    timed = [one for one in parts if len(one.dispatches) and not one.dispatches["start_ns"].null_count]
    timed.sort(key=lambda one: integers(one.dispatches["start_ns"]).min())
    for earlier, later in pairwise(timed):
        if integers(earlier.dispatches["end_ns"]).max() < integers(later.dispatches["start_ns"]).min():
            return [
                f"{len(parts)} files are added up as the processes of one run, but {later.label} begins after "
                f"{earlier.label} ends. If they are separate runs, give one of them."
            ]
    return []


def _in_launch_order(trace: Pass) -> Pass:
    """rocprofv3 writes a trace in the order in which kernels finish."""
    return Pass(
        trace.label, trace.dispatches.take(np.argsort(integers(trace.dispatches["id"]), kind="stable"))
    )


def _agent_file(table: Path) -> Path | None:
    named = _TABLE_FILE.fullmatch(table_name(table))
    if not named or named[1] is None:
        return None
    files = (
        file for file in sorted(table.parent.iterdir()) if table_name(file) == f"{named[1]}agent_info.csv"
    )
    return next((file for file in files if file.is_file()), None)
