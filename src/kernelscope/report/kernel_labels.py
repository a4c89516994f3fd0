"""Short names for kernels, which keep what tells them apart."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

_WIDTH = 64
# Names that agree this far look alike in a table's column.
_LOOKALIKE_CHARACTERS = 24
_QUALIFIERS = re.compile(r"^void |\(anonymous namespace\)::|\b\w+::")
_BOILERPLATE = re.compile(
    r"\{lambda\([^()]*\)#\d+\}|operator\(\)|\b(const|int|unsigned|char|array|Array|\d+ul)\b"
)


def kernel_labels(names: Sequence[str]) -> list[str]:
    """Drop namespaces, and of long names that begin alike, keep the words that they do not all share."""
    plain = [_QUALIFIERS.sub("", name) for name in names]
    alike = defaultdict(list)
    for index, name in enumerate(plain):
        alike[re.split(r"[<(]", name)[0][:_LOOKALIKE_CHARACTERS]].append(index)
    labels = list(plain)
    for members in alike.values():
        parts = [_parts(plain[index]) for index in members]
        uses = Counter(word for _, words in parts for word in words)
        for index, (stem, words) in zip(members, parts, strict=True):
            own = [word for word in words if uses[word] < len(members) or len(members) == 1]
            if len(plain[index]) > _WIDTH and own:
                # The rarest words tell most, and the column cuts off the last.
                own.sort(key=lambda word: (word[0].isdigit(), uses[word]))
                labels[index] = f"{stem} … {' '.join(own)}"
    return labels


def _parts(name: str) -> tuple[str, list[str]]:
    """Split a C++ name at its template arguments, and a generated one such as Tensile's at its underscores."""
    stem = re.split(r"[<(]", name)[0]
    if stem != name:
        words = re.findall(r"\w+", _BOILERPLATE.sub("", name[len(stem) :]))
    else:
        stem, *words = name.split("_")
    return stem, list(dict.fromkeys(words))
