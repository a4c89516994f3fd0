"""What work tells its caller: errors and progress. A message says what was wrong, where, and what to do next."""

import re
import shlex
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

# The file that a tool installer leaves in its environment, where that file lists the extras, and its command.
_TOOL_INSTALLERS = (
    ("uv-receipt.toml", r'name = "kernelscope", extras = \[(.*?)\]', "uv tool install"),
    ("pipx_metadata.json", r'"package_or_url": "[^"]*\[(.*?)\]', "pipx install --force"),
)


class KernelscopeError(Exception):
    """The work failed."""

    exit_code = 1


class InputError(KernelscopeError):
    """The usage or the input was bad."""

    exit_code = 2


class Progress(Protocol):
    """Receives what is going on, and how much of it is done where that is known."""

    def __call__(self, doing: str, done: float = 0, total: float | None = None) -> None: ...


def silent(doing: str, done: float = 0, total: float | None = None) -> None:
    """The Progress that shows nothing."""


def is_installed(module: str) -> bool:
    """Tell whether a module can be imported, without importing it."""
    try:
        return find_spec(module) is not None
    except ModuleNotFoundError:
        return False


def require_extra(extra: str, module: str, purpose: str) -> None:
    """Stop with the way to install `extra` unless its `module` is there."""
    if not is_installed(module):
        raise KernelscopeError(f"{purpose} needs the `{extra}` extra. {install_hint(extra)}")


def install_hint(extra: str) -> str:
    """Say how to add an extra to our own environment. A bare `pip` may be that of the user's program."""
    return f"In a kernelscope checkout, run: {_install_command(extra)}"


def _install_command(extra: str) -> str:
    for name, pattern, command in _TOOL_INSTALLERS:
        if (record := Path(sys.prefix, name)).is_file():
            # These installers keep only the extras that were named last.
            present = re.findall(r"[\w-]+", " ".join(re.findall(pattern, record.read_text())))
            return f"{command} '.[{','.join(sorted({*present, extra}))}]'"
    python = shlex.quote(sys.executable)
    if is_installed("pip"):
        return f"{python} -m pip install '.[{extra}]'"
    return f"uv pip install '.[{extra}]' --python {python}"
