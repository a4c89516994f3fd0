"""A language model's reading of the evidence, through a command line of the user's choice."""

import hashlib
import shlex
from collections.abc import Callable
from pathlib import Path

import msgspec

from kernelscope.core.errors import InputError, KernelscopeError
from kernelscope.core.outputs import Folder
from kernelscope.core.programs import find_program, run
from kernelscope.core.stored import StoredFormat
from kernelscope.experiment.journal import FOLDER
from kernelscope.experiment.judge import clean

_FILE = f"{FOLDER}/analysis.json"
_TIMEOUT_SECONDS = 900
_MAX_ANSWER_CHARS = 50_000


class Answer(msgspec.Struct):
    """An answer, and the hash of the brief that it answers."""

    text: str
    brief: str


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


def keep_answer(folder: Path, text: str, brief: str) -> None:
    """Store an answer for later reports."""
    Folder(folder, trusted=True).write(_FILE, _FORMAT.encode(Answer(text, _hash(brief))))


def kept_answer(folder: Path, brief: Callable[[], str]) -> str | None:
    """Give the stored answer, which says so if the evidence has changed since."""
    path = folder / _FILE
    if not path.is_file():
        return None
    answer = _FORMAT.read(path)
    return (
        answer.text if answer.brief == _hash(brief()) else f"(Written for earlier results.)\n\n{answer.text}"
    )


def _hash(brief: str) -> str:
    return hashlib.sha256(brief.encode(errors="replace")).hexdigest()
