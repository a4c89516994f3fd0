"""The journal: one line of JSON for everything that happened, on disk before the next run starts."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from kernelscope.core.errors import InputError, KernelscopeError
from kernelscope.core.files import sniff_encoding
from kernelscope.core.locks import lock
from kernelscope.core.outputs import LEDGER, LOCK, Folder
from kernelscope.core.stored import from_json, to_json
from kernelscope.experiment.machine.environment import MachineFacts
from kernelscope.experiment.machine.sensors import Conditions
from kernelscope.experiment.outcome import Rerouted, RunOutcome
from kernelscope.experiment.workloads.base import Stage

FOLDER = "journal"
LOGS = "raw_results"
CAPTURES = "captures"
VERSION = 1

_log = logging.getLogger(__name__)


class _Line(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, tag=str.lower):
    pass


class Header(_Line, frozen=True, kw_only=True):
    """The first line of a file."""

    format: str
    version: int


class Machine(_Line, frozen=True, kw_only=True):
    """An environment, before its first result."""

    environment: MachineFacts


class Result(_Line, frozen=True, kw_only=True):
    """One run. `period` names the stretch between two checks of the environment in which it ran."""

    cell: str
    environment: str
    stage: Stage
    step: str
    outcome: RunOutcome
    repeat: int = 0
    attempt: int = 0
    period: str = ""
    started: float = 0
    seconds: float = 0
    exit_code: int | None = None
    command: str = ""
    log: str = ""
    # The image's id, and the hashes of models and programs.
    made_of: dict[str, str] = {}
    conditions: Conditions | None = None
    # The settings of an extended step, which are no part of its cell's id.
    recipe: str = ""
    rerouted: Rerouted | None = None
    # What did not go as a tuning meant.
    notes: list[str] = []
    bisecting: bool = False


class Build(_Line, frozen=True, kw_only=True):
    """One try to build or fetch an image. `recipe` changes with the Containerfile's text."""

    key: str
    image: str
    recipe: str
    outcome: RunOutcome
    image_id: str | None = None
    started: float = 0
    seconds: float = 0
    command: str = ""
    log: str = ""


class Rerun(_Line, frozen=True, kw_only=True):
    """A cell starts afresh: its results of earlier attempts no longer count."""

    cell: str
    environment: str
    attempt: int


class Retry(_Line, frozen=True, kw_only=True):
    """A failed run, known by its start, no longer counts. The cell's other results stay."""

    cell: str
    environment: str
    attempt: int
    stage: Stage
    step: str
    repeat: int
    started: float


class Retired(_Line, frozen=True, kw_only=True):
    """The environments that others have replaced. The last such line holds."""

    environments: list[str]


class Change(_Line, frozen=True, kw_only=True):
    """The environment changed at some time within a period, whose results therefore do not count."""

    period: str
    changes: list[str]


Record = Header | Machine | Result | Build | Rerun | Retry | Retired | Change
_DECODER = msgspec.json.Decoder(Record)


def read_records(folder: Path) -> Iterator[Record]:
    """Read all of an experiment's journal. Each Slurm job has a file of its own."""
    for path in sorted((folder / FOLDER).glob("*.jsonl")):
        with path.open("rb") as stream:
            if sniff_encoding(stream.peek(4)[:4]).startswith("utf-16"):
                raise InputError(f"{path} was saved as UTF-16. Save it as UTF-8")
            # An editor may have ended the lines with CR alone.
            lines = (line for piece in stream for line in piece.splitlines(keepends=True))
            for number, line in enumerate(lines, 1):
                record = _decode(line)
                if isinstance(record, Header) and record.version > VERSION:
                    raise InputError(
                        f"{path} has format version {record.version}, and we read up to {VERSION}. Upgrade kernelscope"
                    )
                if record:
                    yield record
                elif line.endswith((b"\n", b"\r")) and line.strip():
                    _log.warning(f"line {number} of {path} is damaged, and is left out")


class Journal:
    """A file that one process appends to."""

    def __init__(self, folder: Path, name: str = "runner") -> None:
        self._folder, self._name = Folder(folder), f"{FOLDER}/{name}.jsonl"
        self._path = folder / self._name
        self._mended = False

    def append(self, *records: Record) -> None:
        """Store records so that they outlast a power cut."""
        try:
            with self._folder.append(self._name) as stream:
                if not self._mended:
                    stream.seek(0)
                    torn = stream.read().rpartition(b"\n")[2].rpartition(b"\r")[2]
                    if _decode(torn):
                        stream.write(b"\n")
                    else:
                        stream.seek(stream.truncate(stream.tell() - len(torn)))
                is_new, self._mended = not stream.tell(), False
                header = [Header(format="kernelscope.journal", version=VERSION)] if is_new else []
                stream.write(b"".join(to_json(record) + b"\n" for record in [*header, *records]))
                stream.flush()
                os.fdatasync(stream.fileno())
            self._mended = True
        except OSError as error:
            raise KernelscopeError(
                f"cannot write {self._path}: {error.strerror}. The results so far are safe: "
                "put that right, then run the same command to resume"
            ) from None
        if is_new:
            _sync_folder(self._path.parent)


@contextmanager
def sole_runner(folder: Path) -> Iterator[None]:
    """Keep other runners out of a folder. The lock ends with its process."""
    managed = Folder(folder)
    for name in (f"{FOLDER}/runner.jsonl", f"{LOGS}/slurm", f"{LOGS}/{LEDGER}", CAPTURES):
        managed.place(name)
    busy = f"another runner is at work in {folder}. Wait for it, or stop it"
    with lock(managed.place(f"{FOLDER}/{LOCK}"), busy):
        with suppress(OSError):  # A full disk costs the logs, not the results.
            managed.place(LOGS).mkdir(exist_ok=True)
        yield


def _decode(line: bytes) -> Record | None:
    try:
        record: Record = from_json(line.removeprefix(b"\xef\xbb\xbf"), _DECODER)
    except (ValueError, RecursionError, msgspec.DecodeError):
        return None
    return record


def _sync_folder(folder: Path) -> None:
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
