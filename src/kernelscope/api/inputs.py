"""The files that each kind of input consists of, which no output may replace."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

from kernelscope.core.atomic import real
from kernelscope.core.files import StrPath

_CAPTURE = "capture.json"
_TUNING = ("tuning.json", "hipblaslt.json", "override.txt", "kernels", "search")
_SPEC = ("isa.json", "index.html", "mnemonics")
# Omniperf and rocprofv3 keep these beside a table, and they are read along with it.
_COMPANIONS = ("sysinfo.csv*", "roofline.csv*", "*agent_info.csv*", "*pc_sampling_*.csv*")


def profile_files(given: StrPath) -> Iterator[Path]:
    """Name a profile's files. All in another profiler's folder count, except the pages that we add."""
    yield from _capture_files(path := Path(given))
    if path.is_file() and path.name.lower().startswith(("pmc_perf.csv", "sysinfo.csv")):
        path = path.parent
    if path.is_file():
        yield from (file for pattern in _COMPANIONS for file in path.parent.glob(pattern))
    elif not (path / _CAPTURE).is_file():
        yield from (file for file in path.rglob("*") if file.suffix != ".html" and not file.is_dir())


def tuning_files(given: StrPath) -> Iterator[Path]:
    """Name a tuning's files."""
    return chain(_ours(Path(given), _TUNING), Path(given).glob("*.speedup"))


def spec_files(given: StrPath) -> Iterator[Path]:
    """Name an ISA spec's files."""
    return _ours(Path(given), _SPEC)


def code_files(given: Sequence[StrPath], outputs: Sequence[Path]) -> Iterator[Path]:
    """Name the files of binaries and captures, and the `outputs` that are code in a folder which is searched."""
    from kernelscope.binary.containers import is_known
    from kernelscope.binary.place import map_file

    for path in map(Path, given):
        yield from _capture_files(path)
        if path.parent.name == "code":
            yield from _capture_files(path.parent.parent)
        for output in outputs:
            is_inside = real(path) in real(output).parents and output.is_file()
            if is_inside and (real(output).name.startswith("Tensile") or is_known(map_file(output))):
                yield output


def _capture_files(path: Path) -> Iterator[Path]:
    if not (path / _CAPTURE).is_file() and not (path.parent / _CAPTURE).is_file():
        return _ours(path, ())
    from kernelscope.profile.capture import TABLE_FILES  # Only here, as pyarrow is slow to load.

    return _ours(path, (_CAPTURE, *TABLE_FILES, "code"))


def _ours(path: Path, names: Sequence[str]) -> Iterator[Path]:
    """A folder of ours may be named by one of its files, and may hold the user's files too."""
    if not path.is_dir():
        yield path
    folder = path.parent if path.name in names and not path.is_dir() else path
    if any((folder / name).is_file() for name in names if name.endswith(".json")):
        yield from (folder / name for name in names)
