"""A capture's hardware counters. There may be thousands, so they are read only when asked for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from kernelscope.core.errors import InputError
from kernelscope.profile.arrays import Array, floats


@dataclass(frozen=True)
class Counters:
    """Columns of floats with a row for each dispatch, NaN where a dispatch was not measured."""

    # Every counter's name, and the replay of the program that measured it.
    replay: Mapping[str, int] = field(default_factory=dict)
    read: Callable[[Sequence[str]], Mapping[str, Array]] = field(default=lambda names: {}, compare=False)


def counters_in_memory(values: Mapping[str, Array]) -> Counters:
    """Wrap the counters of one replay."""
    return Counters(dict.fromkeys(values, 0), lambda names: {name: values[name] for name in names})


def write_counters(counters: Counters, file: BinaryIO) -> None:
    """Store counters as Parquet, with each one's replay in its field's metadata."""
    import pyarrow.parquet as pq

    values = counters.read(list(counters.replay))
    schema = pa.schema(
        pa.field(name, pa.float64(), metadata={"replay": str(replay)})
        for name, replay in counters.replay.items()
    )
    pq.write_table(pa.table([values[name] for name in schema.names], schema=schema), file, compression="zstd")


def read_counters(path: Path, rows: int) -> Counters:
    """Open stored counters that belong to `rows` dispatches."""
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(pa.OSFile(bytes(path)))
        replay = {f.name: int((f.metadata or {}).get(b"replay", 0)) for f in file.schema_arrow}
    except (OSError, ValueError, pa.ArrowException) as error:
        raise InputError(f"{path} is damaged: {error}") from None
    if file.metadata.num_rows != rows:
        raise InputError(f"{path} is damaged: it has {file.metadata.num_rows} rows for {rows} dispatches")

    def read(names: Sequence[str]) -> dict[str, Array]:
        try:
            table = file.read(list(names))
            return {name: floats(table[name]) for name in names}
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"{path} is damaged: {error}") from None

    return Counters(replay, read)
