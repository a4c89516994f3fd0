"""YAML as Tensile reads and writes it."""

import logging
import re
from itertools import chain
from pathlib import Path
from typing import Any

import yaml

from kernelscope.core import files
from kernelscope.core.errors import InputError

_LIMIT_MIB = 512
_MAX_DEPTH = 64
# Aliases of aliases let a few lines stand for billions of values.
_MAX_VALUES_PER_CHARACTER = 100
_QUOTED_NUMBER = re.compile(r"""(["'])-?[0-9]{1,20}(?:\.[0-9]{1,20})?\1""")


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Counts its depth, since libyaml's loader recurses until the stack overflows."""

    depth = 0

    def descend_resolver(self, parent: object, index: object) -> None:
        self.depth += 1
        if self.depth > _MAX_DEPTH:
            raise RecursionError

    def ascend_resolver(self) -> None:
        self.depth -= 1


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    def ignore_aliases(self, data: object) -> bool:
        return True


def read_text(path: Path) -> str:
    """Read a whole file."""
    return files.read_text(path, _LIMIT_MIB, "a Tensile file")


def warn_of_quoted_numbers(text: str, path: Path) -> None:
    """Point out the first. It is not unquoted, since Tensile wants some values as text, such as its versions."""
    for found in _QUOTED_NUMBER.finditer(text):
        before = text[max(found.start() - 200, 0) : found.start()].rpartition("\n")[2]
        if "#" not in before and not before.rstrip().endswith("Version:"):
            line = text.count("\n", 0, found.start()) + 1
            logging.getLogger(__name__).warning(
                f"{path}:{line} has {found[0]} in quotes, which makes it text. If it is a number, remove them"
            )
            return


def parse(text: str, path: Path, *, as_strings: bool = False) -> Any:
    """Parse a document. `as_strings` keeps YAML from reading `1:20` as a time, or `N` as anything else."""
    try:
        loader = (yaml.BaseLoader if as_strings else _Loader)(text)
        root = loader.get_single_node()
        if root and "*" in text and _count_values(root, {}) > _MAX_VALUES_PER_CHARACTER * len(text):
            raise InputError(f"{path} has too many aliases of aliases to be a Tensile file")
        return root and loader.construct_document(root)
    except RecursionError:
        raise InputError(f"{path} is nested too deeply to be a Tensile file") from None
    # PyYAML lets these out for a value that does not fit its tag, such as `!!bool 2`.
    except (LookupError, AttributeError, TypeError, OverflowError):
        raise InputError(f"{path} is not valid YAML: a value does not fit its type") from None
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}:{mark.line + 1}" if mark else path
        raise InputError(f"{place} is not valid YAML: {getattr(error, 'problem', None) or error}") from None


def _count_values(node: yaml.Node, counted: dict[yaml.Node, int]) -> int:
    """Count a node's values with aliases written out. One that holds itself raises RecursionError."""
    if isinstance(node, yaml.ScalarNode):
        return 1
    if node not in counted:
        children = chain.from_iterable(node.value) if isinstance(node, yaml.MappingNode) else node.value
        counted[node] = 1 + sum(_count_values(child, counted) for child in children)
    return counted[node]


def dump(value: object, *, sort_keys: bool = False) -> str:
    """Write a document with its innermost lists on one line, as Tensile does."""
    return str(yaml.dump(value, Dumper=_Dumper, default_flow_style=None, sort_keys=sort_keys))


def one_line(value: list[Any] | dict[str, Any]) -> str:
    """Write a list or a map on one line."""
    return str(
        yaml.dump(value, Dumper=_Dumper, default_flow_style=True, sort_keys=False, width=1 << 30)
    ).strip()
