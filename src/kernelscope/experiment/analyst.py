"""A language model's reading of the evidence, through a command line of the user's choice."""

import hashlib
import shlex
from pathlib import Path

import msgspec

from kernelscope.core.errors import InputError, KernelscopeError
from kernelscope.core.outputs import Folder
from kernelscope.core.programs import find_program, run
from kernelscope.core.stored import StoredFormat
from kernelscope.experiment.findings.model import Findings
from kernelscope.experiment.hashes import digest
from kernelscope.experiment.history import History
from kernelscope.experiment.journal import FOLDER
from kernelscope.experiment.judge import clean

_FILE = f"{FOLDER}/analysis.json"
_TIMEOUT_SECONDS = 900
_MAX_ANSWER_CHARS = 50_000


class Answer(msgspec.Struct):
    """An answer, and the hashes of the brief that it answers and of the `results` in that brief."""

    text: str
    brief: str
    # The first release did not store it, so there the time of the file decides.
    results: str = ""


_FORMAT = StoredFormat("analysis", 1, Answer)


def analyst_command(line: str) -> list[str]:
    """Split a command line as a shell would, though none runs it."""
    try:
        words = shlex.split(line)
    except ValueError as error:
        raise InputError(f"--analyst is no command line: {error}") from None
    if not words or not find_program(words[0]):
        raise InputError(f"--analyst: there is no program {line!r}. Check its name and the PATH")
    return words


def ask(command: list[str], brief: str) -> str:
    """Pipe the brief to the command."""
    text = clean(run(command, feed=brief.encode(errors="replace"), timeout=_TIMEOUT_SECONDS).stdout).strip()
    if not text:
        raise KernelscopeError(f"the analyst {command[0]} printed no answer")
    return text[:_MAX_ANSWER_CHARS]


def check_answer(folder: Path) -> None:
    """Refuse, before the analyst is asked, to replace an answer that was edited."""
    Folder(folder).check(_FILE, _FORMAT.mark)


def keep_answer(folder: Path, text: str, brief: str, findings: Findings) -> None:
    """Store an answer for later reports."""
    Folder(folder, trusted=True).write(
        _FILE, _FORMAT.encode(Answer(text, _hash(brief), _results_hash(findings)))
    )


def kept_answer(folder: Path, findings: Findings, history: History) -> str | None:
    """Give the stored answer, which says so if the results have changed since."""
    path = folder / _FILE
    if not path.is_file():
        return None
    answer = _FORMAT.read(path)
    if answer.results:
        is_current = answer.results == _results_hash(findings)
    else:
        written = path.stat().st_mtime
        is_current = all(run.started < written for runs in history.results.values() for run in runs.values())
    return answer.text if is_current else f"(Written for earlier results.)\n\n{answer.text}"


def _results_hash(findings: Findings) -> str:
    """Hash what was measured, which stays the same when a release words the findings anew."""
    return digest(
        [
            [cell.environment, cell.id, cell.status, cell.failure_class, len(cell.extended)]
            + [figure.samples for figure in cell.metrics.values()]
            for cell in findings.cells
        ]
    )


def _hash(brief: str) -> str:
    return hashlib.sha256(brief.encode(errors="replace")).hexdigest()
