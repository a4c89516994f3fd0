"""Numbers and JSON objects in the midst of other output."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

# An object without nested ones, which may span lines. Strings may hold braces.
_OBJECT = re.compile(r'\{\s*"(?:[^"\\\n]|\\.)*"(?:[^{}"]|"(?:[^"\\\n]|\\.)*")*\}')
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_GROUPED = re.compile(r"[1-9]\d{0,2}([.\s]\d{3})+,\d+")


def number(value: object) -> float | None:
    """Read a finite number, with thousands separators or a decimal comma."""
    text = str(value).strip()
    if _GROUPED.fullmatch(text):
        text = re.sub(r"[.\s]", "", text).replace(",", ".")
    try:
        result = float(text.replace(",", "" if _THOUSANDS.fullmatch(text) else "."))
    except ValueError:
        return None
    return result if math.isfinite(result) else None


def json_objects(text: str) -> Iterator[dict[str, Any]]:
    """Find the whole flat objects, also in an array that a crash left open."""
    for match in _OBJECT.finditer(text):
        try:
            # Half of a surrogate pair, as in "\ud800", could not be written again.
            yield json.loads(json.dumps(json.loads(match[0]), ensure_ascii=False).encode(errors="replace"))
        except (ValueError, RecursionError):
            continue


def json_records(text: str) -> Iterator[dict[str, Any]]:
    """Find the objects, nested ones too, that fill a line or are indented over whole lines, alone or in arrays."""
    held: list[str] = []
    closing = ""
    for line in text.split("\n"):
        bare = line.strip()
        if bare in ("{", "[") and (not held or line.rstrip() == held[0].rstrip()):
            held, closing = [line], line.rstrip()[:-1] + ("}" if bare == "{" else "]")
        elif held:
            held.append(line)
            if line.rstrip() == closing:
                yield from _objects("".join(held))
                held = []
        elif (start := line.find('{"')) >= 0:
            yield from _objects(bare if bare.startswith("[{") else line[start:].rstrip().removesuffix(","))


def _objects(text: str) -> list[dict[str, Any]]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return []
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, dict)]
