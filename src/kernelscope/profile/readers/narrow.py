"""Cuts a few columns out of a block of very wide CSV, several times faster than a parser skips the rest."""

from collections.abc import Sequence

import numpy as np

_QUOTE, _NEWLINE = ord('"'), ord("\n")


def keep_columns(block: bytes, delimiter: str, width: int, columns: Sequence[int]) -> bytes | None:
    """Keep these columns, which rise and end with the last. Give None unless every line is regular."""
    text = np.frombuffer(block if block.endswith(b"\n") else block + b"\n", np.uint8)
    # Both are below every digit and letter, so one comparison finds the few places to look at.
    marks = np.flatnonzero(text <= _QUOTE)
    quotes, line_ends = marks[text[marks] == _QUOTE], marks[text[marks] == _NEWLINE]
    if len(quotes) % 2 or len(quotes) > 8 * len(line_ends):
        return None
    is_end = text == ord(delimiter)
    for opening, closing in quotes.reshape(-1, 2).tolist():
        is_end[opening:closing] = False
    is_end[line_ends] = True
    ends = np.flatnonzero(is_end)
    if len(ends) != width * len(line_ends) or (ends[width - 1 :: width] != line_ends).any():
        return None
    cells = (np.arange(0, len(ends), width)[:, None] + columns).ravel()
    before = np.where(cells, ends[cells - 1], -1)
    lengths = ends[cells] - before
    places = np.repeat(before + 1 - (np.cumsum(lengths) - lengths), lengths)
    return bytes(text[places + np.arange(len(places))].data)
