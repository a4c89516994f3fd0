"""Changes that keep a text's syntax, so that they reach the code behind the first check."""

import random
import re

_WORD = re.compile(rb'"[^"\n]*"|[\w.+-]+')
_GROUP = re.compile(rb"\[[^][]*\]|\{[^{}]*\}")
_NUMBER = re.compile(rb"\d+(?:\.\d+)?")
_NUMBERS = (
    b"0 -1 1 0.5 1e308 1e999 1e-320 nan inf 2147483648 9223372036854775807 18446744073709551616".split()
)
_NUMBERS += [b"9" * 400, b"9" * 5000, "²".encode()]
_VALUES = [*_NUMBERS, *rb'null true [] {} [[]] [null] "" "x" "\u0000" "\ud800" "(" "{"'.split(), b""]
_SWAPS = [(_NUMBER, _NUMBERS), (_WORD, _VALUES), (_WORD, _VALUES), (_GROUP, _VALUES)]


def mutate(data, seed):
    """Change a number, a value or a line. An empty result leaves the turn to libFuzzer's own mutations."""
    chance = random.Random(seed)
    way = chance.random()
    if way < 0.55:
        pattern, others = chance.choice(_SWAPS)
        if found := list(pattern.finditer(data)):
            old, donor = chance.choices(found, k=2)
            new = donor[0] if chance.random() < 0.2 else chance.choice(others)
            return data[: old.start()] + new + data[old.end() :]
    elif way < 0.65:
        lines = data.split(b"\n")
        at = chance.randrange(len(lines))
        lines[at : at + 1] = chance.choice([[], [lines[at], chance.choice(lines)]])
        return b"\n".join(lines)
    elif way < 0.66:
        # Long runs bring out patterns that take quadratic time, and nesting without a limit.
        at, length = chance.randint(0, len(data)), chance.randint(1, 8)
        return data[:at] + data[at : at + length] * (50_000 // length) + data[at:]
    return b""
