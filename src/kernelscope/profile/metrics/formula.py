"""The language of the metric tables: arithmetic on names, and a few functions. Nothing is ever `eval`ed."""

import ast
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from kernelscope.core.errors import InputError
from kernelscope.profile.arrays import Array

Inputs = Mapping[str, Array]

_MAX_DEPTH = 100
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: np.divide,
    ast.Mod: np.mod,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "min": np.minimum,
    "round": np.round,
    "floor": np.floor,
    "only_zero": lambda values: np.where(values == 0, 0, np.nan),
    # Over the channels of `each(COUNTER)`.
    "total": lambda values: values.sum(axis=0),
    "average": lambda values: values.mean(axis=0),
    "highest": lambda values: values.max(axis=0),
}


@dataclass(frozen=True)
class Bound:
    """A formula all of whose names a capture has. It gives a number, or one a dispatch (and channel)."""

    compute: Callable[[Inputs], Any]
    counters: frozenset[str] = frozenset()


def constant(value: float) -> Bound:
    """Bind a number."""
    return Bound(lambda inputs: value)


def bind(formula: str, lookup: Callable[[str], Bound | None]) -> Bound | None:
    """Bind a formula, or give None if a name is unknown. `each(X)` is looked up as `X[]`.

    `first(A, B)` is the first of its arguments that can be bound.
    """

    def visit(node: ast.expr) -> Bound | None:
        match node:
            case ast.Constant(int() | float() as value):
                return constant(value)
            case ast.Name() | ast.Attribute():
                return lookup(_dotted(node))
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return apply(_OPERATORS[type(op)], [left, right])
            case ast.Call(ast.Name("first"), arguments, []):
                return next(filter(None, map(visit, arguments)), None)
            case ast.Call(ast.Name("each"), [ast.Name(name)], []):
                return lookup(f"{name}[]")
            case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
                return apply(_FUNCTIONS[name], arguments)
        raise InputError(f"{ast.unparse(node)} is not allowed in the formula {formula}")

    def apply(function: Callable[..., Any], nodes: list[ast.expr]) -> Bound | None:
        parts = []
        for node in nodes:
            if (part := visit(node)) is None:
                return None
            parts.append(part)
        counters = frozenset().union(*(part.counters for part in parts))
        return Bound(lambda inputs: function(*[part.compute(inputs) for part in parts]), counters)

    return visit(_parse(formula))


def names_in(formula: str) -> set[str]:
    """List the names in a formula, whichever way its `first`s go."""

    def visit(node: ast.AST) -> set[str]:
        match node:
            case ast.Name() | ast.Attribute():
                return {_dotted(node)}
            case ast.Call(ast.Name("each"), [ast.Name(name)]):
                return {f"{name}[]"}
            case ast.Call(_, arguments):
                return set().union(*map(visit, arguments))
        return set().union(*map(visit, ast.iter_child_nodes(node)))

    return visit(_parse(formula))


@cache
def _parse(formula: str) -> ast.expr:
    try:
        root = ast.parse(formula, mode="eval").body
    # Python's parser tells of deep nesting with a MemoryError.
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InputError(f"the formula {formula[:200]} cannot be read: {error}") from None
    level: list[ast.AST] = [root]
    for _ in range(_MAX_DEPTH):
        if not (level := [child for node in level for child in ast.iter_child_nodes(node)]):
            return root
    raise InputError(f"the formula {formula[:200]} is nested more than {_MAX_DEPTH} deep")


def _dotted(node: ast.expr) -> str:
    match node:
        case ast.Attribute(owner, name):
            return f"{_dotted(owner)}.{name}"
        case ast.Name(name):
            return name
    raise InputError(f"{ast.unparse(node)} is not a name")
