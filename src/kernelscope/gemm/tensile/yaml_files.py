"""YAML as Tensile reads and writes it."""

from pathlib import Path
from typing import Any

import yaml

from kernelscope.core.errors import InputError
from kernelscope.core.files import open_text

_MAX_CHARACTERS = 1 << 29
# libyaml recurses without a limit, and would overflow the stack.
_TOO_DEEP = ("[" * 64, "- " * 64, "{" * 64)

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    def ignore_aliases(self, data: object) -> bool:
        return True


def read_text(path: Path) -> str:
    """Read a file of at most 512 MiB."""
    with open_text(path) as stream:
        text = stream.read(_MAX_CHARACTERS + 1)
    if len(text) > _MAX_CHARACTERS:
        raise InputError(f"{path} is larger than 512 MiB, the limit for a Tensile file")
    return text


def parse(text: str, path: Path, *, as_strings: bool = False) -> Any:
    """Parse a document. `as_strings` keeps YAML from reading `1:20` as a time, or `N` as anything else."""
    if any(nesting in text for nesting in _TOO_DEEP):
        raise InputError(f"{path} is nested too deeply to be a Tensile file")
    try:
        return yaml.load(text, yaml.BaseLoader if as_strings else _Loader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}:{mark.line + 1}" if mark else path
        raise InputError(f"{place} is not valid YAML: {getattr(error, 'problem', None) or error}") from None


def dump(value: object, *, sort_keys: bool = False) -> str:
    """Write a document with its innermost lists on one line, as Tensile does."""
    return str(yaml.dump(value, Dumper=_Dumper, default_flow_style=None, sort_keys=sort_keys))


def one_line(value: list[Any] | dict[str, Any]) -> str:
    """Write a list or a map on one line."""
    return str(
        yaml.dump(value, Dumper=_Dumper, default_flow_style=True, sort_keys=False, width=1 << 30)
    ).strip()
