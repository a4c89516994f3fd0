"""Evaluates the predicates of a library file. One that the two tables lack is unknown, never true or false."""

from typing import Any

from kernelscope.gemm.tensile.selection.predicates.context import Context, Unknown
from kernelscope.gemm.tensile.selection.predicates.of_context import OF_CONTEXT
from kernelscope.gemm.tensile.selection.predicates.of_problem import OF_PROBLEM
from kernelscope.gemm.tensile.selection.schema import Predicate

# What a value of another form than we expect leads to.
_MALFORMED = (TypeError, ValueError, LookupError, ArithmeticError, AttributeError, RecursionError)


def refusal(predicate: Predicate | None, context: Context) -> str | None:
    """Name the test that fails, or None if the predicate holds. Raises Unknown if that cannot be told."""
    if predicate is None:
        return None
    try:
        return _refusal(predicate.type, predicate.index, predicate.value, context)
    except _MALFORMED:
        raise Unknown(f"a form of the predicate {predicate.type} that we do not know") from None


def _refusal(kind: str, index: int, value: Any, context: Context) -> str | None:
    if kind in OF_PROBLEM:
        return None if OF_PROBLEM[kind](context.problem, index, value) else describe(kind, value)
    if kind in OF_CONTEXT:
        return None if OF_CONTEXT[kind](context, value) else describe(kind, value)
    if kind in ("AMDGPU", "Not"):
        inner = _refusal(value["type"], value.get("index", 0), value.get("value"), context)
        return inner if kind == "AMDGPU" else None if inner else describe(kind, value)
    if kind not in ("And", "Or"):
        raise Unknown(f"the predicate {kind}, which we do not know")
    # One part that settles the whole makes an unknown part harmless.
    unknown = None
    for part in value:
        try:
            refused = _refusal(part["type"], part.get("index", 0), part.get("value"), context)
        except Unknown as error:
            unknown = error
            continue
        if bool(refused) == (kind == "And"):
            return refused
    if unknown:
        raise unknown
    return None if kind == "And" else describe(kind, value)


def label(predicate: Predicate) -> str:
    """Spell a predicate that held. Its parts that were not needed for that may be of any form."""
    try:
        return describe(predicate.type, predicate.value)
    except _MALFORMED:
        return predicate.type


def describe(kind: str, value: Any) -> str:
    """Spell a predicate for people. Of a conjunction, only what says most about the problem is kept."""
    if kind in ("And", "Or"):
        telling = [part for part in value if part["type"] in _TELLING] if kind == "And" else []
        return f" {kind.lower()} ".join(
            describe(part["type"], part.get("value")) for part in telling or value
        )
    if kind in ("AMDGPU", "Not"):
        return "not " * (kind == "Not") + describe(value["type"], value.get("value"))
    if kind == "PciChipId":
        return f"{kind} {value:x}"
    return kind if value is None or isinstance(value, dict) else f"{kind} {value}".replace("'", "")


_TELLING = ("TypesEqual", "HighPrecisionAccumulate")
