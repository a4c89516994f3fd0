"""Opens any profile as a Capture. A file is recognised by its content, never by its name."""

import re
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

import pyarrow as pa

from kernelscope.core.errors import InputError
from kernelscope.core.files import StrPath, open_bytes
from kernelscope.profile.capture import MANIFEST, Capture, is_capture, read_capture
from kernelscope.profile.readers.source import Prefetch, Source, prefetch_nothing

# Modules of this package, tried in turn. Each has `read(source)`, which gives None for another format.
_FOLDER_READERS = ("omniperf", "rocprof", "xplane", "rank_folder")
_FILE_READERS = (
    "databases",
    "ncu_report",
    "xplane",
    "rocprof_json",
    "kineto",
    "omniperf",
    "rocprof",
    "nsys_csv",
    "ncu_csv",
)

# Files that people bring and that we cannot read, by their first bytes.
_ADVICE = {
    b"NVIDIA Tegra Profiler": "an Nsight Systems report. Convert it with: nsys export --type sqlite FILE",
    b"\x7fELF": "a program or library, not a profile. Record it with: kernelscope record -o OUT -- PROGRAM",
    b"PK\x03\x04": "a zip archive or a workbook. Unpack it, or save it as CSV",
    b"PAR1": "a Parquet file. If it lies in a capture, give the capture's folder",
}
# The totals that rocprof, Omniperf and `nsys stats` write beside a profile.
_SUMMARY = re.compile(rb'TotalDurationNs|Count"?,"?Sum\(|Total Time \(ns\)')
_FORMATS = (
    "a kernelscope capture, an Omniperf workload, rocprof CSV or JSON, rocpd or RPD, Nsight Compute CSV or "
    ".ncu-rep, Nsight Systems SQLite or cuda_gpu_trace CSV, or a trace of PyTorch or JAX"
)


def open_capture(path: StrPath) -> Capture:
    """Open a capture of ours, or the output of another profiler."""
    return read_profile(Path(path))


def read_profile(path: Path, prefetch: Prefetch = prefetch_nothing, *, one_run: bool = False) -> Capture:
    """Open a profile. `prefetch` names the counters to read at once, which saves a pass over a large file."""
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if path.name == MANIFEST:
        path = path.parent
    if is_capture(path):
        return _trimmed(read_capture(path))
    source = Source(path, b"" if path.is_dir() else _first_bytes(path), prefetch, one_run)
    for name in _FOLDER_READERS if path.is_dir() else _FILE_READERS:
        read: Callable[[Source], Capture | None] = import_module(f"{__name__}.{name}").read
        if capture := read(source):
            if not len(capture.dispatches):
                cause = " ".join(capture.info.notes) or (
                    "No kernel ran, or the profiler's kernel or dispatch filter matched none"
                )
                raise InputError(f"{path} ({capture.info.source}) holds no dispatches. {cause}")
            return _trimmed(capture)
    raise InputError(_refusal(source))


def _trimmed(capture: Capture) -> Capture:
    # Arrow keeps the memory that a reader has freed, and numpy, which does the rest, cannot use it.
    pa.default_memory_pool().release_unused()
    return capture


def _first_bytes(path: Path) -> bytes:
    if not path.is_file():
        raise InputError(f"{path} is a pipe or a device. Save the profile to a file first")
    with open_bytes(path) as stream:
        start = stream.read(4096)
    if len(start) < 4096 and not start.strip(b" \t\r\n\0\xef\xbb\xbf\xff\xfe"):
        raise InputError(f"{path} is empty. The profiler may have been stopped before it wrote anything")
    return start


def _refusal(source: Source) -> str:
    if source.path.is_dir():
        inside = sorted(entry.name for entry in source.path.iterdir())
        if not inside:
            return f"{source.path} is an empty folder, not a capture"
        shown = ", ".join(inside[:5]) + (", ..." if len(inside) > 5 else "")
        return f"{source.path} is not a capture or a profiler's folder: it holds {shown}. Give {_FORMATS}"
    for magic, advice in _ADVICE.items():
        if source.start.startswith(magic):
            return f"{source.path} is {advice}"
    if b"Instruction_Comment" in source.start:
        return (
            f"{source.path} holds PC samples, which name no kernel. Run rocprofv3 with --kernel-trace too, and "
            "give its folder or its JSON"
        )
    if _SUMMARY.search(source.start):
        return (
            f"{source.path} is a summary by kernel, with no row for each dispatch. Give the profile that it "
            "was made from: rocprofv3's kernel_trace.csv, Omniperf's workload folder, or nsys's SQLite export"
        )
    return f"{source.path} is not a profile in a known format, or is cut off in its header. Give {_FORMATS}"
