"""Shortens kernels' names to what tells them apart."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from kernelscope.core.words import shorten

_NOISE = re.compile(r"^void |(?:\b\w{1,40}|\(anonymous namespace\))::(?=[\w(])")
_WORD = re.compile(r"[\w#]+")
_HEAD = 40


def short_names(names: Sequence[str], width: int) -> list[str]:
    """Keep the names that fit. Others lose their namespaces and, if they then begin alike, their common words."""
    plain = [name if len(name) <= width else _NOISE.sub("", name) for name in names]
    short = [shorten(name, width) for name in plain]
    families = defaultdict(list)
    for index, name in enumerate(plain):
        families[name.partition("<")[0][:_HEAD]].append(index)
    for head, members in families.items():
        if len(members) < 2:
            continue
        pattern = _WORD if all("<" in plain[index] for index in members) else re.compile("[^_]+")
        words = {index: dict.fromkeys(pattern.findall(plain[index])) for index in members}
        counts = Counter(word for own in words.values() for word in own)
        for index in members:
            # The rarest first, as the width may not hold them all.
            telling = sorted((w for w in words[index] if counts[w] < len(members)), key=counts.__getitem__)
            if telling and len(plain[index]) > width:
                short[index] = shorten(f"{head}... {' '.join(telling)}", width)
    return short
