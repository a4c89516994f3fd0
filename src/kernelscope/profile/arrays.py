"""Moving between Arrow columns and numpy, and numbering equal rows."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Array = NDArray[Any]


def floats(column: pa.ChunkedArray) -> Array:
    """Give a column as floats, with NaN for null."""
    values: Array = column.cast(pa.float64(), safe=False).to_numpy()
    return values


def integers(column: pa.ChunkedArray, missing: int = -1) -> Array:
    """Give a column as integers."""
    if column.null_count == len(column):
        return np.broadcast_to(np.int64(missing), len(column))
    column = column.cast(pa.int64())
    values: Array = (column.fill_null(missing) if column.null_count else column).to_numpy()
    return values


def text_codes(column: pa.ChunkedArray) -> tuple[Array, list[str]]:
    """Give a dictionary column as codes and their texts. Null is the empty text."""
    whole = column.unify_dictionaries().combine_chunks()
    texts = [text or "" for text in whole.dictionary.to_pylist()]
    codes = whole.indices.fill_null(len(texts)).to_numpy()
    return codes.astype(np.int64), [*texts, ""] if whole.null_count else texts


def matching(column: pa.ChunkedArray, pattern: str) -> Array:
    """Mark the rows of a dictionary column in which a regex is found."""
    return passing(column, re.compile(pattern).search)


def passing(column: pa.ChunkedArray, test: Callable[[str], object]) -> Array:
    """Mark the rows of a dictionary column whose text passes a test."""
    codes, texts = text_codes(column)
    found: Array = np.array([bool(test(text)) for text in texts], bool)[codes]
    return found


def map_texts(column: pa.ChunkedArray, convert: Callable[[str], str | None]) -> pa.ChunkedArray:
    """Convert each distinct text of a dictionary column."""
    codes, texts = text_codes(column)
    return pa.chunked_array([pa.array(map(convert, texts), pa.string()).dictionary_encode().take(codes)])


def pick(values: Array, rows: Array, missing: float = -1) -> Array:
    """Index an array, with `missing` for a row that it lacks, such as -1."""
    if not len(values):
        return np.full(len(rows), missing)
    return np.where((rows >= 0) & (rows < len(values)), values.take(rows, mode="clip"), missing)


def row_codes(*columns: Array) -> Array:
    """Number the distinct rows of integer columns from 0, in the order in which they first appear."""
    codes = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        if len(column) and column.min() != column.max():
            own = _encode(column)
            codes = _encode(codes * (own.max() + 1) + own) if codes.any() else own
    return codes


def first_rows(codes: Array) -> Array:
    """Find where each code of `row_codes` first appears."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))


def stable_order(codes: Array) -> Array:
    """Sort rows by small codes, keeping their order within a code."""
    # numpy sorts 16-bit keys by radix, ten times faster than wider ones.
    small = len(codes) and codes.min() >= 0 and codes.max() < 1 << 16
    return np.argsort(codes.astype(np.uint16) if small else codes, kind="stable")


def occurrences(codes: Array) -> Array:
    """Count, for each row, the earlier rows with its code."""
    counts = np.bincount(codes)
    result = np.empty(len(codes), np.int64)
    result[stable_order(codes)] = np.arange(len(codes)) - np.repeat(np.cumsum(counts) - counts, counts)
    return result


def _encode(values: Array) -> Array:
    codes: Array = pa.array(values).dictionary_encode().indices.to_numpy().astype(np.int64)
    return codes
