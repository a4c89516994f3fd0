"""Changes that keep a text's syntax, so that they reach the code behind the first check."""

import random
import re

_VALUE = re.compile(rb'"[^"\n]*"|\[[^][]*\]|\{[^{}]*\}|[\w.+-]+')
_NUMBER = re.compile(rb"\d+(?:\.\d+)?")
_NUMBERS = (
    b"0 -1 1 0.5 1e308 1e999 1e-320 nan inf 2147483648 9223372036854775807 18446744073709551616".split()
)
_NUMBERS += [b"9" * 400, b"9" * 5000, "²".encode()]
_VALUES = [*_NUMBERS, *rb'null true [] {} [[]] [null] "" "x" "\u0000" "\ud800" "(" "{"'.split(), b""]


def mutate(data, seed):
    """Change a number, a value or a line. An empty result leaves the turn to libFuzzer's own mutations."""
    chance = random.Random(seed)
    way = chance.randrange(8)
    if way < 4:
        pattern, others = (_NUMBER, _NUMBERS) if way < 2 else (_VALUE, _VALUES)
        old, donor = (pattern.search(data, chance.randint(0, len(data))) for _ in range(2))
        if old and donor:
            new = donor[0] if chance.random() < 0.2 else chance.choice(others)
            return data[: old.start()] + new + data[old.end() :]
    elif way == 5 and chance.random() < 0.1:
        # Long runs bring out patterns that take quadratic time, and nesting without a limit.
        at, length = chance.randint(0, len(data)), chance.randint(1, 8)
        return data[:at] + data[at : at + length] * (50_000 // length) + data[at:]
    elif way == 4:
        lines = data.split(b"\n")
        at = chance.randrange(len(lines))
        lines[at : at + 1] = chance.choice([[], [lines[at], chance.choice(lines)]])
        return b"\n".join(lines)
    return b""
