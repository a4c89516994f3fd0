"""Finding the logs in folders, and the files that belong to each: its stderr, and its machine's description."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from kernelscope.core.errors import InputError
from kernelscope.core.files import open_bytes, read_text
from kernelscope.experiment.imports.prefixes import without_prefixes
from kernelscope.experiment.journal import LOGS
from kernelscope.experiment.judge import clean
from kernelscope.experiment.machine.description import may_describe_machine
from kernelscope.experiment.machine.environment import MachineFacts
from kernelscope.experiment.machine.softab import read_environment

_LIMIT_MIB = 64
_ENVIRONMENT = "ENVIRONMENT.txt"
_SUFFIXES = (".log", ".txt", ".csv", ".json", ".jsonl", ".out", ".stdout", ".stderr", ".err", ".md")
# run.jsonl, run.stdout.log, run.stderr.log, run_stderr.txt and run.log.err all have the stem `run`.
_ENDING = re.compile(
    r"(?i)(?:\.(?:log|txt|csv|jsonl?))?(?:(?:^|[._-])(std(?:out|err))|[._-](err)|\.out)?(?:\.(?:log|txt|csv|jsonl?))?(?:\.gz)?$"
)
# What we write ourselves may lie among the logs.
_OURS = (b"environment,workload,", b'{\n "format": "kernelscope.')


@dataclass
class LogFile:
    """A log, its `stderr` files, and its `name` below the folder that was asked for."""

    path: Path
    name: str
    stderr: list[Path] = field(default_factory=list)

    @property
    def is_stderr(self) -> bool:
        """Whether it is itself the stderr of a run."""
        return _split(self.path.name)[1]


def find_logs(paths: Sequence[Path]) -> list[LogFile]:
    """List each log once. A stderr file is no log of its own where its run's output is listed too."""
    found: dict[str, LogFile] = {}
    for path in paths:
        for file in _below(path) if path.is_dir() else [LogFile(path, path.name)]:
            found.setdefault(os.path.realpath(file.path), file)
    files, folders = list(found.values()), dict[Path, dict[str, list[str]]]()
    _adopt_bare_stderr(files)
    listed = {stem_of(file) for file in files if not file.is_stderr}
    adopted = {path for file in files for path in file.stderr}
    files = [f for f in files if f.path not in adopted and (not f.is_stderr or stem_of(f) not in listed)]
    for file in files:
        folder, (stem, is_stderr) = file.path.parent, _split(file.path.name)
        if folder not in folders:
            folders[folder] = _by_stem(folder)
        others = [name for name in folders[folder].get(stem, ()) if _split(name)[1] != is_stderr]
        file.stderr += [folder / name for name in others[: 1 if is_stderr else None]]
    if len({file.name for file in files}) < len(files):
        for file in files:
            file.name = str(file.path)
    return files


def _adopt_bare_stderr(files: Sequence[LogFile]) -> None:
    """A file that is called only `stderr` belongs to the one log of its folder."""
    bare = {file.path.parent: file.path for file in files if file.is_stderr and not stem_of(file)[1]}
    owners = defaultdict(list)
    for file in (file for file in files if file.path.parent in bare and not file.is_stderr):
        if not may_describe_machine(file.path.name):
            owners[file.path.parent].append(file)
    for folder, (owner, *others) in owners.items():
        if not others and stem_of(owner)[1]:
            owner.stderr.append(bare[folder])


def stem_of(file: LogFile) -> tuple[Path, str]:
    """Give what the files of one run share."""
    return file.path.parent, _split(file.path.name)[0]


def read_log(path: Path) -> str:
    """Read a log as its program printed it: without colours, or a prefix on each line."""
    return without_prefixes(clean(read_text(path, _LIMIT_MIB, "a log")))


def is_our_export(path: Path) -> bool:
    """Tell whether a file is a CSV or JSON file of kernelscope's, and so no log."""
    if path.suffix not in (".csv", ".json") or not path.is_file():
        return False
    with open_bytes(path) as stream:
        return stream.read(64).startswith(_OURS)


def softab_environment(folder: Path) -> MachineFacts | None:
    """Read the ENVIRONMENT.txt of the SoftAb folder whose logs lie in `folder`."""
    folder = folder.resolve()
    record = (folder.parent if folder.name == LOGS else folder) / _ENVIRONMENT
    return read_environment(read_log(record)) if record.is_file() else None


def _below(path: Path) -> Iterator[LogFile]:
    # The findings of an earlier import into this folder bring a raw_results/ with no log in it.
    home = path / LOGS if any((path / LOGS).glob("[!.]*")) else path
    found = []
    for folder, inner, names in os.walk(home):
        inner[:] = [name for name in inner if name != ".git" and (name != "slurm" or home == path)]
        found += [Path(folder, name) for name in names if _is_log(name)]
    if not (found := sorted(file for file in found if file.is_file() and not _is_other(file))):
        raise InputError(f"{home} holds no log: no name ends in {', '.join(_SUFFIXES)}")
    # As long as they differ, the bare names are enough.
    is_flat = len({file.name for file in found}) == len(found)
    yield from (LogFile(file, file.name if is_flat else str(file.relative_to(home))) for file in found)


def _is_other(file: Path) -> bool:
    """Markdown with a heading is a document, which may quote logs. llama-bench's own has none."""
    if file.suffix.lower() != ".md":
        return is_our_export(file)
    text = read_log(file)
    return "t/s" not in text or bool(re.search(r"(?m)^#+ ", text))


def _is_log(name: str) -> bool:
    return name.lower().removesuffix(".gz").endswith(_SUFFIXES)


@lru_cache(1 << 16)
def _split(name: str) -> tuple[str, bool]:
    """Give a name's stem, and whether it is that of a stderr."""
    # No ending is longer, and a search from the start of a long name costs time.
    ending = _ENDING.search(name, max(0, len(name) - 24))
    assert ending
    return name[: ending.start()], (ending[1] or ending[2] or "").lower().endswith("err")


def _by_stem(folder: Path) -> dict[str, list[str]]:
    stems = defaultdict(list)
    try:
        names = sorted(entry.name for entry in os.scandir(folder) if _is_log(entry.name) and entry.is_file())
    except OSError:  # Reading the log itself will say what is wrong.
        names = []
    for name in names:
        stems[_split(name)[0]].append(name)
    return stems
