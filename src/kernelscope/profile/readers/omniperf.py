"""Omniperf (rocprof-compute) workload folders, from 1.x to the long files of each pass."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from kernelscope.core.errors import InputError
from kernelscope.profile.arrays import Array
from kernelscope.profile.capture import Capture
from kernelscope.profile.counters import Counters
from kernelscope.profile.readers.amd_specs import Hardware, read_sysinfo
from kernelscope.profile.readers.passes import Pass, join_passes
from kernelscope.profile.readers.rocprof_tables import find_table, read_table
from kernelscope.profile.readers.source import Source, table_name

_PASS_FILE = re.compile(r"(results_.+|pmc_perf_.+|SQC?_\w*LEVEL\w*)\.csv")
_LEVEL_FILE = re.compile(r"SQC?_\w*LEVEL\w*(?=\.csv)")
_ACCUMULATOR = "SQ_ACCUM_PREV_HIRES"
# A latency divides the accumulator by one of these, best taken from the same replay.
_LEVEL_COUNTS = ("SQ_IFETCH", "SQ_INSTS_LDS", "SQ_INSTS_SMEM", "SQ_INSTS_VMEM", "SQC_DCACHE_REQ")


def read(source: Source) -> Capture | None:
    """Read a workload, given its folder, the folder above it, or its pmc_perf.csv."""
    folder = _find_workload(source.path)
    if folder is None:
        return None
    files = {table_name(path): path for path in sorted(folder.iterdir(), reverse=True)}
    hardware = Hardware()
    if "sysinfo.csv" in files:
        hardware = read_sysinfo(files["sysinfo.csv"], files.get("roofline.csv"))

    def passes_of(name: str) -> list[Pass]:
        def prefetch(counters: Collection[str]) -> Collection[str]:
            return source.prefetch(hardware.arch, counters)

        header = find_table(files[name])
        if header is None:
            raise InputError(
                f"{files[name]} is empty or cut off: it has no header with a kernel name. "
                "The profiler failed, or its kernel or dispatch filter matched nothing"
            )
        return [_name_levels(one, name) for one in read_table(header, prefetch)]

    names = sorted((name for name in files if _PASS_FILE.fullmatch(name)), key=_natural)
    timing = passes_of("timestamps.csv") if "timestamps.csv" in files else []
    if "pmc_perf.csv" in files:
        merged, notes = join_passes(passes_of("pmc_perf.csv"))
        # The merged file has the other files' counters, but for the accumulators. It silently lost any
        # launch that a pass lacked, which joining the timing run brings to light.
        levels = [_only_levels(one) for name in names if _LEVEL_FILE.match(name) for one in passes_of(name)]
        untimed = timing and merged.dispatches["start_ns"].null_count == len(merged.dispatches) > 0
        joined, more = join_passes([*timing, *levels, merged], timing[0] if untimed else merged)
    elif names:
        notes = []
        passes = [one for name in names for one in passes_of(name)]
        joined, more = join_passes([*timing, *passes], timing[0] if timing else None)
    else:
        raise InputError(f"{folder} has a sysinfo.csv but no pmc_perf.csv: profiling did not finish")
    return hardware.capture("Omniperf workload", joined, [*notes, *more])


def _find_workload(path: Path) -> Path | None:
    if not path.is_dir():
        return path.parent if table_name(path) in ("pmc_perf.csv", "sysinfo.csv") else None
    marks = [f"{stem}.[cC][sS][vV]*" for stem in ("sysinfo", "pmc_perf*", "results_pmc_perf*")]
    for depth in ("", "*/", "*/*/"):
        folders = sorted({file.parent for mark in marks for file in path.glob(depth + mark)})
        if len(folders) > 1:
            shown = ", ".join(map(str, folders[:4]))
            raise InputError(f"{path} holds {len(folders)} workloads. Give one of them, such as {shown}")
        if folders:
            return folders[0]
    return None


def _natural(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(6), name)


def _name_levels(one: Pass, file: str) -> Pass:
    """Give the accumulator, whose meaning lies in its file's name, the name that later versions use."""
    level, counters = _LEVEL_FILE.search(file), one.counters
    if not level or _ACCUMULATOR not in counters.replay:
        return one
    stored = {name: name for name in counters.replay if name != _ACCUMULATOR}
    stored[f"{level[0]}_ACCUM"] = _ACCUMULATOR
    stored.update({f"{level[0]}.{name}": name for name in _LEVEL_COUNTS if name in counters.replay})

    def read_renamed(names: Sequence[str]) -> dict[str, Array]:
        values = counters.read([stored[name] for name in names])
        return {name: values[stored[name]] for name in names}

    return replace(one, counters=Counters(dict.fromkeys(stored, 0), read_renamed))


def _only_levels(one: Pass) -> Pass:
    kept = {name: 0 for name in one.counters.replay if name.endswith("_ACCUM") or "." in name}
    return replace(one, counters=Counters(kept, one.counters.read))
