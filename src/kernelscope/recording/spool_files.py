"""The binary files of a spool. A kill may have cut any of them short."""

import struct
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Column = NDArray[np.int64]

# By the low bits of a text's id.
_ENCODINGS = {0: "utf-8", 1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}
_TEXT_HEADER = struct.Struct("=qQ")


def content(path: Path) -> bytes:
    """Give a file's bytes, or none if the process never made it."""
    return path.read_bytes() if path.exists() else b""


def rows(path: Path, width: int) -> Column:
    """Give a file's whole rows."""
    data = content(path)
    return np.frombuffer(data, np.int64, len(data) // (8 * width) * width).reshape(-1, width)


def texts(path: Path) -> dict[int, str]:
    """Give a file's whole texts by their ids."""
    data, at, found = content(path), 0, {}
    while at + _TEXT_HEADER.size <= len(data):
        number, size = _TEXT_HEADER.unpack_from(data, at)
        at += _TEXT_HEADER.size + size
        if at <= len(data):
            found[number] = data[at - size : at].decode(_ENCODINGS.get(number & 7, "utf-8"), "replace")
    return found
