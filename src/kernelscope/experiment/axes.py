"""Axes, their combinations, and the placeholders that their values fill."""

import itertools
import logging
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from kernelscope.core.errors import InputError
from kernelscope.experiment.toml_file import suggest

Label = str | int | float | bool
# Axes, each with the texts of the values that are meant.
Selector = dict[str, set[str]]

MAX_CELLS = 100_000
_NAME = r"[^\W\d][\w-]*"
# `${HOME}` is the shell's, and `{{name}}` stands for `{name}`.
_PLACEHOLDER = re.compile(rf"\{{\{{({_NAME}(?:\.{_NAME})?)\}}\}}|(?<!\$)\{{({_NAME}(?:\.{_NAME})?)\}}")
# Braces in these may belong to a script or a pattern.
_FREE_TEXT = re.compile(r"\.(simple|bench|commands|metrics|expect|prompt)\b")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Value:
    """One value of an axis. A table ties several placeholders together."""

    label: Label
    fills: dict[str, str | list[str]]


def text_of(value: object) -> str:
    """Write a value as TOML does."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def describe(axes: Mapping[str, Label]) -> str:
    """Write a combination for people."""
    return ", ".join(f"{axis}={text_of(label)}" for axis, label in axes.items())


def name_cell(workload: str, axes: Mapping[str, Label]) -> str:
    """Write a workload under a combination for people."""
    return f"{workload} [{describe(axes)}]" if axes else workload


def matches(selector: Selector, axes: Mapping[str, Label]) -> bool:
    """Tell whether a combination has one of the selector's values on each of its axes."""
    return all(text_of(axes[axis]) in texts for axis, texts in selector.items())


class Axes:
    """The [axes] table."""

    def __init__(self, table: Mapping[str, Any]) -> None:
        self.values = {axis: _values(axis, values) for axis, values in table.items()}
        self._names = [name for values in self.values.values() for name in values[0].fills]

    def count(self) -> int:
        """Count the combinations, the excluded ones too."""
        return math.prod(map(len, self.values.values()))

    def combinations(self) -> Iterator[tuple[dict[str, Label], dict[str, str | list[str]]]]:
        """Give each combination's labels, and what it fills in. The last axis varies fastest."""
        for values in itertools.product(*self.values.values()):
            labels = {axis: value.label for axis, value in zip(self.values, values, strict=True)}
            yield labels, {name: text for value in values for name, text in value.fills.items()}

    def check_name(self, axis: str, where: str) -> None:
        """Refuse a name that is no axis."""
        if axis not in self.values:
            raise InputError(f"`{where}` names the unknown axis `{axis}`. {suggest(axis, self.values)}")

    def selector(self, table: Mapping[str, Any], where: str) -> Selector:
        """Check a table of axes, each with a value or a list of values."""
        selector = {}
        for axis, wanted in table.items():
            self.check_name(axis, where)
            known = [text_of(value.label) for value in self.values[axis]]
            selector[axis] = set(map(text_of, wanted if isinstance(wanted, list) else [wanted]))
            for text in selector[axis] - set(known):
                raise InputError(f"`{where}.{axis}`: the axis has no value `{text}`. {suggest(text, known)}")
        return selector

    def check_placeholders(self, template: object, where: str) -> None:
        """Refuse a placeholder that is mistyped, and warn of one that might be."""
        if isinstance(template, dict):
            for key, inner in template.items():
                self.check_placeholders(inner, f"{where}.{key}")
        elif isinstance(template, list):
            for inner in template:
                self.check_placeholders(inner, where)
        elif "\0" in str(template):
            raise InputError(f"`{where}` holds a NUL character")
        elif isinstance(template, str):
            for _, name in _PLACEHOLDER.findall(template):
                if not name or name in self._names:
                    continue
                said = f"`{where}` has {{{name}}}, which no axis fills."
                if not _FREE_TEXT.search(where) or get_close_matches(name, self._names, cutoff=0.7):
                    raise InputError(
                        f"{said} {suggest(name, self._names)} For the text itself, double the braces"
                    )
                _log.warning(f"{said} It stays as it is; double the braces to say that you mean this")


def fill(template: Any, fills: Mapping[str, str | list[str]]) -> Any:
    """Fill the placeholders of a TOML value, in one pass, so that a value's own braces stay text.

    A list that fills a whole item of a list is spliced in. Every number comes out as text.
    """
    if isinstance(template, dict):
        return {key: fill(inner, fills) for key, inner in template.items()}
    if isinstance(template, list):
        items: list[Any] = []
        for inner in template:
            filled = fill(inner, fills)
            items += filled if isinstance(filled, list) and isinstance(inner, str) else [filled]
        return items
    if not isinstance(template, str) or "{" not in template:
        return text_of(template)
    if template[0] + template[-1] == "{}" and template[1:-1] in fills:
        return fills[template[1:-1]]

    def replace(match: re.Match[str]) -> str:
        value = f"{{{match[1]}}}" if match[1] else fills.get(match[2], match[0])
        return value if isinstance(value, str) else " ".join(value)

    return _PLACEHOLDER.sub(replace, template)


def _values(axis: str, listed: object) -> list[Value]:
    where = f"axes.{axis}"
    if not re.fullmatch(_NAME, axis):
        raise InputError(f"`{where}`: the name of an axis takes letters, digits, _ and -")
    if not isinstance(listed, list) or not listed:
        raise InputError(f"`{where}` must be a list of at least one value")
    values: dict[str, Value] = {}
    for item in listed:
        value = _value(axis, item)
        first = next(iter(values.values()), value)
        for name in first.fills.keys() ^ value.fills.keys():
            raise InputError(f"`axes.{name}` is in some values of the axis and not in others")
        earlier = values.setdefault(text_of(value.label), value)
        if earlier.fills != value.fills:
            raise InputError(f"`{where}` has two different values named {value.label}")
        if earlier is not value:
            _log.warning(f"`{where}` has {value.label} twice, and the cells would be identical. It runs once")
    return list(values.values())


def _value(axis: str, item: object) -> Value:
    def texts(value: object, name: str) -> str | list[str]:
        parts = value if isinstance(value, list) else [value]
        if any(isinstance(part, dict | list) or "\0" in str(part) for part in parts):
            raise InputError(f"`axes.{name}` takes texts, numbers and flat lists of them")
        return [*map(text_of, value)] if isinstance(value, list) else text_of(value)

    tied = {}
    if isinstance(item, dict):
        if "name" not in item:
            raise InputError(f"`axes.{axis}`: a table of tied values needs the key `name`")
        tied = {f"{axis}.{key}": texts(inner, f"{axis}.{key}") for key, inner in item.items()}
        item = item["name"]
    own = texts(item, axis)
    if isinstance(item, int) or (isinstance(item, float) and math.isfinite(item)):
        return Value(item, {axis: own, **tied})
    return Value(own if isinstance(own, str) else " ".join(own) or "none", {axis: own, **tied})
