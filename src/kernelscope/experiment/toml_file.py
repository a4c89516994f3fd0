"""Reading users' TOML, with errors that name the key."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import msgspec.inspect

from kernelscope.core.errors import InputError
from kernelscope.core.files import read_text

T = TypeVar("T")

_LIMIT_MIB = 16
_MAX_DEPTH = 50
# The TOML library takes time and memory by the square of a key's parts.
_LONG_KEY = re.compile(r"""(?:\.[ \t]*(?:[\w-]+|"[^"\n]*"|'[^'\n]*')[ \t]*){200}""")


def read_toml(path: Path) -> dict[str, Any]:
    """Parse a file. A syntax error quotes its line."""
    text = read_text(path, _LIMIT_MIB, "a TOML file")
    if _LONG_KEY.search(text):
        raise InputError(f"{path} is nested more than {_MAX_DEPTH} deep")
    try:
        table = msgspec.toml.decode(text, type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError, ValueError) as error:
        at = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(at[1]) - 1] if at else text.rstrip().rpartition("\n")[2]
        raise InputError(f"{path} is not valid TOML: {error}: {line.strip()[:200]}") from None
    _check_sizes(path, table, 0)
    return table


def _check_sizes(path: Path, value: object, depth: int) -> None:
    if depth > _MAX_DEPTH:
        raise InputError(f"{path} is nested more than {_MAX_DEPTH} deep")
    if isinstance(value, int) and value.bit_length() > 64:
        raise InputError(f"{path} has a number of more than 64 bits. Put it in quotes")
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        _check_sizes(path, inner, depth + 1)


def convert(value: object, schema: type[T], where: str = "", *, strict: bool = True) -> T:
    """Check the table at the key `where` against its schema."""
    try:
        return msgspec.convert(value, schema, strict=strict)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$")
    key = (where + path.rstrip("`")).lstrip(".")
    if unknown := re.search(r"unknown field `(.*)`", problem):
        name = f"{key}.{unknown[1]}".lstrip(".")
        raise InputError(f"unknown key `{name}`. {suggest(unknown[1], _keys_at(schema, path))}")
    problem = problem.replace("Object missing required field", "missing key").replace("`object`", "`table`")
    problem = problem.replace("Invalid enum value", "unknown value").replace(" | null", "")
    raise InputError(f"`{key}`: {problem[0].lower()}{problem[1:]}" if key else problem)


def suggest(word: str, known: Iterable[str]) -> str:
    """Say what a mistyped word may have meant."""
    names = list(known)
    if close := get_close_matches(word, names, n=1):
        return f"Did you mean `{close[0]}`?"
    return f"Known here: {', '.join(names[:30]) or 'none'}"


def _keys_at(schema: type, path: str) -> list[str]:
    def fields(kind: msgspec.inspect.Type) -> dict[str, msgspec.inspect.Type]:
        if isinstance(kind, msgspec.inspect.ListType):
            return fields(kind.item_type)
        if isinstance(kind, msgspec.inspect.UnionType):
            return {key: inner for member in kind.types for key, inner in fields(member).items()}
        return {field.encode_name: field.type for field in getattr(kind, "fields", ())}

    known = fields(msgspec.inspect.type_info(schema))
    for key in re.findall(r"\.(\w+)", path):
        known = fields(known[key]) if key in known else {}
    return list(known)
