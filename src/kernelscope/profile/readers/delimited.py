"""CSV files of any size, read a block at a time and only in the columns asked for."""

import codecs
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.util import find_spec, module_from_spec
from io import BufferedIOBase
from pathlib import Path
from typing import Any, Literal, cast

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from kernelscope.core.errors import InputError
from kernelscope.core.files import open_bytes, open_text, sniff_encoding
from kernelscope.profile.readers.numbers import NO_VALUE, plain_number, uses_decimal_comma

# An `exact` column is int64 where its values allow: timestamps pass the 53 bits of a float.
Kind = Literal["text", "float", "exact"]

_BLOCK_BYTES = 8 << 20
# A program's own output may stand before the header.
_MAX_PREAMBLE = 16 << 20
_BLANK_LINE = re.compile(rb'^[,;|" \t\x1a]+\r?$', re.MULTILINE)
_ARROW_TYPES = {"text": pa.dictionary(pa.int32(), pa.binary()), "float": pa.float64(), "exact": pa.int64()}


def _private_csv() -> Any:
    """Load another instance of Python's CSV parser. A kernel's name may pass its field limit, which is global."""
    spec = find_spec("_csv")
    assert spec
    assert spec.loader
    spec.loader.exec_module(module := module_from_spec(spec))
    module.field_size_limit(_MAX_PREAMBLE)
    return module


csv = _private_csv()


@dataclass(frozen=True)
class Header:
    """The line of a CSV file that names its columns. `line` counts from 1."""

    path: Path
    names: tuple[str, ...]
    delimiter: str
    line: int

    def find(self, *spellings: str) -> str | None:
        """Give the first of these columns that the file has, in the file's own case."""
        own = {name.lower(): name for name in reversed(self.names)}
        return next((own[name.lower()] for name in spellings if name.lower() in own), None)


def clean_cell(text: str) -> str:
    """Drop the spaces around a text, and the no-break ones that a web page puts within it."""
    return text.replace("\xa0", " ").strip()


def find_header(path: Path, *markers: str) -> Header | None:
    """Find the first line that has one of `markers` as a column."""
    wanted = {marker.lower() for marker in markers}
    with open_text(path) as stream:
        seen = number = 0
        while seen < _MAX_PREAMBLE and (line := stream.readline(_MAX_PREAMBLE)):
            seen, number = seen + len(line), number + 1
            if "\0" in line:
                return None
            if any(marker in line.lower() for marker in wanted):
                delimiter = max(",;\t|", key=line.count)
                names = tuple(name.strip() for name in next(csv.reader([line], delimiter=delimiter)))
                if len(names) > 1 and wanted & {name.lower() for name in names}:
                    return Header(path, names, delimiter, number)
    return None


def read_rows(header: Header) -> Iterator[tuple[int, list[str]]]:
    """Yield the rows under a header with their line numbers, for files that are small or ragged."""
    with open_text(header.path) as stream:
        for _ in range(header.line):
            stream.readline()
        rows = csv.reader(stream, delimiter=header.delimiter, strict=True, skipinitialspace=True)
        try:
            for row in rows:
                if any(row):
                    yield header.line + rows.line_num, row
        except csv.Error as error:
            line = header.line + rows.line_num
            raise InputError(f"{header.path} is truncated or damaged at line {line}: {error}") from None


def read_records(header: Header) -> list[dict[str, str]]:
    """Read a small file as a dictionary a row, with the columns' names in lower case."""
    names = [name.lower() for name in header.names]
    return [dict(zip(names, map(clean_cell, row), strict=False)) for _, row in read_rows(header)]


def read_columns(header: Header, kinds: Mapping[str, Kind]) -> pa.Table:
    """Read some columns. Of two with one name, the first counts."""
    try:
        parts = [_read_block(header, block, kinds) for block in _blocks(header)]
    except pa.ArrowInvalid as error:
        raise InputError(_describe_damage(header, error)) from None
    columns = {}
    for name, kind in kinds.items():
        chunks = [chunk for part in parts for chunk in part[name].chunks]
        if kind == "text":
            columns[name] = _decode(pa.chunked_array(chunks, _ARROW_TYPES["text"]))
        else:
            whole = kind == "exact" and all(chunk.type == pa.int64() for chunk in chunks)
            common = pa.int64() if whole else pa.float64()
            same = [chunk if chunk.type == common else chunk.cast(common, safe=False) for chunk in chunks]
            columns[name] = pa.chunked_array(same, common).combine_chunks()
    return pa.table(columns)


def _blocks(header: Header) -> Iterator[bytes | memoryview]:
    """Yield whole lines in UTF-8. Each block is valid until the next."""
    with open_bytes(header.path) as raw:
        start = raw.read(1 << 20)
    plain = sniff_encoding(start[:4]) == "utf-8-sig" and (b"\n" in start or b"\r" not in start)
    if plain:
        with open_bytes(header.path) as raw:
            for _ in range(header.line):
                raw.readline()
            # One buffer serves all blocks: fresh pages for each would cost a fifth of the time.
            buffer = np.empty(_BLOCK_BYTES + _MAX_PREAMBLE, np.uint8).data
            while count := cast(BufferedIOBase, raw).readinto(buffer[:_BLOCK_BYTES]):
                rest = raw.readline(_MAX_PREAMBLE)
                buffer[count : count + len(rest)] = rest
                yield buffer[: count + len(rest)]
    else:
        with open_text(header.path) as text:
            for _ in range(header.line):
                text.readline()
            while characters := text.read(_BLOCK_BYTES):
                yield (characters + text.readline()).encode()


def _read_block(header: Header, block: bytes | memoryview, kinds: Mapping[str, Kind]) -> pa.Table:
    # Between semicolons, 1.024 may be a whole number. Only the careful path can tell.
    if header.delimiter == ",":
        try:
            return _parse(header, block, {name: _ARROW_TYPES[kind] for name, kind in kinds.items()})
        except pa.ArrowInvalid:
            pass
    block = _BLANK_LINE.sub(b"", block)
    table = _parse(header, block, dict.fromkeys(kinds, _ARROW_TYPES["text"]))
    numeric = {name: _decode(table[name]) for name, kind in kinds.items() if kind != "text"}
    texts = {name: column.dictionary.to_pylist() for name, column in numeric.items()}
    comma = uses_decimal_comma(
        (text for column in texts.values() for text in column), header.delimiter == ";"
    )
    columns = {name: table[name] for name in kinds}
    for name, column in numeric.items():
        columns[name] = _numbers(header, name, texts[name], comma, kinds[name]).take(column.indices)
    return pa.table(columns)


def _parse(header: Header, block: bytes | memoryview, types: Mapping[str, pa.DataType]) -> pa.Table:
    return arrow_csv.read_csv(
        pa.BufferReader(block),
        arrow_csv.ReadOptions(column_names=header.names, use_threads=False, block_size=len(block) + 1),
        arrow_csv.ParseOptions(delimiter=header.delimiter),
        arrow_csv.ConvertOptions(include_columns=list(types), column_types=types, null_values=NO_VALUE),
    )


def _numbers(header: Header, name: str, texts: list[str], comma: bool, kind: Kind) -> pa.Array:
    # A cell that holds its column's name is a repeated header, as `cat` of two files leaves it.
    plain = [None if text in NO_VALUE or text == name else plain_number(text, comma) for text in texts]
    if kind == "exact":
        try:
            return pa.array([None if text is None else int(text) for text in plain], pa.int64())
        except (ValueError, OverflowError):
            pass
    try:
        return pa.array([None if text is None else float(text) for text in plain], pa.float64())
    except ValueError as error:
        found = str(error).partition(": ")[2][:60]
        raise InputError(f"{header.path} is damaged: column {name} holds {found}, not a number") from None


def _decode(column: pa.ChunkedArray) -> pa.DictionaryArray:
    whole = column.unify_dictionaries().combine_chunks()
    texts = [clean_cell(codecs.decode(text, errors="replace")) for text in whole.dictionary.to_pylist()]
    distinct = pa.array(texts, pa.string()).dictionary_encode()
    return pa.DictionaryArray.from_arrays(distinct.indices.take(whole.indices), distinct.dictionary)


def _describe_damage(header: Header, error: pa.ArrowInvalid) -> str:
    for line, row in read_rows(header):
        if len(row) != len(header.names):
            state = "truncated" if len(row) < len(header.names) else "damaged"
            return (
                f"{header.path} is {state}: line {line} has {len(row)} of {len(header.names)} columns. "
                "Profile again, or remove that line"
            )
    return f"{header.path} is damaged: {str(error)[:200]}"
